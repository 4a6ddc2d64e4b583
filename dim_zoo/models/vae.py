"""A variational autoencoder with a deep implicit prior and an implicit encoder."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from scipy import special

from dim_zoo.data.checks import check_choice, check_count, check_size
from dim_zoo.data.images import is_image
from dim_zoo.data.rows import Arrays, Rows
from dim_zoo.data.rules import enforce
from dim_zoo.data.streams import read_features
from dim_zoo.inference.conditioning import conditioned_noise, effective_size, systematic
from dim_zoo.inference.objective import negative_elbo, ratio_loss
from dim_zoo.inference.optimizer import FusedAdam
from dim_zoo.inference.seeds import Seeds
from dim_zoo.inference.step import Batch, Logs
from dim_zoo.inference.tracing import traced
from dim_zoo.layers import networks
from dim_zoo.layers.deep_prior import ConditionalNormal, normal_log_density
from dim_zoo.layers.gated import silu
from dim_zoo.layers.implicit_encoder import Code, ImplicitEncoder, Mixture, NoiseRatioHead
from dim_zoo.layers.labeller import Labeller
from dim_zoo.layers.likelihoods import LIKELIHOODS, ColumnLikelihood, PixelLikelihood
from dim_zoo.layers.table_likelihood import TableLikelihood
from dim_zoo.layers.units import white_level
from dim_zoo.models.latent import DeepLatentModel, optional_size

HEAD_ROWS = 32
"""Rows of each batch that the head trains on; it is small, and each row costs an encoder pass."""
GROUP = 8
"""Draws of the encoder's noise that one importance weight mixes over."""
WARM_UP, WARM_UP_PASSES = 0.3, 40
"""The KL term rises to its full weight over this share of a first fit, or this many passes."""
LABEL_WEIGHT = 20.0
"""A label counts as this many observations of it, or the pixels would drown it."""
TABLE_DEPTH = 3
"""Further layers in a table's decoder, which must follow thin, curved relations among columns."""
IMPUTATION_DRAWS, PRIOR_DRAWS, LEAST_SUITED = 256, 2048, 16


