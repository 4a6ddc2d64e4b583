"""The Bayesian GAN beside scikit-learn's default MLP on small tables, over several splits.

python -m benchmarks.small_tables [--tables iris wine] [--seeds 5]
"""

from __future__ import annotations

import argparse
import itertools

import numpy as np
from sklearn import datasets
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

import dim_zoo as dz
from benchmarks.classification import measure, report


def _diabetes() -> tuple[np.ndarray, np.ndarray]:
    x, progress = datasets.load_diabetes(return_X_y=True)
    return x, np.digitize(progress, np.quantile(progress, [1 / 3, 2 / 3]))


def _noisy_linear() -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    x = rng.normal(size=(500, 30))
    return x, rng.logistic(size=500) < 2 * x[:, :3].sum(1)


def _spirals(turns: int = 4, rows: int = 1400, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Two arms within the unit circle."""
    rng, y = np.random.default_rng(seed), np.arange(rows) % 2
    radius = np.sqrt(rng.random(len(y)))
    arms = radius * np.exp(1j * np.pi * (2 * turns * radius + y))
    return np.c_[arms.real, arms.imag] + rng.normal(0, 0.02, (len(y), 2)), y


def spirals() -> None:
    """Accuracy from 1,000 rows, and the share of points 2 to 10 radii away that get over 0.99."""
    for turns, seed in itertools.product((2, 3, 4), (1, 2, 3)):
        (x, y), model = _spirals(turns, 3000, seed), dz.BayesianGAN(seed=seed)
        model.fit(x[:1000], y[:1000], verbose=0)
        far = x / np.linalg.norm(x, axis=1, keepdims=True) * np.linspace(2, 10, len(x))[:, None]
        right = np.mean(model.predict_classes(x[1000:]) == y[1000:])
        sure = np.mean(model.predict(far).max(1) > 0.99)
        print(f"{turns} turns: right {right:.3f}, sure far away {sure:.3f}", flush=True)


TABLES = {
    "iris": lambda: datasets.load_iris(return_X_y=True),
    "wine": lambda: datasets.load_wine(return_X_y=True),
    "breast_cancer": lambda: datasets.load_breast_cancer(return_X_y=True),
    "digits": lambda: datasets.load_digits(return_X_y=True),
    "moons": lambda: datasets.make_moons(600, noise=0.25, random_state=0),
    "noisy_linear": _noisy_linear,
    "spirals": _spirals,
    "diabetes": _diabetes,
    "shells": lambda: datasets.make_gaussian_quantiles(n_samples=900, n_features=5, random_state=0),
    "hastie": lambda: datasets.make_hastie_10_2(1000, random_state=0),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--seeds", type=int, default=5)
    args = parser.parse_args()
    if "spirals" in args.tables:
        spirals()
    for name in args.tables:
        x, y = TABLES[name]()
        for title, make in {"gan": dz.BayesianGAN, "mlp": _default_mlp}.items():
            runs = []
            for seed in range(args.seeds):
                split = train_test_split(x, y, test_size=0.3, stratify=y, random_state=seed)
                runs.append(measure(make(seed=seed), *split))
            report(f"{name} {title}", runs)


def _default_mlp(seed: int) -> MLPClassifier:
    return MLPClassifier(random_state=seed)


if __name__ == "__main__":
    main()
