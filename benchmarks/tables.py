"""Synthetic tables and imputation: python -m benchmarks.tables [--peers PYTHON] [--seeds N ...]"""

from __future__ import annotations

import argparse
import itertools
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from plotnine import data as plotnine_data
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from statsmodels.datasets import fair, randhie

import dim_zoo as dz
from benchmarks.real_tables import load
from benchmarks.table_scores import detection, replay

ROWS, HIDDEN = 3000, 0.15
TABLES = {
    "diamonds": lambda: plotnine_data.diamonds,
    "fair": lambda: fair.load_pandas().data,
    "txhousing": lambda: plotnine_data.txhousing.astype({"city": "category"}),
    "randhie": lambda: randhie.load_pandas().data,
    "CPS1988": lambda: load("AER", "CPS1988"),
    "credit_data": lambda: load("modeldata", "credit_data"),
}


def peer(python: str, name: str, train: pd.DataFrame, seed: int) -> tuple[pd.DataFrame, float]:
    """A peer's samples, and the seconds of its fit."""
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "train.csv"), Path(folder, "samples.csv")
        train.to_csv(source, index=False)
        script = Path(__file__).with_name("table_peers.py")
        seconds = subprocess.check_output([python, script, name, source, target, str(seed)])
        return pd.read_csv(target).astype(train.dtypes), float(seconds)


def imputation(model: dz.DeepImplicitVAE, train: pd.DataFrame, test: pd.DataFrame) -> pd.Series:
    """Each column's error over that of gradient boosting, which trains with the same gaps."""
    rng = np.random.default_rng(0)
    holed_train, holed = (part.mask(rng.random(part.shape) < HIDDEN) for part in (train, test))
    filled, ratios = model.impute(holed), {}
    for name in test:
        known, asked = train[name].notna(), holed[name].isna() & test[name].notna()
        is_number, truth = test[name].dtype.kind in "if", test[name][asked].to_numpy()
        kind = HistGradientBoostingRegressor if is_number else HistGradientBoostingClassifier
        rival = kind(early_stopping=True, random_state=0)
        rival.fit(holed_train[known].drop(columns=name), train[name][known])
        ours, theirs = (
            np.sqrt(np.mean((guess - truth) ** 2)) if is_number else np.mean(guess != truth)
            for guess in (
                filled[name][asked].to_numpy(),
                rival.predict(holed[asked].drop(columns=name)),
            )
        )
        ratios[name] = ours / theirs
    return pd.Series(ratios)


def halves(name: str, seed: int) -> list[pd.DataFrame]:
    """Training rows of a table, and as many others."""
    rows = TABLES[name]().sample(frac=1, random_state=seed)
    half = min(ROWS, len(rows) // 2)
    return [rows[start : start + half].reset_index(drop=True) for start in (0, half)]


def compare(name: str, seed: int, python: str | None) -> None:
    """Print every method's scores on one split of a table."""
    train, test = halves(name, seed)

    def report(method: str, drawn: pd.DataFrame, seconds: float) -> None:
        scores = f"detection {detection(test, drawn):.3f} replay {replay(train, test, drawn):.3f}"
        print(f"{name} seed {seed} {method}: {scores} in {seconds:.0f} s", flush=True)

    for family in (dz.DeepImplicitVAE, dz.ImplicitPriorGAN):
        model, start = family(seed=seed), time.perf_counter()
        model.fit(train, verbose=0)
        seconds = time.perf_counter() - start
        report(family.__name__, model.sample(len(test)), seconds)
        if family is dz.DeepImplicitVAE:
            print("  imputation", imputation(model, train, test).round(2).to_dict(), flush=True)
    for method in ("CTGAN", "TVAE") if python else ():
        report(method, *peer(python, method, train, seed))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", metavar="PYTHON", help="an interpreter that has `ctgan`")
    parser.add_argument("--seeds", type=int, nargs="+", default=[2, 3, 4])
    parser.add_argument("--tables", choices=TABLES, nargs="+", default=TABLES)
    args = parser.parse_args()
    for seed, name in itertools.product(args.seeds, args.tables):
        compare(name, seed, args.peers)
