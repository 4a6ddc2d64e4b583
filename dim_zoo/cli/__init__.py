"""The `dim-zoo` command. TensorFlow is imported only once the arguments and files are in order."""

from __future__ import annotations

import os
import sys
import warnings
from argparse import Namespace
from collections.abc import Sequence

import dim_zoo as dz
from dim_zoo.cli import arguments, outputs

FAILED, BAD_INPUT, MISFIT, INTERRUPTED = 1, 2, 3, 130


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and give its exit status."""
    args = arguments.parser().parse_args(argv)
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")  # the only way to silence its notice
    os.environ.setdefault("MPLBACKEND", "Agg")
    try:
        commands = {"list": _list, "fit": _fit, "posteriors": _posteriors, "sample": _sample}
        return commands[args.command](args)
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (ValueError, OSError, RuntimeError) as error:
        print(f"dim-zoo: {error}", *getattr(error, "__notes__", ()), sep="\n", file=sys.stderr)
        return FAILED if isinstance(error, RuntimeError) else BAD_INPUT
    except KeyboardInterrupt:
        return INTERRUPTED


def _list(args: Namespace) -> int:
    if args.name:
        for key, value in dz.model_card(args.name).items():
            if isinstance(value, dict):
                print(f"{key}:", *(f"  {k}: {v}" for k, v in value.items()), sep="\n")
            elif key != "pins":
                print(f"{key}: {value}")
        return 0
    for card in map(dz.model_card, dz.list_pretrained()):
        print(f"{card['name']:<21} {card['bytes'] / 1e6:5.1f} MB  {card['description']}")
    return 0


def _fit(args: Namespace) -> int:
    arguments.refuse_unused(args)
    with outputs.results_folder(args.output, args.overwrite, args.file) as (folder, draft):
        from dim_zoo.cli import jobs, results

        job = jobs.from_arguments(args)
        verbose = 0 if args.quiet else 1 if sys.stdout.isatty() else 2
        with warnings.catch_warnings(action="ignore", category=dz.MisfitWarning):  # shown below
            job.model.fit(*job.data, epochs=args.epochs, verbose=verbose, **job.options)
        summary = results.save(job, draft, args.draws, args.forecast)
        saved = [name for name in outputs.RESULTS if (draft / name).exists()]
    print(f"{summary}Saved in {folder}: {', '.join(saved)}")
    if hasattr(job.model, "sample_posterior") and job.model.misfit.rejected:
        print(f"dim-zoo: {job.model.misfit.message}", file=sys.stderr)
        return MISFIT
    return 0


def _posteriors(args: Namespace) -> int:
    if args.output and args.output.resolve() == args.file.resolve():
        raise ValueError(f"The table would replace the data, {args.file}. Choose another --output.")
    with (
        outputs.new_file(args.output, "--output", [".csv"], args.overwrite) as table,
        outputs.new_file(args.plot, "--plot", outputs.PICTURES, args.overwrite) as picture,
    ):
        from dim_zoo.cli import results, studies

        draws = studies.posteriors(args)
        if picture:
            results.save_figure(dz.diagnostics.plot_forest(draws), picture)
        summary = dz.diagnostics.group_summary(draws)
        results.write_table(summary.reset_index(allow_duplicates=True), table or sys.stdout)
    return MISFIT if studies.report(draws.checks) else 0


def _sample(args: Namespace) -> int:
    with (
        outputs.new_file(args.output, "--output", [".csv"], args.overwrite) as table,
        outputs.new_file(args.plot, "--plot", outputs.PICTURES, args.overwrite) as picture,
    ):
        from dim_zoo.cli import results

        model = dz.load(args.model)
        draws = results.draw(model, args.draws, args.seed, **results.conditions(model, args))
        if picture:
            results.save_figure(results.plot(model, draws), picture)
        if table:
            results.write_csv(draws, table)
    if not table:
        results.write_csv(draws, sys.stdout)
    return 0
