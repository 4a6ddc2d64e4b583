"""What `dim-zoo fit` and `dim-zoo sample` read, build and write."""

from __future__ import annotations

import dataclasses
from argparse import Namespace
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pandas as pd

import dim_zoo as dz
from dim_zoo.data.cells import naming, read_text
from dim_zoo.data.series import SeriesTable, read_series
from dim_zoo.data.tables import read_table


@dataclasses.dataclass
class Job:
    """A model, the arguments of its `fit`, and the true parameters if they are known."""

    model: Any
    data: tuple[Any, ...]
    options: dict[str, Any] = dataclasses.field(default_factory=dict)
    truth: Mapping[str, float] | None = None


def simulated_job(args: Namespace, truth: Mapping[str, float]) -> Job:
    """The main job: the four rates from simulated series with process noise."""
    n, seed = args.series or 100_000, args.seed or 0
    print(f"Fitting the four rates to {n:,} simulated series with process noise.", flush=True)
    model = dz.LotkaVolterra.paper(seed=seed, simulations=args.simulations)
    return Job(model, (model.simulate(truth, n, seed=seed),), truth=truth)


def csv_job(args: Namespace) -> Job:
    """The rates, the start and the measurement noise from a user's series."""
    table = _read_series(args, ("prey", "predator"))
    if (table.x < 0).any():
        series, time, _ = np.argwhere(table.x < 0)[0]
        raise ValueError(
            f"{args.file}: a population cannot be negative, but series {table.labels[series]!r} "
            f"has {np.nanmin(table.x[series, time]):g} at time {table.times[time]:g}. "
            "Leave a missing value empty."
        )
    has_zeros = bool((table.x == 0).any())
    if has_zeros and (table.x % 1 > 0).any():
        raise ValueError(
            f"{args.file} has zeros, which only whole counts can explain, and fractions too. "
            "Give the counts themselves, or leave empty the values that were too small to measure."
        )
    own_starts = ["prey_0", "predator_0"] if len(table.x) > 1 and not args.same_start else []
    model = dz.LotkaVolterra.for_data(
        table.times,
        table.x,
        noise_law="poisson" if has_zeros else "lognormal",
        process_noise="process_noise" if args.process_noise else None,
        vary=list(dict.fromkeys([*own_starts, *(args.vary or ())])),
        simulations=args.simulations,
        seed=args.seed or 0,
    )
    if has_zeros:
        print("There are zeros, so the values are taken as overdispersed Poisson counts.")
    return Job(model, (table.x,), {"mask": table.mask})


def saved_model_job(args: Namespace) -> Job:
    """A pretrained or saved model, with a file of the kind that it reads."""
    arrays = _read_arrays(args.file) if args.file.suffix.lower() in (".npy", ".npz") else ()
    model = dz.load(args.model)
    family = type(model).__name__
    if arrays:
        return Job(model, arrays)
    if hasattr(model, "times"):
        return _series_job(model, args)
    if family == "ImplicitRNN":
        with naming(args.file):
            lines = read_text(args.file, args.encoding).split("\n")
        return Job(model, ([line for line in lines if line.strip()],))
    columns = _columns(args)
    label = columns.pop("label", "label") if family == "BayesianGAN" else None
    if columns:
        raise ValueError(f"--column {next(iter(columns))}=... has no meaning for a {family}.")
    x, labels = read_table(args.file, label, args.decimal, args.encoding)
    print(f"Read {len(x):,} rows of {x.shape[1]} columns: {', '.join(x)[:200]}", flush=True)
    return Job(model, (x,) if labels is None else (x, labels))


def _series_job(model: Any, args: Namespace) -> Job:
    """The file's series on the model's own times, masked where it has none."""
    table, design = _read_series(args, model.measured), model.times
    for shift in (0, table.times[0] - design[0]):
        gaps = np.abs(table.times[:, None] - shift - design)
        if not (stray := gaps.min(1) > 1e-4 * np.ptp(design)).any():
            break
    else:
        raise ValueError(
            f"{args.model} is for series at the times {np.array2string(design, threshold=6)} from "
            f"any origin, but {args.file} has the time {table.times[stray][0]:g}. "
            "Build a model for your own times: for predators and prey, leave out --model."
        )
    if shift:
        print(f"The file's time {table.times[0]:g} is taken as the model's time {design[0]:g}.")
    x = np.full((len(table.x), len(design), len(model.measured)), np.nan)
    x[:, gaps.argmin(1)] = table.x
    return Job(model, (x,), {"mask": dataclasses.replace(table, x=x).mask})


