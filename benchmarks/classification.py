"""The paper's table: Bayesian GAN and Bayesian neural network, each by VI and by MAP.

    python -m benchmarks.classification FOLDER [--sets crabs pima] [--models gan_vi] [--seeds 5]

FOLDER holds crabs.csv, pima_train.csv, pima_test.csv and letter.csv, with the label last.
"""

from __future__ import annotations

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import dim_zoo as dz
from benchmarks.bayesian_network import BayesianNetwork

SETS = ("crabs", "pima", "letter", "fashion")
OURS = {
    "gan_vi": lambda seed: dz.BayesianGAN(seed=seed),
    "gan_map": lambda seed: dz.BayesianGAN("point", seed=seed),
    "bnn_vi": lambda seed: BayesianNetwork(seed=seed),
    "bnn_map": lambda seed: BayesianNetwork("point", seed=seed),
}
SCIKIT = {
    "logistic": lambda seed: LogisticRegression(C=100, max_iter=1000),
    "mlp": lambda seed: MLPClassifier((256, 256), random_state=seed),
    "boosting": lambda seed: HistGradientBoostingClassifier(random_state=seed),
}


def load(name: str, folder: Path) -> tuple:
    """`x_train, x_test, y_train, y_test`."""
    if name == "fashion":
        (x, y), (x_test, y_test) = dz.datasets.fashion_mnist()
        return x, x_test, y, y_test
    if name == "pima":
        train, test = (pd.read_csv(folder / f"pima_{part}.csv") for part in ("train", "test"))
    else:
        table = pd.read_csv(folder / f"{name}.csv")
        chosen = table.index % 5 < 2 if name == "crabs" else table.index < 16_000
        train, test = table[chosen], table[~chosen]
    return train.iloc[:, :-1], test.iloc[:, :-1], train.iloc[:, -1], test.iloc[:, -1]


def scores(probabilities: np.ndarray, classes: np.ndarray, y: np.ndarray) -> dict[str, float]:
    """Error, log loss, and the expected calibration error of the top class over ten bins."""
    truth = np.searchsorted(classes, np.asarray(y))
    right, confidence = probabilities.argmax(1) == truth, probabilities.max(1)
    gaps = np.bincount(np.minimum(10 * confidence, 9).astype(int), right - confidence)
    return {
        "error": 1 - right.mean(),
        "log_loss": -np.log(probabilities[np.arange(len(y)), truth].clip(1e-15)).mean(),
        "calibration": np.abs(gaps).sum() / len(y),
    }


def measure(model, x, x_test, y, y_test, epochs: int | None = None) -> dict[str, float]:
    """Fit and score one of our models, or one of scikit-learn's on standardised columns."""
    start = time.perf_counter()
    if isinstance(model, dz.BayesianGAN):
        model.fit(x, y, epochs=epochs, verbose=0)
        classes, predict = model.classes, model.predict
    else:
        x, x_test = (pd.get_dummies(pd.DataFrame(part), drop_first=True) for part in (x, x_test))
        with warnings.catch_warnings(action="ignore"):
            pipeline = make_pipeline(StandardScaler(), model).fit(x, y)
        classes, predict = pipeline.classes_, pipeline.predict_proba
    seconds = time.perf_counter() - start
    return scores(predict(x_test), classes, y_test) | {"seconds": seconds}


def report(title: str, runs: list[dict[str, float]]) -> None:
    """Print the median of each figure."""
    medians = pd.DataFrame(runs).median()
    print(f"{title:28}", *(f"{name} {value:.4f} " for name, value in medians.items()))


def main() -> None:
    makers = OURS | SCIKIT
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=SETS)
    parser.add_argument("--models", nargs="+", choices=makers, default=list(makers))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--epochs", type=int, help="fewer than the default, to compare times")
    args = parser.parse_args()
    dz.BayesianGAN().fit([0.0, 1.0], [0, 1], epochs=1, verbose=0)  # pay for imports first
    for name in args.sets:
        data, images = load(name, args.folder), name == "fashion"
        for model in (m for m in args.models if m in OURS or not images):
            seeds = range(args.seeds if model in OURS and not images else 1)
            runs = [measure(makers[model](seed), *data, args.epochs) for seed in seeds]
            report(f"{name} {model}", runs)


if __name__ == "__main__":
    main()
