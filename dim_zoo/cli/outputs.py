"""Where the command writes. Every path is checked before the work, and filled only after it.

Files are drafted in a temporary folder beside their places and then moved there, so a command that
fails leaves what was there before.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

DEFAULT_FOLDER = "dim-zoo-output"
RESULTS = MODEL, SUMMARY, DRAWS, POSTERIOR, TRAJECTORIES, SAMPLES, FORECAST = (
    *("model.keras", "summary.txt", "draws.csv"),
    *("posterior.png", "trajectories.png", "samples.png", "forecast.csv"),
)
PICTURES = (".png", ".pdf", ".svg", ".jpg", ".jpeg")


@contextlib.contextmanager
def results_folder(
    folder: Path | None, overwrite: bool, data: Path | None
) -> Iterator[tuple[Path, Path]]:
    """The folder for a fit's results, and the one to draft them in. `data` is never replaced.

    Earlier results go all together, so that none stays beside a new model. If anything fails once
    the model is drafted, the draft is kept.
    """
    folder = folder or _unused_folder()
    if any(path.is_file() for path in (folder, *folder.parents)):
        raise ValueError(f"--output must be a folder, but {folder} is, or lies in, a file.")
    if data and data.resolve() in [(folder / name).resolve() for name in RESULTS]:
        raise ValueError(f"The results would replace the data, {data}. Choose another --output.")
    _refuse_existing([folder / name for name in RESULTS], overwrite)
    made = [path for path in (folder, *folder.parents) if not path.exists()]
    draft = None
    try:
        draft = _draft_folder(folder, make=True)
        yield folder, draft
        _refuse_existing([folder / name for name in RESULTS], overwrite)
        for name in reversed(RESULTS[1:]):
            (folder / name).unlink(missing_ok=True)
        for name in RESULTS:
            if (draft / name).exists():
                (draft / name).replace(folder / name)
    except BaseException as error:
        if draft and (draft / MODEL).exists():
            error.add_note(f"The fitted model is kept in {draft}.")
            draft = None
        raise
    finally:
        if draft:
            shutil.rmtree(draft, ignore_errors=True)
        for path in made:
            with contextlib.suppress(OSError):
                path.rmdir()  # only while it is empty


@contextlib.contextmanager
def new_file(
    path: Path | None, option: str, suffixes: Sequence[str], overwrite: bool
) -> Iterator[Path | None]:
    """Where to draft the file that `option` names, or None if it names none."""
    if path is None:
        yield None
        return
    if path.suffix.lower() not in suffixes:
        raise ValueError(f"{option} must end in {' or '.join(suffixes)}, but it is {path}.")
    _refuse_existing([path], overwrite)
    draft = _draft_folder(path.parent, make=False) / path.name
    try:
        yield draft
        _refuse_existing([path], overwrite)
        draft.replace(path)
    finally:
        shutil.rmtree(draft.parent, ignore_errors=True)


def _unused_folder() -> Path:
    names = itertools.chain([DEFAULT_FOLDER], (f"{DEFAULT_FOLDER}-{i}" for i in itertools.count(2)))
    return next(Path(name) for name in names if not os.path.lexists(name))


def _refuse_existing(paths: list[Path], overwrite: bool) -> None:
    existing = [path for path in paths if os.path.lexists(path)]
    if existing and not overwrite:
        raise ValueError(
            f"This would replace {', '.join(map(str, existing))}. Write somewhere else, or pass "
            "--overwrite."
        )
    for path in existing:
        if path.is_dir() or (path.exists() and not os.access(path, os.W_OK)):
            raise ValueError(f"{path} is a folder or is read-only. Write somewhere else.")


def _draft_folder(parent: Path, make: bool) -> Path:
    try:
        if make:
            parent.mkdir(parents=True, exist_ok=True)
        return Path(tempfile.mkdtemp(prefix="unfinished-", dir=parent))
    except OSError as error:
        raise ValueError(
            f"Nothing can be written in {parent} ({error.strerror}). Write somewhere else."
        ) from None
