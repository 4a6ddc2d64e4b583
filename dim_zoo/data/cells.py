"""The cells of a CSV file, and the numbers and dates in them, as people and spreadsheets save them.

Nothing is guessed: what could be read in two ways is refused, with its line and the cure.
"""

from __future__ import annotations

import contextlib
import csv
import dataclasses
import io
import itertools
import os
import re
import unicodedata
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import pandas as pd

MAX_BYTES = 500_000_000

_HEADER_LINES = 200  # how far down the header may lie
_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-", "–", "—", "?", "."}
_NUMBER = {
    decimal: re.compile(
        rf"[+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{group} '’]\d{{3}})+)"
        rf"(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][+-]?\d+)?"
    )
    for decimal, group in (".,", ",.")
}
_DATE = re.compile(
    r"\d{1,4}([-/.])\d\d?\1\d.*|(19|20)\d\d(-\d\d|(0[1-9]|1[0-2])[0-3]\d)|.*[A-Za-z]{3}.* ?\d{4}"
)
_DATE_FORMATS = ("%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %b %Y", "%b %d %Y", "%b %Y")


@dataclasses.dataclass(frozen=True)
class Header:
    """A row that may head the data: how it was split, its line from 1, and its cells."""

    delimiter: str
    line: int
    cells: list[str]


@contextlib.contextmanager
def naming(path: str | os.PathLike[str]) -> Iterator[None]:
    """Put the file's name before any complaint about its content."""
    try:
        yield
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{path}: {error}") from None


def read_text(path: Path, encoding: str) -> str:
    """The text of a file, with plain line ends."""
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"a file may have {MAX_BYTES:,} bytes at most. Pass arrays to `fit`.")
    try:
        return path.read_text(encoding)
    except (UnicodeError, LookupError) as error:
        raise ValueError(
            f"this is not {encoding.removesuffix('-sig')} text ({error}). Save it as CSV in UTF-8, "
            "or name its encoding, such as --encoding cp1252 or --encoding utf-16."
        ) from None


def tidy(cell: str) -> str:
    """Without padding, invisible characters, unusual spaces and a spreadsheet's text marks."""
    if not cell.isascii():
        cell = unicodedata.normalize("NFKC", cell).replace("−", "-")
        cell = "".join(c for c in cell if unicodedata.category(c) != "Cf")
    return cell.strip().removeprefix('="').strip("'\"")


def heading(cell: str) -> str:
    """A heading without its case and punctuation."""
    return re.sub(r"[\W_]+", " ", tidy(cell).casefold()).strip()


