"""The model and the data that `dim-zoo fit` is asked for."""

from __future__ import annotations

import dataclasses
from argparse import Namespace
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import dim_zoo as dz
from dim_zoo.cli.arguments import FILE_OPTIONS, READING, refuse
from dim_zoo.data.cells import heading, without_unit
from dim_zoo.data.files import naming, read_text
from dim_zoo.data.labels import are_classes
from dim_zoo.data.schema import Schema
from dim_zoo.data.series import SeriesTable, read_series
from dim_zoo.data.tables import read_table

TRUE_RATES = {"birth": 1.0, "predation": 0.004, "death": 0.8, "conversion": 0.002}
NEW_MODELS = {
    "vae": "DeepImplicitVAE",
    "gan": "ImplicitPriorGAN",
    "classifier": "BayesianGAN",
    "rnn": "ImplicitRNN",
}
"""What `--model` may name, besides a pretrained model or a file."""
MOST_SUBJECTS = 10
"""Up to this many series of a file are plotted apart."""


@dataclasses.dataclass
class Job:
    """A model, the arguments of its `fit`, and the true parameters if they are known.

    `labels` holds the arguments with which `plot_trajectories` shows a file in its own terms, and
    `series` the names of its series.
    """

    model: Any
    data: tuple[Any, ...]
    options: dict[str, Any] = dataclasses.field(default_factory=dict)
    truth: Mapping[str, float] | None = None
    labels: dict[str, Any] = dataclasses.field(default_factory=dict)
    series: Sequence[str] = ()


def from_arguments(args: Namespace) -> Job:
    """The job that `dim-zoo fit` was asked for."""
    if args.model:
        job = _saved_model_job(args)
        if args.forecast and not (
            hasattr(job.model, "times") or getattr(job.model, "series", None)
        ):
            raise ValueError(f"--forecast is for a model of series, but {args.model} is none.")
        return job
    if args.epidemic:
        return _epidemic_job(args)
    return _predator_prey_job(args) if args.file else _simulated_job(args)


def _simulated_job(args: Namespace) -> Job:
    """The main job: the four rates from simulated series with process noise."""
    n, seed = args.series or 100_000, args.seed or 0
    print(f"Fitting the four rates to {n:,} simulated series with process noise.", flush=True)
    model = dz.LotkaVolterra.paper(seed=seed, simulations=args.simulations)
    return Job(model, (model.simulate(TRUE_RATES, n, seed=seed),), truth=TRUE_RATES)


def _predator_prey_job(args: Namespace) -> Job:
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
    return _job_of(model, table, args)


def _epidemic_job(args: Namespace) -> Job:
    """The rates, the first cases and the overdispersion from a user's counts."""
    table, exposed = _read_series(args, ("cases",)), args.epidemic == "seir"
    counts = np.nan_to_num(table.x[..., 0])
    if (most := (counts.sum(1) if args.counts == "new" else counts).max()) > args.population:
        raise ValueError(
            f"{args.file} counts {most:,.0f} cases, but --population is {args.population:,}. If "
            "the counts are running totals, give their differences."
        )
    starts = ["infected_0", *["exposed_0"] * exposed] * (len(table.x) > 1 and not args.same_start)
    model = (dz.SEIR if exposed else dz.SIR)(
        table.times,
        population=args.population,
        tested=None,
        incidence=args.counts == "new",
        reporting="reporting" if args.infer_reporting else 1.0,
        vary=list(dict.fromkeys([*starts, *(args.vary or ())])),
        simulations=args.simulations,
        seed=args.seed or 0,
        **({"exposed": "exposed_0"} if exposed else {}),
    )
    return _job_of(model, table, args)


def _saved_model_job(args: Namespace) -> Job:
    """A pretrained or saved model, with a file of the kind that it reads."""
    if args.file.suffix.lower() in (".npy", ".npz"):
        refuse(args, READING, "for an array")
        arrays = _read_arrays(args.file)
        return Job(_starting_model(args.model), arrays)
    args.file.stat()  # a mistyped name is reported before TensorFlow is loaded
    model = _starting_model(args.model)
    if hasattr(model, "times"):
        return _series_job(model, args)
    if isinstance(model, dz.ImplicitRNN):
        refuse(args, [name for name in READING if name != "encoding"], "for lines of text")
        with naming(args.file):
            lines = read_text(args.file, args.encoding).split("\n")
        return Job(model, ([line for line in lines if line.strip()],))
    return _table_job(model, args)


def _starting_model(name: str) -> Any:
    return getattr(dz, NEW_MODELS[name])() if name in NEW_MODELS else dz.load(name)


