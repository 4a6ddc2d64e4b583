"""The command's arguments, and the combinations of them that have no meaning."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import dim_zoo as dz
from dim_zoo.cli.outputs import DEFAULT_FOLDER

FILE_OPTIONS = ("decimal", "day_first", "encoding", "separator", "sheet", "ignore")
READING = ("column", *FILE_OPTIONS)
_EPIDEMIC = ("population", "counts", "infer_reporting")
_MODELLING = ("process_noise", "vary", "same_start", "epidemic", *_EPIDEMIC)


def parser() -> argparse.ArgumentParser:
    """The arguments of all the commands."""
    top = argparse.ArgumentParser(
        prog="dim-zoo",
        description="Implicit models and likelihood-free variational inference.",
        epilog="The exit status is 1 for a failed fit, 2 for bad input, and 3 if the model does "
        "not fit the data.",
    )
    top.add_argument("--version", action="version", version=f"dim-zoo {dz.__version__}")
    commands = top.add_subparsers(
        dest="command", required=True, metavar="{list,fit,posteriors,sample}"
    )

    listing = commands.add_parser("list", help="list the pretrained models, or show one's card")
    listing.add_argument("name", nargs="?", help="the model whose card to show")

    fit = commands.add_parser(
        "fit",
        help="fit predator and prey rates, an epidemic or a saved model to data",
        description="Fit the Lotka-Volterra model to a CSV or Excel file with the columns time, "
        "prey, predator and optionally series; or an epidemic, to the columns time and cases. "
        "With no file, fit the first to simulated series.",
    )
    add = fit.add_argument
    add("file", nargs="?", type=Path, help="CSV or .xlsx; with --model also .npy, .npz or text")
    add("-o", "--output", type=Path, help=f"folder for the results (a new {DEFAULT_FOLDER})")
    add("--overwrite", action="store_true", help="replace the results already in that folder")
    add("--model", help="a pretrained model, a .keras file, or a new vae, gan, classifier or rnn")
    add("--series", type=_count, metavar="N", help="with no file, series to simulate (100000)")
    add("--epidemic", choices=["sir", "seir"], help="fit this model to counts of cases")
    add("--population", type=_count, metavar="N", help="the people that an epidemic can reach")
    add("--counts", choices=["new", "current"], help="cases since the time before, or those ill")
    add("--infer-reporting", action="store_true", help="only some share of cases is counted")
    add("--forecast", type=_count, metavar="STEPS", help="also forecast so many steps of a series")
    add("--process-noise", action="store_true", help="infer noise in the dynamics too")
    add("--vary", action="append", metavar="NAME", help="a rate that differs between series")
    add("--same-start", action="store_true", help="all series begin from the same populations")
    add("--simulations", type=_count, metavar="N", help="a hard cap on simulated series")
    add("--epochs", type=_count, metavar="N", help="rounds or epochs (chosen from the data)")
    add("--draws", type=_count, default=2000, metavar="N", help="draws to save (2000)")
    add("--seed", type=int, help="fixes every result (0)")
    add("-q", "--quiet", action="store_true", help="show no progress")
    _add_reading(fit)

    study = commands.add_parser(
        "posteriors",
        help="write a table of posteriors, for each data set of a file",
        description="Give each group of a CSV or Excel file its posterior from a pretrained "
        "simulator, with no simulation.",
    )
    add = study.add_argument
    add("model", help="a pretrained simulator, by name or as a .keras file")
    add("file", type=Path, help="CSV or .xlsx, with a row for each observation")
    add("--group", metavar="HEADING", help="the column of groups (group, participant, subject, id)")
    add("--context", action="append", metavar="HEADING", help="a column of covariates")
    _add_outputs(study, 2000, "draws for each data set")
    _add_reading(study)

    sample = commands.add_parser("sample", help="write posterior draws or samples as CSV")
    add = sample.add_argument
    add("model", help="a pretrained model or a .keras file")
    add("--given", action="append", metavar="HEADING=VALUE", help="fix a column of a table")
    add("--label", help="the class of the images")
    _add_outputs(sample, 1000, "how many")
    return top


def _add_outputs(command: argparse.ArgumentParser, draws: int, what: str) -> None:
    add = command.add_argument
    add("-n", "--draws", type=_count, default=draws, metavar="N", help=f"{what} ({draws})")
    add("-o", "--output", type=Path, help="a .csv file (standard output)")
    add("--plot", type=Path, help="also draw them in this .png, .pdf or .svg file")
    add("--overwrite", action="store_true", help="replace those files if they exist")
    add("--seed", type=int, default=0, help="fixes the draws (0)")


def _add_reading(command: argparse.ArgumentParser) -> None:
    add = command.add_argument_group(
        "reading the file (needed only if a message asks)"
    ).add_argument
    add("--column", action="append", metavar="ROLE=HEADING", help="such as prey=rabbits")
    add("--ignore", action="append", metavar="HEADING", help="a column to leave out")
    add("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark, . or ,")
    order: dict[str, Any] = {"action": "store_const", "dest": "day_first"}
    add("--day-first", const=True, help="01/02/2020 is in February", **order)
    add("--month-first", const=False, help="01/02/2020 is in January", **order)
    add("--separator", type=_separator, metavar="MARK", help=", ; | tab or space")
    add("--encoding", metavar="NAME", help="if it is neither Unicode nor cp1252")
    add("--sheet", metavar="NAME", help="the workbook's sheet")


def _count(text: str) -> int:
    if not text.replace("_", "").isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number of at least 1, got {text!r}")
    return int(text)


def _separator(text: str) -> str:
    return {"tab": "\t", "\\t": "\t", "space": " "}.get(text, text)


def refuse_unused(args: argparse.Namespace) -> None:
    """An option that this kind of fit would ignore is an error."""
    if args.model and not args.file:
        raise ValueError("--model needs a file of data to fit it to.")
    if args.model:
        refuse(args, ["series", "seed", "simulations", *_MODELLING], "with --model")
    elif args.file and args.epidemic:
        refuse(args, ["series", "process_noise"], "with --epidemic")
        if not (args.population and args.counts):
            raise ValueError(
                "--epidemic needs --population N, and --counts new (cases since the time before) "
                "or --counts current (those who are ill at each time)."
            )
    elif args.file:
        refuse(args, ["series"], "with a file")
        refuse(args, _EPIDEMIC, "without --epidemic")
    else:
        refuse(args, [*READING, *_MODELLING], "without a file")
    if args.overwrite and not args.output:
        raise ValueError("--overwrite needs --output. Without it, results go to a new folder.")


def refuse(args: argparse.Namespace, names: Sequence[str], case: str) -> None:
    """Raise if any of these options was given."""
    for name in names:
        value = getattr(args, name)
        if value is not None and (value is not False or name == "day_first"):
            option = "month-first" if value is False else name.replace("_", "-")
            raise ValueError(f"--{option} has no meaning {case}. Leave it out.")