def _rows(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    return ((reader.line_num, row) for row in reader)


def top_rows(text: str, delimiter: str) -> list[Header]:
    """Each line near the top that is not blank, split at `delimiter`."""
    return [
        Header(delimiter, line, row)
        for line, content in enumerate(text.split("\n", _HEADER_LINES)[:_HEADER_LINES], 1)
        for _, row in _rows(content[:100_000].removeprefix("# "), delimiter)
        if "".join(row).strip()
    ]


def read_cells(
    text: str, header: Header, places: Mapping[str, int]
) -> tuple[np.ndarray, dict[str, list[str]]]:
    """The line of each row of data below `header`, and the cells of the columns in `places`."""
    body = text.split("\n", header.line)[header.line :]
    width, needed = len(header.cells), max(places.values()) + 1
    while not header.cells[width - 1].strip():
        width -= 1
    lines, cells = list[int](), {name: list[str]() for name in places}
    for offset, row in _rows("".join(body), header.delimiter):
        joined = "".join(row).strip()
        if not joined or row[0].startswith(("# ", "```")) or row == header.cells:
            continue
        if offset == 1 and not re.search(r"\d", re.sub(r"[(\[].*?[)\]]", "", joined)):
            continue  # units, or a rule under the headings
        if len(row) < needed or "".join(row[width:]).strip():
            raise ValueError(
                f"line {header.line + offset} has {len(row)} cells, but the header has {width}: "
                f"{header.delimiter.join(row)[:80]!r}. Mend or delete that line."
            )
        lines.append(header.line + offset)
        for name, place in places.items():
            cells[name].append(tidy(row[place]))
    if not lines:
        raise ValueError(f"there are no rows of data below the header on line {header.line}.")
    return np.array(lines), cells


def is_number(cell: str) -> bool:
    """Whether either decimal mark makes this a number."""
    return any(pattern.fullmatch(tidy(cell)) for pattern in _NUMBER.values())


def is_missing(cell: str) -> bool:
    """Whether a tidied cell stands for no value."""
    return cell.casefold() in _MISSING


def is_date(cell: str) -> bool:
    """Whether this is written like a date."""
    return bool(_DATE.fullmatch(cell))


def read_days(cells: list[str], lines: np.ndarray) -> np.ndarray:
    """Days since the earliest date, in the only order of day, month and year that suits them."""
    codes, distinct = pd.factorize(pd.Series(cells))
    words = distinct.str.replace(r"[-/., ]+", " ", regex=True)
    words = words.str.replace(r"([A-Za-z]{3})[A-Za-z]*", r"\1", regex=True)
    readings = [
        pd.to_datetime(text, format=form, errors="coerce", utc=True)
        for text, form in [(distinct, "ISO8601"), *((words, form) for form in _DATE_FORMATS)]
    ]
    best, *others = sorted(readings, key=lambda dates: dates.isna().sum())

    def refuse(wrong: np.ndarray, reason: str) -> None:
        if wrong.any():
            i = wrong[codes].argmax()
            raise ValueError(
                f"line {lines[i]} has the time {cells[i]!r}, which {reason}. "
                "Write dates as YYYY-MM-DD, and delete rows of totals or notes."
            )

    refuse(best.isna(), "is not a date as the rest are written")
    for other in others:
        refuse(other.notna().all() & (other != best), "could have the day or the month first")
    return ((best - best.min()) / pd.Timedelta(days=1)).to_numpy()[codes]


def read_numbers(
    cells: Mapping[str, list[str]], lines: np.ndarray, decimal: str | None, delimiter: str
) -> dict[str, np.ndarray]:
    """Read every cell by one convention, the only one that suits the whole file."""
    if decimal not in (None, *_NUMBER):
        raise ValueError(f"`decimal` must be '.' or ',', but it is {decimal!r}.")
    codes, distinct = pd.factorize(np.array([*itertools.chain(*cells.values())], object))

    def where(index: int) -> str:
        column, row = divmod(int(np.argmax(codes == index)), len(lines))
        return f"line {lines[row]} has {distinct[index]!r} for {list(cells)[column]}"

    def read(mark: str) -> np.ndarray:
        """NaN for a missing value, and infinity for what is not a number."""
        plain = str.maketrans({**dict.fromkeys(",. '’"), mark: "."})
        matches = _NUMBER[mark].fullmatch
        return np.array(
            [
                float(cell.translate(plain))
                if matches(cell)
                else (np.nan if is_missing(cell) else np.inf)
                for cell in distinct
            ]
        )

    # Semicolons come from locales that write 1.234 for a thousand; other files need a comma.
    in_doubt = delimiter == ";" or any("," in cell for cell in distinct)
    readings = [read(mark) for mark in decimal or (".," if in_doubt else ".")]
    readings.sort(key=lambda values: np.isinf(values).sum())
    best, other = readings[0], readings[-1]
    if np.isinf(best).any():
        raise ValueError(
            f"{where(np.isinf(best).argmax())}, which is not a number as the rest are written. "
            "Give plain numbers, leave a missing value empty, and delete "
            "rows of totals or notes."
        )
    if not np.isinf(other).any() and (differs := np.abs(best - other) > 0).any():
        raise ValueError(
            f"{where(differs.argmax())}, which could be {best[differs][0]:g} or "
            f"{other[differs][0]:g}. Say which mark is the decimal: --decimal . or --decimal ,"
        )
    return dict(zip(cells, best[codes].reshape(len(cells), -1)))
