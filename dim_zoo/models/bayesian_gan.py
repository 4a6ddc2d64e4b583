"""The Bayesian GAN: supervised learning with a generator of labels and no likelihood."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import numpy as np
import pandas as pd
import tensorflow as tf
from scipy import special

from dim_zoo.data import labels
from dim_zoo.data.checks import as_finite, as_numbers, check_choice, check_count, check_size
from dim_zoo.data.features import as_features, with_format_1_levels
from dim_zoo.data.images import is_grid, is_image
from dim_zoo.data.rows import Arrays, Rows, Weigher
from dim_zoo.data.scaling import tame
from dim_zoo.data.schema import Schema
from dim_zoo.data.streams import read_features
from dim_zoo.inference.optimizer import FusedAdam
from dim_zoo.inference.seeds import Seeds, generator
from dim_zoo.inference.serving import Endpoints
from dim_zoo.inference.step import Batch, Logs
from dim_zoo.layers import tensor_units
from dim_zoo.layers.bayesian import Normal
from dim_zoo.layers.generators import WHITENED_COLUMNS, LabelGenerator
from dim_zoo.layers.neighbourhoods import centres_for
from dim_zoo.layers.strength import PriorStrength, held_back
from dim_zoo.layers.units import MAX_RANK, Units
from dim_zoo.models.discrete import HEAD_ROWS, DiscreteModel
from dim_zoo.models.outcomes import ClassOutcome, NumberOutcome

TASKS = ("auto", "classification", "regression")
MAX_FEATURES, MAX_TARGETS = 2**18, 256
SMALL_TABLE = 2500
BATCH_VALUES = 2**20
"""Values in the widest array of one batch, outside training."""
DRAWS = 16
"""Draws of the weights and hidden noise that a prediction is averaged over."""
CODE_LENGTH = 32
"""The radial basis is fitted to at most this many indicators; further classes share them."""
LINEAR_KL_WEIGHT = 0.5
HOLDING = 0.75
"""The share of a fit during which some rows are held back, to set the weight of the KL term."""


@keras.saving.register_keras_serializable("dim_zoo")
class BayesianGAN(DiscreteModel):
    """A classifier, or a sampler of numeric targets, whose output is a function of noise.

        weights:    θ ~ Normal prior,  q(θ) mean-field or a point mass
        generator:  z_l = relu(W_l z_{l−1} + b_l + 0.1 ε_l),  y = argmax_k μ_k(z) + σ(z) ε_k
        head:       r(y, x, θ) = log p(y | x, θ) − log(1 / K), learned from the generator's labels
        objective:  Σ_n E_q r(y_n, x_n, θ) − kl_weight · KL(q(θ) ‖ p(θ))

    p(y | x, θ) is implicit: the generator only draws labels, and its gradient comes from the head.
    For numeric targets the argmax picks a branch, which gives y = μ_c(z) + σ_c(z) ε.

    Args:
        posterior: "mean_field" (the paper's VI) or "point" (its MAP).
        task: "classification", "regression", or "auto", which goes by the `y` of the first fit.
        width: units in a hidden layer; by default 64 for a small table, and up to 256.
        hidden_layers: how many; by default 2, or 1 after the convolutions that images get.
        kl_weight: by default it is set during the fit, so that held-back rows are calibrated.
        temperature: the weight of q's entropy within the KL term; below 1, q is narrower.
            With both at 1, the objective is the paper's.
        seed: fixes the initial weights, the batches and all noise.

    Example:
        >>> import numpy as np
        >>> import dim_zoo as dz
        >>> x = np.random.default_rng(0).normal(size=(200, 3))
        >>> model = dz.BayesianGAN(seed=0)
        >>> history = model.fit(x, np.where(x[:, 0] > 0, "up", "down"), epochs=2, verbose=0)
        >>> model.classes.tolist(), model.predict(x).shape
        (['down', 'up'], (200, 2))
    """

    def __init__(
        self,
        posterior: str = "mean_field",
        *,
        task: str = "auto",
        width: int | None = None,
        hidden_layers: int | None = None,
        kl_weight: float | None = None,
        temperature: float = 0.1,
        seed: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(posterior, width, kl_weight, temperature, seed=seed, **kwargs)
        self.task = check_choice(task, "task", TASKS)
        self.strength = PriorStrength()
        self.hidden_layers = hidden_layers
        if hidden_layers is not None:
            self.hidden_layers = check_count(hidden_layers, "hidden_layers")

    @property
    def classes(self) -> np.ndarray | None:
        """The labels, in the order of `predict`'s columns; None for numeric targets."""
        self.require_fitted()
        classes = self.layout["classes"]
        return classes and np.array(classes)

    def adapt(self, x: Any, y: Any) -> None:
        old = self.layout
        image = old["image"] if old else is_image(x if hasattr(x, "columns") else as_numbers(x))
        schema = Schema() if old or image else Schema.describe(x)
        schema = schema if schema.not_numbers else Schema()  # `units` knows the names of numbers
        x = self._numbers(x, False) if old else x if image else as_features(schema, x)
        named, y = labels.is_categorical(y), labels.as_labels(y)
        rows = as_finite(x) if image else as_numbers(x)
        Rows((rows, y))  # refuses unequal lengths
        if old:
            self.units.flatten(x, gaps=not image)  # refuses other columns
        given, flat = rows, rows.reshape(len(rows), -1)
        gaps = np.flatnonzero(np.isnan(flat).any(0))
        if len(gaps):  # for the scales alone
            rows = pd.DataFrame(flat).apply(lambda c: c.fillna(c.median())).fillna(0).to_numpy()
            rows = rows.reshape(given.shape)
        columns: dict[str, Any] = {"schema": schema.get_config(), "gaps": gaps.tolist()}
        layout = (old or self._plan_network(rows, image) | columns) | self._plan_outcome(
            rows, y, named
        )
        if len(rows) < 2:
            raise ValueError("A fit needs at least two rows, but `x` has one. Add more.")
        layout["prior_scale"] = _prior_scale(rows, layout["image"])
        self.reassemble(old and _sources(old, layout), **layout)
        self.strength.reset()
        self.units.adapt(rows, getattr(x, "columns", None))
        if layout["targets"]:
            self.target_units.adapt(as_finite(y, "y"))
        some, rng = slice(None, None, 1 + len(rows) // 50_000), generator(self.seed, "centres")
        targets = self._targets(y[some])
        if not layout["targets"]:
            targets = np.eye(min(len(layout["classes"]), CODE_LENGTH))[targets % CODE_LENGTH]
        self.generator.adapt(np.nan_to_num(self._scaled(given[some])), targets, rng)

    def _plan_network(self, x: np.ndarray, image: bool) -> dict[str, Any]:
        if x[0].size > MAX_FEATURES or x.ndim > MAX_RANK + 1:
            raise ValueError(
                f"A row may have at most {MAX_FEATURES:,} values on {MAX_RANK} axes, but these "
                f"have shape {x.shape[1:]}. Make them smaller."
            )
        grid = _find_grid(x) if image else None
        width = self.width or (128 if grid else 64 if len(x) <= SMALL_TABLE else 256)
        widths = [width] * (self.hidden_layers or (1 if grid else 2))
        centres = 0 if image or x[0].size > WHITENED_COLUMNS else centres_for(len(x))
        sizes = {"widths": widths, "centres": centres, "curves": centres > 0}
        return {"shape": x.shape[1:], "image": image, "grid": grid} | sizes

    def _fitted_task(self) -> str:
        """`task`, or for "auto" that of the earlier fit, if there was one."""
        if self.task != "auto" or not self.layout:
            return check_choice(self.task, "task", TASKS)
        return "classification" if self.layout["classes"] else "regression"

    def _plan_outcome(self, x: np.ndarray, y: np.ndarray, named: bool) -> dict[str, Any]:
        task = self._fitted_task()
        if task == "auto":
            task = "classification" if named or labels.are_classes(y, x) else "regression"
        elif task == "classification" != self.task and not named and labels.are_measured(y):
            raise ValueError(
                "This model was fitted as a classifier, but `y` holds measurements. Fit a new "
                'model, or set `model.task` to "regression" or "classification" first.'
            )
        if task == "classification":
            return {"classes": labels.find_classes(y), "targets": 0}
        if labels.as_amounts(y) is None or y[0].size > MAX_TARGETS:
            raise ValueError(
                f"Regression needs at most {MAX_TARGETS} columns of numbers, but `y` holds "
                f'{y.dtype} in shape {y.shape}. For labels, use a model with task="classification".'
            )
        return {"classes": None, "targets": y[0].size}

    def build_networks(  # type: ignore[override]
        self,
        shape: list[int],
        image: bool,
        grid: list[int] | None,
        widths: list[int],
        prior_scale: float,
        classes: list[Any] | None,
        targets: int,
        schema: dict[str, Any] | None = None,
        gaps: Sequence[int] = (),
        centres: int = 0,
        curves: bool = False,  # format 1 has none of these four, but has `levels`
        levels: dict[str, list[str]] | None = None,
    ) -> None:
        size = math.prod(shape)
        self.units, self.schema = Units(size, image), Schema.from_config(schema)
        self.flagged = np.array(gaps, np.int32)
        self.target_units: Any = Units(targets, image=False) if targets else None
        self.ratio_head = self.outcome(classes, targets)
        self.generator = LabelGenerator(
            size + len(gaps),
            self.ratio_head.size,
            widths,
            self.posterior,
            prior_scale,
            grid,
            centres,
            not targets,
            curves,
        )

    def outcome(self, classes: list[Any] | None, targets: int) -> Any:
        """The generator's last step, with its ratio head."""
        return ClassOutcome(len(classes)) if classes else NumberOutcome(targets)

    def read(self, x: Any, y: Any) -> Arrays:
        features, y = np.nan_to_num(self._features(x), copy=False), labels.as_labels(y)
        return features, self._targets(y), held_back(len(y), generator(self.seed, "held back"))

    def _targets(self, y: np.ndarray) -> np.ndarray:
        if self.target_units is None:
            return labels.encode(y, self.layout["classes"], "`y`")
        y = as_finite(y, "y").reshape(len(y), -1)
        if y.shape[1] != self.target_units.size:
            raise ValueError(f"`y` must have {self.target_units.size} columns, not {y.shape[1]}.")
        return self.target_units.to_network(y, jitter=True)

    def class_weigher(self, class_weight: Any) -> Weigher:
        if self.classes is None:
            return super().class_weigher(class_weight)
        weights = labels.class_weights(class_weight, self.layout["classes"])
        return lambda arrays: weights[arrays[1]]

    def _features(self, x: Any) -> np.ndarray:
        self.require_fitted()
        return self._scaled(self._numbers(read_features(x)))

    def _numbers(self, x: Any, bare_gaps: bool = True) -> Any:
        """The user's rows with their text as indicators, and NaN in their gaps."""
        if self.units.image:
            return x
        levels = self.layout.get("levels")
        schema, x = with_format_1_levels(x, levels) if levels else (self.schema, x)
        return as_features(schema, x, bare_gaps and len(self.flagged) > 0)

    def _scaled(self, x: Any) -> np.ndarray:
        scaled = self.units.to_network(self.units.flatten(x, gaps=not self.units.image))
        return scaled if self.units.image else np.array(self._flag_gaps(tame(scaled)))

    def _flag_gaps(self, scaled: Any) -> tf.Tensor:
        """In a column that had gaps in the first fit, a gap is the mean and sets a flag."""
        gaps = tf.math.is_nan(scaled)
        filled = tf.where(gaps & np.isin(range(self.units.size), self.flagged), 0.0, scaled)
        return tf.concat(
            [filled, 2 * tf.cast(tf.gather(gaps, self.flagged, axis=1), tf.float32)], 1
        )

    def default_plan(self, observations: int) -> tuple[int, int]:
        batch_size = 64 if observations <= SMALL_TABLE else 128
        steps = max(1000, (12 if self.layout["grid"] else 25) * math.sqrt(observations))
        if self.target_units is not None:
            steps *= 2
        return self.epochs_for(steps, observations, batch_size), batch_size

    def default_optimizer(self) -> keras.Optimizer:
        small = self.layout and not self.units.image and self.layout["widths"][0] <= 64
        return FusedAdam(0.01 if small else 0.004, beta_2=0.99)

    def head_loss(self, batch: Batch, seeds: Seeds, training: bool) -> tf.Tensor:
        outputs = self.generator.generate(batch[0][:HEAD_ROWS], seeds.normal, seeds.normal)
        return self.ratio_head.contrast(tf.stop_gradient(outputs), seeds)

    def variational_loss(self, batch: Batch, seeds: Seeds, training: bool) -> Logs:
        x, y, held = batch
        outputs = self.generator.generate(x, seeds.normal, seeds.normal)
        log_ratio = self.ratio_head(outputs if training else self._for_new_rows(outputs), y)
        logs = {"log_loss": -tf.reduce_mean(log_ratio) - self.ratio_head.log_contrast}
        if self.target_units is None:
            right = tf.argmax(outputs[:, 1:], -1, tf.int32) == y
            logs["accuracy"] = tf.reduce_mean(tf.cast(right, tf.float32))
        if training and self.kl_weight is None:
            progress = (self.step - self._decay_start) / tf.maximum(self._decay_steps, 1)
            held *= tf.cast(progress < HOLDING, tf.float32)
            outputs = self._for_new_rows(outputs)
            own = self.ratio_head(outputs, self.ratio_head.draw(outputs, seeds))
            self.strength.observe(own - self.ratio_head(outputs, y), held, self.row_count())
            log_ratio *= tf.math.divide_no_nan(1 - held, tf.reduce_mean(1 - held))
        kl = self._weighted_kl(tf.stop_gradient(logs["log_loss"]))
        return logs | {"loss": self.objective(log_ratio, kl, training)}

    def _for_new_rows(self, outputs: tf.Tensor) -> tf.Tensor:
        """Widen the noise, which a network underrates on the rows that it knows.

        A firmer prior would mend that too, but only by blurring the rule.
        """
        if not self.layout.get("curves"):
            return outputs
        excess = tf.maximum(self.strength.weight(self.row_count()), 1.0)
        return self.ratio_head.widened(outputs, excess)

    def _weighted_kl(self, log_loss: tf.Tensor) -> tf.Tensor:
        if self.kl_weight is not None:
            return self.kl_weight * self.kl(self.generator)
        weight = self.strength.weight(self.row_count())
        if self.target_units is None:  # as in ridge regression, noisier labels get a firmer prior
            weight = tf.maximum(weight, tf.minimum(6 * tf.square(log_loss), 1.25))
        kl = weight * self.kl(self.generator)
        if self.generator.linear is not None:  # its learned prior would collapse under more
            kl -= tf.nn.relu(weight - LINEAR_KL_WEIGHT) * self.kl(self.generator.linear)
        return kl

    def after_step(self) -> None:
        self.strength.update(self.row_count(), self.warm_up())

    def predict_rows(self, x: Any, batch_size: int | None, draws: int = DRAWS) -> np.ndarray:
        """Probabilities `[N, classes]`, or for numeric targets their conditional mean.

        They are averaged over `draws` of the weights and hidden noise, the same for every row and
        every call.
        """
        parts = self._fixed_outputs(x, draws, False, batch_size)
        return np.concatenate([self._prediction(outputs) for outputs in parts])

    def _prediction(self, outputs: tf.Tensor) -> tf.Tensor:
        if self.target_units is None:
            return tf.reduce_mean(self.ratio_head.probabilities(outputs), (0, 1))
        mean = tf.reduce_mean(self._moments(outputs)[0], (0, 1))
        return tf.reshape(mean, (-1, *self.target_units.row_shape))

    def predict_classes(self, x: Any) -> np.ndarray:
        """The most probable label of each row."""
        if self.classes is None:
            raise ValueError("This model has numeric targets. Use `predict` or `sample`.")
        return self.classes[self.predict(x).argmax(1)]

    def uncertainty(self, x: Any, draws: int = 32) -> dict[str, np.ndarray]:
        """For each row, the `total` uncertainty, and its parts from `weights` and from `noise`.

        For classes these are entropies in nats, and `weights` is the mutual information between
        the label and θ. For numeric targets they are variances. More data reduce only `weights`.
        """
        total, noise = [], []
        for outputs in self._fixed_outputs(x, draws, nested=True):
            if self.target_units is None:
                given = self.ratio_head.probabilities(outputs).numpy().mean(1)
                total.append(special.entr(given.mean(0)).sum(-1))
                noise.append(special.entr(given).sum(-1).mean(0))
            else:
                mean, variance = (moment.numpy() for moment in self._moments(outputs))
                noise.append(variance.mean((0, 1)) + mean.var(1).mean(0))
                total.append(noise[-1] + mean.mean(1).var(0))
        join = np.concatenate if self.target_units is None else self._as_targets
        parts = {"total": join(total), "noise": join(noise)}
        return parts | {"weights": np.maximum(parts["total"] - parts["noise"], 0)}

    def sample(self, x: Any, n: int = 1, seed: int | None = None) -> np.ndarray:
        """`n` outputs of the generator for each row, `[n, N, ...]`, each with its own weights."""
        x, n = self._features(x), check_count(n, "n")
        check_size(n * len(x) * max(1, self.layout["targets"]), "The samples")
        seeds, size, parts = self.draw_seeds(seed), self._batch_size(1), []
        for start in range(0, n * len(x), size):
            rows = x[np.arange(start, min(start + size, n * len(x))) % len(x)]
            if np.isnan(rows).any():
                rows = np.where(np.isnan(rows), seeds.normal(rows.shape), rows)
            outputs = self.generator.generate(rows, seeds.normal, seeds.normal)
            parts.append(self.ratio_head.draw(self._for_new_rows(outputs), seeds).numpy())
        drawn = np.concatenate(parts)
        if self.classes is not None:
            return self.classes[drawn].reshape(n, -1)
        values = self.target_units.to_user(self.target_units.scaling().inverse(drawn), rounded=True)
        return values.reshape(n, len(x), *values.shape[1:])

    def serving_spec(self) -> tf.TensorSpec:
        return self.units.spec()

    def as_tensor(self, x: Any) -> tf.Tensor:
        return self.units.as_tensor(self._numbers(x), gaps=not self.units.image)

    def call(self, x: tf.Tensor) -> tf.Tensor:
        """`predict`, on tensors."""
        scaled = tensor_units.to_network(self.units, tensor_units.flatten(self.units, x))
        scaled = scaled if self.units.image else self._flag_gaps(tensor_units.tame(scaled))
        return tf.cast(self._prediction(self._outputs(scaled, DRAWS // 2, False)), tf.float32)

    def endpoints(self) -> Endpoints:
        if text := list(self.layout.get("levels") or self.schema.not_numbers):
            raise ValueError(
                f"An exported model takes numbers, but the columns {text} hold text or dates. "
                "Fit a model to `pandas.get_dummies(x)`, and export that."
            )
        return super().endpoints()

    def _fixed_outputs(
        self, x: Any, draws: int, nested: bool, batch_size: int | None = None
    ) -> Iterator[tf.Tensor]:
        """Outputs `[draws, 1, rows, size]`, a batch of rows at a time.

        If `nested`, the first axis varies θ alone, and the second has two draws of hidden noise.
        """
        x, pairs = self._features(x), -(-check_count(draws, "draws") // 2)
        check_size(4 * pairs * BATCH_VALUES // self._batch_size(1), "The draws for one row")
        size = check_count(batch_size or self._batch_size(2 * pairs * (1 + nested)), "batch_size")
        for start in range(0, len(x), size):
            yield self._outputs(x[start : start + size], pairs, nested)

    def _outputs(self, scaled: tf.Tensor, pairs: int, nested: bool) -> tf.Tensor:
        seeds = Seeds(self.seed, "predict", 0)
        weight_noise = _antithetic(seeds, pairs, axis=0)
        noise = _antithetic(seeds, 1, axis=1) if nested else weight_noise
        if not self.units.image and (tf.is_symbolic_tensor(scaled) or np.isnan(scaled).any()):
            # The fit saw no gap here, so each draw takes another value from the column's range.
            guess = _antithetic(Seeds(self.seed, "gaps", 0), pairs, axis=0)(tf.shape(scaled))
            scaled = tf.where(tf.math.is_nan(scaled), guess, scaled)
        return self._for_new_rows(self.generator.generate(scaled, weight_noise, noise))

    def _batch_size(self, draws: int) -> int:
        widest = max(*self.layout["widths"], 8 * self.ratio_head.size)
        return max(1, BATCH_VALUES // max(draws * widest, self.units.size))

    def _moments(self, outputs: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The mean and variance of the targets, in the user's units, given each of `outputs`."""
        values, shares = self.ratio_head.quadrature(outputs)
        values = tensor_units.from_network(self.target_units, values)
        mean = tf.reduce_sum(shares * values, -2)
        return mean, tf.reduce_sum(shares * tf.square(values - mean[..., None, :]), -2)

    def _as_targets(self, parts: list[np.ndarray]) -> np.ndarray:
        return np.concatenate(parts).reshape(-1, *self.target_units.row_shape)

    def fixed_settings(self) -> dict[str, Any]:
        widths = self.layout["widths"]
        sizes = {
            "width": self.width or widths[0],
            "hidden_layers": self.hidden_layers or len(widths),
        }
        return sizes | {"task": self._fitted_task()}

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"task": self.task, "hidden_layers": self.hidden_layers}


def _prior_scale(x: np.ndarray, image: bool) -> float:
    """From 1.2 to 2.4: more rows, or more for each column, can pin down a less smooth rule."""
    room = max((len(x) / 1000) ** 0.25, (len(x) / x[0].size / 30) ** 0.75)
    return round(1.2 * (2.0 if image else min(2.0, max(1.0, room))), 1)


def _sources(old: dict[str, Any], new: dict[str, Any]) -> np.ndarray | None:
    """Each `new` output's place among the `old` ones, or −1; None if they share nothing."""
    if old["classes"] and new["classes"]:
        places = labels.positions(new["classes"], old["classes"])
        return np.r_[0, places + (places >= 0)]
    return (
        np.arange(NumberOutcome(new["targets"]).size) if old["targets"] == new["targets"] else None
    )


def _find_grid(x: np.ndarray) -> tuple[int, ...] | None:
    """The shape of the images in `x`, also of flattened square ones; None if it is unknown."""
    if is_grid(x.shape[1:]):
        return x.shape[1:]
    side = math.isqrt(x[0].size)
    if x.shape[1:] != (side**2,) or side < 16:
        return None
    images = x[:: 1 + len(x) // 1000].reshape(-1, side, side).astype(np.float32)
    between_images, between_lines = (np.abs(np.diff(images, axis=a)).sum() for a in (0, 1))
    return (side, side) if between_lines < 0.7 * between_images else None


def _antithetic(seeds: Seeds, pairs: int, axis: int) -> Normal:
    """Noise that all rows share, `[pairs, 1, 1, width]`, then its negative along `axis`."""

    def normal(shape: tf.Tensor) -> tf.Tensor:
        noise = seeds.normal((pairs, 1, 1, shape[-1]))
        return tf.concat([noise, -noise], axis)

    return normal