def report(job: Job, folder: Path, n: int) -> list[str]:
    """Save the fitted model, print its summary and save its draws and plots; give their names."""
    model, saved = job.model, []

    def path(name: str) -> Path:
        saved.append(name)
        return folder / name

    model.save(path("model.keras"))
    if hasattr(model, "sample_posterior"):
        summary = dz.diagnostics.summary(model, job.truth)
        print(f"\n{summary!r}\n")
        path("summary.txt").write_text(f"{summary!r}\n", encoding="utf-8")
        draws = draw(model, n, seed=0)
        write_csv(draws, path("draws.csv"))
        dz.diagnostics.plot_pairs(draws, job.truth).savefig(path("posterior.png"), dpi=130)
        bands = dz.diagnostics.plot_trajectories(model, job.data[0], job.options.get("mask"))
        bands.savefig(path("trajectories.png"), dpi=130)
    elif _generates(model):
        samples = draw(model, n, seed=0)
        write_csv(samples, path("draws.csv"))
        if samples["x"].dtype.kind != "U":
            plot(model, samples, seed=0).savefig(path("samples.png"), dpi=130)
    return saved


def draw(model: Any, n: int, seed: int) -> Mapping[str, Any]:
    """A simulator model's posterior draws, or a generative model's samples under the name `x`."""
    if hasattr(model, "sample_posterior"):
        return model.sample_posterior(n, seed=seed)
    if not _generates(model):
        raise ValueError(
            f"A {type(model).__name__} draws labels for given inputs, and nothing by itself. "
            "Call its `predict` from Python."
        )
    return {"x": np.asarray(model.sample(n, seed=seed))}


def plot(model: Any, draws: Mapping[str, Any], seed: int) -> Any:
    """Pairs of a posterior's draws, or a picture of a generative model's samples."""
    first = next(iter(draws.values()))
    if first.dtype.kind == "U":
        raise ValueError("--plot draws numbers and images, but this model gives strings.")
    if not _generates(model):
        return dz.diagnostics.plot_pairs(draws)
    n = min(len(first), 64 if first.ndim > 2 else 4000)
    return dz.diagnostics.plot_samples(model, n=n, seed=seed)


def write_csv(draws: Mapping[str, Any], target: Path | TextIO) -> None:
    """A row to each draw. Text that a spreadsheet would run as a formula gains an apostrophe."""

    def as_text(cell: str) -> str:
        return f"'{cell}" if cell.lstrip(" ").startswith(tuple("=+-@\t\r")) else cell

    if next(iter(draws.values())).dtype.kind == "U":
        table = pd.DataFrame(draws).map(as_text)
    else:
        table = dz.diagnostics.draws_table(draws)
    table.rename(columns=as_text).to_csv(target, index=False, float_format="%.9g")


def _generates(model: Any) -> bool:
    return not hasattr(model, "sample_posterior") and type(model).__name__ != "BayesianGAN"


def _columns(args: Namespace) -> dict[str, str]:
    if malformed := [pair for pair in args.column or () if "=" not in pair]:
        raise ValueError(f"--column takes ROLE=HEADING, such as prey=rabbits, not {malformed[0]}.")
    return dict(pair.split("=", 1) for pair in args.column or ())


def _read_series(args: Namespace, variables: Sequence[str]) -> SeriesTable:
    table = read_series(args.file, variables, _columns(args), args.decimal, args.encoding)
    origin = ", each counted from its own first row" if table.realigned else ""
    print(
        f"Read {len(table.x):,} series at {len(table.times)} times from {table.times[0]:g} to "
        f"{table.times[-1]:g}{origin}; {np.isnan(table.x).sum():,} values are missing.",
        flush=True,
    )
    return table


def _read_arrays(path: Path) -> tuple[np.ndarray, ...]:
    try:
        content = np.load(path, allow_pickle=False)
        if isinstance(content, np.ndarray):
            return (content,)
        with content:
            return (content["x"], content["y"]) if "y" in content else (content["x"],)
    except Exception as error:  # NumPy, zipfile and zlib each have their own errors
        raise ValueError(
            f"{path} must be a .npy array, or a .npz file with the arrays x and optionally y, "
            f"but it could not be read: {error}"
        ) from None
