"""The `dim-zoo` command. TensorFlow is imported only once the arguments and files are in order."""

from __future__ import annotations

import argparse
import itertools
import os
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import dim_zoo as dz

TRUE_RATES = {"birth": 1.0, "predation": 0.004, "death": 0.8, "conversion": 0.002}
DEFAULT_FOLDER = "dim-zoo-output"


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. The exit status is 2 for bad input and 1 for a failed fit."""
    args = _parser().parse_args(argv)
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")  # the only way to silence its notice
    os.environ.setdefault("MPLBACKEND", "Agg")
    try:
        args.run(args)
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (ValueError, OSError, RuntimeError) as error:
        print(f"dim-zoo: {error}", file=sys.stderr)
        return 1 if isinstance(error, RuntimeError) else 2
    except KeyboardInterrupt:
        return 130
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="dim-zoo", description="Implicit models and likelihood-free variational inference."
    )
    parser.add_argument("--version", action="version", version=f"dim-zoo {dz.__version__}")
    commands = parser.add_subparsers(required=True, metavar="{list,fit,sample}")

    listing = commands.add_parser("list", help="list the pretrained models, or show one's card")
    listing.set_defaults(run=_list)
    listing.add_argument("name", nargs="?", help="the model whose card to show")

    fit = commands.add_parser(
        "fit",
        help="fit predator and prey rates, or a saved model, to data",
        description="Fit the Lotka-Volterra model to a CSV file with the columns time, prey, "
        "predator and optionally series. With no file, fit it to simulated series.",
    )
    fit.set_defaults(run=_fit)
    add = fit.add_argument
    add("file", nargs="?", type=Path, help="a CSV file; with --model also .npy, .npz or text")
    add("-o", "--output", type=Path, help=f"folder for the results (a new {DEFAULT_FOLDER})")
    add("--model", help="start from this pretrained model or .keras file")
    add("--series", type=_count, metavar="N", help="with no file, series to simulate (100000)")
    add("--process-noise", action="store_true", help="infer noise in the dynamics too")
    add("--vary", action="append", metavar="NAME", help="a rate that differs between series")
    add("--same-start", action="store_true", help="all series begin from the same populations")
    add("--column", action="append", metavar="ROLE=HEADING", help="such as prey=rabbits")
    add("--decimal", choices=".,", metavar="MARK", help="the file's decimal mark, . or ,")
    add("--encoding", default="utf-8-sig", help="the file's encoding (UTF-8)")
    add("--simulations", type=_count, metavar="N", help="a hard cap on simulated series")
    add("--epochs", type=_count, metavar="N", help="rounds or epochs (chosen from the data)")
    add("--draws", type=_count, default=2000, metavar="N", help="draws to save (2000)")
    add("--seed", type=int, help="fixes every result (0)")
    add("-q", "--quiet", action="store_true", help="show no progress")

    sample = commands.add_parser("sample", help="write posterior draws or samples as CSV")
    sample.set_defaults(run=_sample)
    add = sample.add_argument
    add("model", help="a pretrained model or a .keras file")
    add("-n", "--draws", type=_count, default=1000, metavar="N", help="how many (1000)")
    add("-o", "--output", type=Path, help="a .csv file (standard output)")
    add("--plot", type=Path, help="also draw them in this .png, .pdf or .svg file")
    add("--seed", type=int, default=0, help="fixes the draws (0)")
    return parser


def _count(text: str) -> int:
    if not text.replace("_", "").isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number of at least 1, got {text!r}")
    return int(text)


def _list(args: argparse.Namespace) -> None:
    if args.name:
        for key, value in dz.model_card(args.name).items():
            if isinstance(value, dict):
                print(f"{key}:", *(f"  {k}: {v}" for k, v in value.items()), sep="\n")
            elif key != "pins":
                print(f"{key}: {value}")
        return
    for card in map(dz.model_card, dz.list_pretrained()):
        print(f"{card['name']:<21} {card['bytes'] / 1e6:5.1f} MB  {card['description']}")


def _fit(args: argparse.Namespace) -> None:
    from dim_zoo import commands

    _refuse_unused(args)
    if args.output and any(p.is_file() for p in (args.output, *args.output.parents)):
        raise ValueError(f"--output must be a folder, but {args.output} is, or lies in, a file.")
    if args.model:
        job = commands.saved_model_job(args)
    else:
        job = commands.csv_job(args) if args.file else commands.simulated_job(args, TRUE_RATES)
    folder = args.output or _new_folder()
    folder.mkdir(parents=True, exist_ok=True)
    with warnings.catch_warnings(action="ignore", category=dz.MisfitWarning):  # it is summarised
        job.model.fit(*job.data, epochs=args.epochs, verbose=_verbosity(args), **job.options)
    saved = commands.report(job, folder, args.draws)
    print(f"Saved in {folder}: {', '.join(saved)}")


def _refuse_unused(args: argparse.Namespace) -> None:
    """An option that this kind of fit would ignore is an error."""
    modelling = ["process_noise", "vary", "same_start"]
    if args.model and not args.file:
        raise ValueError("--model needs a file of data to fit it to.")
    if args.model:
        unused, case = ["series", "seed", "simulations", *modelling], "with --model"
    elif args.file:
        unused, case = ["series"], "with a file"
    else:
        unused, case = ["column", "decimal", *modelling], "without a file"
    for name in unused:
        if getattr(args, name) is not None and getattr(args, name) is not False:
            raise ValueError(f"--{name.replace('_', '-')} has no meaning {case}. Leave it out.")


def _verbosity(args: argparse.Namespace) -> int:
    return 0 if args.quiet else 1 if sys.stdout.isatty() else 2


def _new_folder() -> Path:
    names = itertools.chain([DEFAULT_FOLDER], (f"{DEFAULT_FOLDER}-{i}" for i in itertools.count(2)))
    return next(path for path in map(Path, names) if not path.exists())


def _sample(args: argparse.Namespace) -> None:
    from dim_zoo import commands

    if args.output and args.output.suffix.lower() != ".csv":
        raise ValueError(f"--output must end in .csv, but it is {args.output}.")
    model: Any = dz.load(args.model)
    draws = commands.draw(model, args.draws, args.seed)
    if args.plot:
        commands.plot(model, draws, args.seed).savefig(args.plot, dpi=130)
    commands.write_csv(draws, args.output or sys.stdout)