def _table_job(model: Any, args: Namespace) -> Job:
    """A table, with labels or targets if the model predicts them."""
    refuse(args, ["day_first"], "for a table of numbers")
    if isinstance(model, dz.HierarchicalModel):
        raise ValueError(
            f"{args.model} is a hierarchy, whose population is code. Fit it in Python."
        )
    if isinstance(model, dz.SimulatorModel):
        return Job(model, (by_roles(model, read_table(args.file, **file_options(args))[0], args),))
    columns, label, kind = _columns(args), None, "auto"
    if isinstance(model, dz.BayesianGAN):
        label, kind = columns.pop("label", "label"), _label_kind(model)
    if columns:
        family = type(model).__name__
        raise ValueError(f"--column {next(iter(columns))}=... has no meaning for a {family}.")
    x, y = read_table(args.file, label, label_kind=kind, mixed=True, **file_options(args))
    print(f"Read {len(x):,} rows of {x.shape[1]} columns: {', '.join(x)[:200]}", flush=True)
    if y is None:
        return Job(model, (x,))
    # With the task "auto", a model that was fitted as a classifier stays one.
    classes = model.classes if model.built and model.task == "auto" else None
    strange = classes is not None and not np.isin(y, classes).all()
    if strange and not are_classes(y, np.nan_to_num(Schema.describe(x).numbers(x))):
        raise ValueError(
            f"{args.model} is a classifier, but the column {label} of {args.file} seems to hold "
            f"{len(np.unique(y)):,} different amounts. If they are classes, give them as words. If "
            'not, start from a saved BayesianGAN(task="regression").'
        )
    return Job(model, (x, y))


def _label_kind(model: Any) -> str:
    """A regressor's targets are numbers, and a classifier's labels are of the kind it knows."""
    if not model.built:
        return "numbers" if model.task == "regression" else "auto"
    if model.classes is None:
        return "numbers"
    return "text" if model.classes.dtype.kind == "U" else "auto"


def _series_job(model: Any, args: Namespace) -> Job:
    table = on_models_times(model, args)
    return _job_of(model, table, args)


def on_models_times(model: Any, args: Namespace) -> SeriesTable:
    """The file's series on the model's own times, with NaN where it has none."""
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
    return dataclasses.replace(table, times=design + shift, x=x)


def by_roles(model: Any, frame: Any, args: Namespace) -> Any:
    """The columns that a simulator model reads, in its order if it knows them by name."""
    roles, given = getattr(model, "columns", {}), _columns(args)
    if unknown := [role for role in given if role not in roles]:
        raise ValueError(f"--column {unknown[0]}=... has no meaning for a {type(model).__name__}.")
    wanted = [[given[role]] if role in given else known for role, known in roles.items()]
    found = [
        [name for name in frame if {heading(name), without_unit(name)} & set(map(heading, known))]
        for known in wanted
    ]
    if not roles or not (given or any(found)):
        return frame
    for role, names in zip(roles, found):
        if len(names) != 1:
            raise ValueError(
                f"{args.file} must have one column for the {role}, but it has "
                f"{str(list(frame))[:120]}. Pass --column {role}=HEADING."
            )
    if unused := [name for name in frame if [name] not in found]:
        print(f"Columns that are not used: {', '.join(unused)[:200]}.", flush=True)
    return frame[[name for (name,) in found]].set_axis(list(roles), axis=1)


def find_column(frame: Any, title: str, args: Namespace) -> str:
    """The column that `title` names, whatever its case and punctuation."""
    for name in frame:
        if heading(name) == heading(title):
            return name
    raise ValueError(f"{args.file} has no column {title!r}, only {str(list(frame))[:120]}.")


def _job_of(model: Any, table: SeriesTable, args: Namespace) -> Job:
    """With the file's times, the headings given by --column, and the names of a few series."""
    headings = _columns(args)
    labels = {
        "times": table.times,
        "time_label": headings.get("time", "time"),
        "names": [headings.get(name, name) for name in model.measured],
        "subjects": table.labels if 1 < len(table.labels) <= MOST_SUBJECTS else False,
    }
    return Job(model, (table.x,), {"mask": table.mask}, labels=labels, series=table.labels)


def _columns(args: Namespace) -> dict[str, str]:
    if malformed := [pair for pair in args.column or () if "=" not in pair]:
        raise ValueError(f"--column takes ROLE=HEADING, such as prey=rabbits, not {malformed[0]}.")
    return dict(pair.split("=", 1) for pair in args.column or ())


def file_options(args: Namespace) -> dict[str, Any]:
    return {name: getattr(args, name) for name in FILE_OPTIONS if getattr(args, name) is not None}


def _read_series(args: Namespace, variables: Sequence[str]) -> SeriesTable:
    table = read_series(args.file, variables, _columns(args), **file_options(args))
    origin = ", each counted from its own first row" if table.realigned else ""
    print(
        f"Read {len(table.x):,} series at {len(table.times)} times from {table.times[0]:g} to "
        f"{table.times[-1]:g}{origin}; {np.isnan(table.x).sum():,} values are missing.",
        flush=True,
    )
    if table.ignored:
        print(f"Columns that are not used: {', '.join(table.ignored)[:200]}.", flush=True)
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