@keras.saving.register_keras_serializable("dim_zoo")
class DeepImplicitVAE(DeepLatentModel):
    """A VAE for images and tables, whose prior and encoder both lack a closed form.

        model:    z_L ~ Normal(0, I),  z_l ~ Normal(μ(z_{l+1}), σ(z_{l+1})),  x ~ p(x | z_1)
        encoder:  z_1 = f(x, ξ, ε) with Gaussian noise ξ and ε,  z_{l+1} ~ q(z_{l+1} | z_l)
        loss:     −E[log p(x, z) − log q(z | ξ, x) + r(ξ; z_1, x)]

    The ratio head r supplies the one term with no density, log q(ξ | z_1, x) − log q(ξ). Whatever
    the head's state, the loss is minus a lower bound on the log-likelihood.

    Args:
        latent_dim: the size of each z_l; by default 16, or the number of columns if that is less.
        depth: L. With 1 the prior is Normal(0, I).
        implicit: False gives the usual Gaussian encoder, and leaves the head idle.
        importance_samples: draws of z in each row's training bound; by default 8 for images of up
            to 64 values, where they are cheap, and otherwise 1.
        likelihood: "bernoulli", "gaussian", "count", or "auto" for one that suits each column.
        posterior: "point" or "mean_field", for the weights of the prior.
        architecture: "dense", "convolutional", or "auto": convolutions above 1,024 values.
        width, hidden_layers: the size of the default networks.
        encoder: your own layer from scaled rows to features.
        decoder: your own layer from z_1 to the likelihood's parameters, or to features.
        seed: fixes the initial weights, the batches and all noise.

    Example:
        >>> import numpy as np
        >>> import dim_zoo as dz
        >>> x = np.random.default_rng(0).poisson(3.0, (500, 4))
        >>> model = dz.DeepImplicitVAE(seed=0)
        >>> history = model.fit(x, epochs=2, verbose=0)
        >>> model.sample(3).shape, model.log_likelihood(x[:5], 100).shape
        ((3, 4), (5,))
    """

    steady_loss, stopping_log = True, "loss"

    def __init__(
        self,
        latent_dim: int | None = None,
        *,
        depth: int = 2,
        implicit: bool = True,
        importance_samples: int | None = None,
        likelihood: str = "auto",
        posterior: str = "point",
        architecture: str = "auto",
        width: int | None = None,
        hidden_layers: int = 2,
        encoder: keras.Layer | None = None,
        decoder: keras.Layer | None = None,
        seed: int = 0,
        **kwargs: Any,
    ) -> None:
        own = {"encoder": encoder, "decoder": decoder}
        super().__init__(
            latent_dim,
            depth,
            posterior,
            architecture,
            width,
            hidden_layers,
            own,
            seed=seed,
            **kwargs,
        )
        self.implicit = bool(implicit)
        self.importance_samples = optional_size(importance_samples, "importance_samples")
        self.likelihood = check_choice(likelihood, "likelihood", LIKELIHOODS)

    def adapt(self, x: Any, y: Any) -> None:
        old, auto = self.layout, self.likelihood == "auto"
        image = self.likelihood == "bernoulli" or (self.likelihood != "count" and is_image(x))
        image = old["image"] if old else image
        rows, described = self.describe(x, y, image, self.has_fields if old else auto and not image)
        if self.likelihood == "bernoulli" and not white_level(rows):
            raise ValueError(
                "A Bernoulli likelihood takes values from 0 to 1 or from 0 to 255, but these run "
                f"from {rows.min():.4g} to {rows.max():.4g}. Rescale them, or choose another."
            )
        if self.likelihood == "count" and (rows.min() < 0 or (rows % 1 != 0).any()):
            raise ValueError(
                "A count likelihood takes whole numbers from 0 up, but the data have negative or "
                'fractional values. Use likelihood="auto", which chooses for each column.'
            )
        self.reassemble(**(old or self._plan_networks(rows, image)) | described)
        self.adapt_units(rows, x, self.likelihood)
        if image and not old:
            mean = self.units.to_network(rows.reshape(len(rows), -1)[:10_000]).mean(0)
            self.input_mean.assign(mean)
            if self.layout["pixels"] and self.own_decoder is None:
                self._start_from(special.logit(mean.clip(1e-3, 1 - 1e-3)))

    def _plan_networks(self, x: np.ndarray, image: bool) -> dict[str, Any]:
        grey = image and white_level(x) > 0 and x.shape[3:] in ((), (1,))
        return {
            "shape": x.shape[1:] or (1,),
            "image": image,
            "pixels": self.likelihood == "bernoulli" or (self.likelihood == "auto" and grey),
            "latent_dim": self.latent_dim or min(16, max(2, x[0].size)),
            "width": self.width or (256 if image else min(192, max(48, 16 * (x[0].size // 3)))),
        }

    def _start_from(self, logits: np.ndarray) -> None:
        bias = self.decoder.trainable_variables[-1]
        bias.assign(logits.reshape(-1, *bias.shape).mean(0))

    def build_networks(self, pixels: bool, **layout: Any) -> None:  # type: ignore[override]
        self.build_shared(**layout)
        law = (
            TableLikelihood if self.has_fields else PixelLikelihood if pixels else ColumnLikelihood
        )
        self.law: Any = law(self.units)
        size, sides = self.units.size, tuple(layout["shape"])
        latent_dim, width, convolve = (
            layout["latent_dim"],
            layout["width"],
            self.convolutional(sides),
        )
        self.warmup = 0.05 if convolve else 0.0
        x, z = keras.Input((self.law.input_size,)), keras.Input((latent_dim,))
        if self.own_encoder is not None and self.has_fields:
            features = networks.plug_in(self.own_encoder, x[:, :size], sides, "encoder")
            features += keras.layers.Dense(features.shape[-1], use_bias=False)(x[:, size:])
        elif self.own_encoder is not None:
            features = networks.plug_in(self.own_encoder, x, sides, "encoder")
        elif convolve:
            features = networks.downsample(x, sides, width, silu)
        else:
            features = networks.residual(x, width, self.hidden_layers, silu)
        if self.own_decoder is not None:
            output = networks.plug_in(self.own_decoder, z, (latent_dim,), "decoder")
            output = networks.sized(output, self.law.output_size)
        elif convolve:
            output = networks.upsample(z, sides, self.law.output_size // size, width, silu)
        else:
            hidden = networks.residual(
                z, width, self.hidden_layers + TABLE_DEPTH * self.has_fields, silu
            )
            output = keras.layers.Dense(self.law.output_size)(hidden)
        self.input_mean = self.add_weight((self.law.input_size,), "zeros", trainable=False)
        self.features, self.decoder = keras.Model(x, features), keras.Model(z, output)
        self.encoder = ImplicitEncoder(features.shape[-1], latent_dim, self.implicit)
        self.upward = [
            ConditionalNormal(latent_dim, latent_dim, self.prior.width)
            for _ in range(self.depth - 1)
        ]
        self.ratio_head = NoiseRatioHead(self.encoder)
        self.ratio_head.trainable = self.implicit
        self.labeller: Any = None
        if self.labelled:
            self.labeller = Labeller(len(layout["classes"]), latent_dim, width)

    @property
    def needs_finish(self) -> bool:
        return bool(self.layout) and self.labelled

    def finish(self, rows: Rows) -> None:
        if not self.labelled:
            return
        (arrays, weights), seeds = next(rows.weighted_windows()), Seeds(self.seed, "classes", 0)

        def codes(*batch: np.ndarray) -> tf.Tensor:
            code = self._code(self.law.observe(batch, seeds())[0])
            return self.encoder.place(code, self._mix(code, seeds)[1].v)

        self.labeller.adapt(self.in_batches(codes, *arrays).astype(float), arrays[-1], weights)

    def read(self, x: Any, y: Any) -> Arrays:
        places, arrays = self.read_labels(x, y), self.law.read(self.units.flatten(x))
        if not self.labelled:
            return arrays
        return *arrays, np.full(len(arrays[0]), -1, np.int32) if places is None else places

    def default_plan(self, observations: int) -> tuple[int, int]:
        convolves = self.convolutional(tuple(self.layout["shape"]))
        least, batch_size = (5000, 256) if self.has_fields else (2000, 32 if convolves else 128)
        steps = min(max(observations // 6, least), 20_000, 10 * observations)
        return self.epochs_for(steps, observations, batch_size), batch_size

    def default_optimizer(self) -> keras.Optimizer:
        if self.layout and self.has_fields:
            return FusedAdam(
                0.72 / max(48, self.layout["width"]), beta_2=0.99, global_clipnorm=20.0
            )
        if self.layout and self.convolutional(tuple(self.layout["shape"])):
            # Adam moves every weight by the rate, and thousands of like pixels add those moves up.
            return FusedAdam(1e-3, beta_2=0.99, global_clipnorm=1000.0)
        return FusedAdam(3e-3, beta_2=0.99)

    def head_loss(self, batch: Batch, seeds: Seeds, training: bool) -> tf.Tensor:
        if not self.implicit:
            return ratio_loss(0.0, 0.0)
        x, _ = self.law.observe(tuple(part[:HEAD_ROWS] for part in batch), seeds())
        code = tf.nest.map_structure(tf.stop_gradient, self._code(x))
        xi, mixture = self._mix(code, seeds)
        both = tf.stack([xi, seeds.normal(tf.shape(xi))])
        return ratio_loss(*tf.unstack(self.ratio_head(both, mixture.v, code.context)))

    def variational_loss(self, batch: Batch, seeds: Seeds, training: bool) -> Logs:
        x, target = self.law.observe(batch, seeds(), training)
        draws = self.importance_samples or (1 if self.has_fields or self.units.size > 64 else 8)
        code = self._code(x, training).repeat(draws)
        xi, mixture = self._mix(code, seeds)
        z, log_prior = self._latents(code, mixture, seeds)
        log_q = normal_log_density(mixture.epsilon, mixture.log_scale)
        if self.implicit:
            log_q -= self.ratio_head(xi, mixture.v, code.context)
        kl = tf.reshape(log_q - log_prior, (-1, draws))
        output = self.decoder(z, training=training)
        fit = self.law.log_prob(target[:, None], tf.reshape(output, (-1, draws, output.shape[-1])))
        if self.labelled:
            tag = tf.one_hot(tf.repeat(batch[-1], draws), self.labeller.output_shape[-1])
            own = tf.reduce_sum(tag * self.labeller(z), -1)
            fit += LABEL_WEIGHT * tf.reshape(own, (-1, draws))
        bound, eased = (_log_mean_exp(fit - weight * kl) for weight in (1.0, self._kl_weight()))
        # The warm-up shapes the gradient; the logged value stays the bound.
        log_ratio = eased + tf.stop_gradient(bound - eased)
        return {"loss": negative_elbo(log_ratio) + self.prior_kl(), "kl": tf.reduce_mean(kl)}

    def _kl_weight(self) -> tf.Tensor:
        length = WARM_UP * tf.cast(self._decay_steps, tf.float32)
        length = tf.minimum(length, WARM_UP_PASSES * tf.cast(self.observations, tf.float32) / 128)
        ramp = tf.minimum(0.1 + tf.math.divide_no_nan(tf.cast(self.step, tf.float32), length), 1.0)
        return tf.where((self._decay_start > 0) | (length == 0), 1.0, ramp)

    def _code(self, x: tf.Tensor, training: bool = False) -> Code:
        return self.encoder(self.features(x - self.input_mean, training=training))

    def _mix(self, code: Code, seeds: Seeds) -> tuple[tf.Tensor, Mixture]:
        sizes = [self.encoder.noise_dim, self.encoder.latent_dim]
        xi, epsilon = tf.split(seeds.normal((tf.shape(code.mean)[0], sum(sizes))), sizes, -1)
        return xi, self.encoder.mix(code, xi, epsilon)

    def _latents(self, code: Code, mixture: Mixture, seeds: Seeds) -> tuple[tf.Tensor, tf.Tensor]:
        """z_1, and the log of p(z_1, ..., z_L) |dz_1/dv| / q(z_2, ..., z_L | z_1)."""
        layers = [self.encoder.place(code, mixture.v)]
        log_ratio = tf.reduce_sum(code.log_scale, -1)
        for conditional in self.upward:
            mean, log_scale = conditional(layers[-1])
            noise = seeds.normal(tf.shape(layers[0]))
            layers.append(mean + tf.exp(log_scale) * noise)
            log_ratio -= normal_log_density(tf.ensure_shape(noise, mean.shape), log_scale)
        return layers[0], log_ratio + self.prior.log_prob(layers, seeds())

    def sample(
        self,
        n: int,
        seed: int | None = None,
        *,
        given: Mapping[Any, Any] | None = None,
        label: Any = None,
    ) -> Any:
        """`n` new rows in the units and shape of the data; a DataFrame if the data were one.

        Grey images come as intensities.

        Args:
            given: values for some of a table's columns. The others follow their conditional law.
            label: the class of the images. By default each class has its share of the data.
        """
        n = self.check_sample_count(n)
        place = None if label is None else self.check_label(label)
        fixed = None if given is None else self.check_given(given)
        rng = self.draw_generator(seed)
        settings: dict[str, Any] = {}

        def draw(z: Any) -> np.ndarray:
            if self.labelled:
                z = self.labeller.draw(place, len(z), rng)
            elif isinstance(z, range):
                z = self.prior.sample(len(z), rng.integers(2**31, size=2))
            return self.law.sample(self.decoder(z), rng, **settings)

        codes: Any = range(n)
        if fixed is not None:
            evidence = self.units.evidence(fixed)
            target, settings["allowed"] = (
                self.law.observe(evidence, None)[1],
                evidence.allowed.numpy(),
            )
            codes = self._codes_given(lambda z: self.law.log_prob(target, self.decoder(z)), n, rng)
        return self.as_samples(self.in_batches(draw, codes), fixed)

    def _codes_given(
        self, log_likelihood: Callable, n: int, rng: np.random.Generator
    ) -> np.ndarray:
        """Draws of z_1 from the prior times a likelihood."""

        def codes(noise: tf.Tensor) -> tf.Tensor:
            return self.prior(tf.reshape(noise, (-1, self.depth, self.code_size)))

        log_weight = partial(self.in_batches, traced(lambda noise: log_likelihood(codes(noise))))
        noise = conditioned_noise(log_weight, self.depth * self.code_size, n, rng)
        return self.in_batches(codes, noise)

    def impute(self, x: Any, draw: bool = False, seed: int | None = 0) -> Any:
        """A copy of the table `x` with its gaps filled, from the rest of each row.

        A number gets its conditional mean, at the column's precision, and any other value its
        likeliest level. With `draw`, they are one random draw instead, for multiple imputation.
        """
        self.require_fitted()
        if not self.has_fields:
            raise ValueError(
                "`impute` is for a table that a new model with the default likelihood was fitted "
                "to, but this model is of another kind. Fit a `DeepImplicitVAE()` to the table."
            )
        flat = self.units.flatten(x := read_features(x), bare_gaps=True).copy()
        seeds, rng = self.draw_seeds(seed), self.draw_generator(seed)

        pool = self.decoder(self.prior.sample(PRIOR_DRAWS, seeds())).numpy()

        def complete(rows: np.ndarray) -> np.ndarray:
            evidence = self.units.read(rows, gaps_count=False)
            inputs, target = self.law.observe(evidence, None)
            outputs = self._posterior_outputs(inputs, target, pool, seeds, rng)
            guess = self.law.guess(outputs, evidence.allowed, rng, draw)
            return enforce(self.rules, np.where(np.isnan(rows), guess, rows), rows)

        if (gaps := np.isnan(flat).any(1)).any():
            flat[gaps] = self.in_batches(complete, flat[gaps], copies=IMPUTATION_DRAWS // 4)
        return self.schema.fill(x, flat)

    def _posterior_outputs(
        self, inputs: Any, target: Any, pool: np.ndarray, seeds: Seeds, rng: np.random.Generator
    ) -> np.ndarray:
        """The decoder's outputs `[B, IMPUTATION_DRAWS, ...]` at draws of z given each partial row.

        The encoder may have dropped a mode, which its weights cannot show. The `pool` of outputs
        under the prior has all modes, and serves each row that enough of them suit.
        """
        logs, outputs = self._log_weights(self._code(inputs), target, IMPUTATION_DRAWS, seeds)
        outputs = np.array(outputs)
        pooled = self.law.log_prob(target[:, None], pool[None]).numpy()
        for i, (own, shared) in enumerate(zip(logs.numpy(), pooled)):
            source, weights = (
                (pool, shared) if effective_size(shared) > LEAST_SUITED else (outputs[i], own)
            )
            chances = special.softmax(weights.astype(float))
            outputs[i] = source[systematic(chances, IMPUTATION_DRAWS, rng)]
        return outputs

    def encode(self, x: Any, num_samples: int | None = None, seed: int | None = None) -> np.ndarray:
        """z_1 at zero noise, `[N, latent_dim]`; or draws from q, `[num_samples, N, latent_dim]`."""
        self.require_fitted()
        flat = self.units.flatten(read_features(x))
        if isinstance(self.law, ColumnLikelihood):
            self.law.read(flat)  # refuses values that the likelihood cannot have
        if num_samples is None:
            return self.encode_rows(flat, self.encode_flat)
        count = check_count(num_samples, "num_samples")
        check_size(count * len(flat) * self.prior.latent_dim, "The draws")
        seeds = self.draw_seeds(seed)

        def draw(rows: np.ndarray) -> tf.Tensor:
            code = self._code(self.law.scale(rows)).repeat(count)
            z = self.encoder.place(code, self._mix(code, seeds)[1].v)
            return tf.reshape(z, (len(rows), count, -1))

        return self.encode_rows(flat, draw, copies=count).swapaxes(0, 1)

    def encode_flat(self, flat: tf.Tensor) -> tf.Tensor:
        code = self._code(self.law.scale(flat))
        xi = tf.zeros((tf.shape(flat)[0], self.encoder.noise_dim))
        return self.encoder.place(code, self.encoder.mix(code, xi, tf.zeros_like(code.mean)).v)

    def decode_flat(self, z: tf.Tensor) -> tf.Tensor:
        return self.units.constrain(self.law.mean(self.decoder(z)), False)

    def log_likelihood(self, x: Any, num_samples: int = 100, seed: int = 0) -> np.ndarray:
        """A stochastic lower bound on log p(x) for each row, in nats and in the units of `x`.

        It is the log of the mean of `num_samples` importance weights, whose proposal has a known
        density; the head plays no part. Grey pixels are first binarised at random, by `seed`.
        """
        self.require_fitted()
        flat, count = self.units.flatten(read_features(x)), check_count(num_samples, "num_samples")
        check_size(count * len(flat), "The importance weights")
        batch, seeds = self.law.read(flat), self.draw_seeds(seed)
        inputs, targets = self.law.observe(batch, seeds())
        most = 64 * GROUP
        parts = [most] * (count // most) + [count % most // GROUP * GROUP, count % GROUP]

        def bound(rows: tf.Tensor, target: tf.Tensor) -> np.ndarray:
            code = self._code(rows)
            weights = [self._log_weights(code, target, n, seeds)[0] for n in parts if n]
            return special.logsumexp(np.concatenate(weights, 1, dtype=float), 1) - np.log(count)

        bounds = self.in_batches(bound, inputs, targets, copies=min(count, most))
        return bounds + self.law.log_jacobian(flat)

    def _log_weights(
        self, code: Code, target: tf.Tensor, count: int, seeds: Seeds
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """The log importance weights `[B, count]`, and the decoder's output at each draw."""
        code = code.repeat(count)
        _, mixture = self._mix(code, seeds)
        z, log_prior = self._latents(code, mixture, seeds)
        log_ratio = tf.reshape(log_prior - mixture.log_density(min(count, GROUP)), (-1, count))
        output = tf.reshape(self.decoder(z), (len(target), count, -1))
        return self.law.log_prob(target[:, None], output) + log_ratio, output

    def get_config(self) -> dict[str, Any]:
        names = ("implicit", "importance_samples", "likelihood")
        return super().get_config() | {name: getattr(self, name) for name in names}


def _log_mean_exp(log_weights: tf.Tensor) -> tf.Tensor:
    count = log_weights.shape[-1]
    return log_weights if count == 1 else tf.reduce_logsumexp(log_weights, -1) - np.log(count)
