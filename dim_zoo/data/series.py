"""Read time series from a CSV file, as people and spreadsheets save it."""

from __future__ import annotations

import csv
import dataclasses
import io
import itertools
import os
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from dim_zoo.data.checks import check_size

MAX_BYTES = 500_000_000
MAX_TIMES = 2_000

_HEADER_LINES = 200  # how far down the header may lie
_DELIMITERS = ",;\t| "
_SYNONYMS = {
    "time": ("times", "t", "year", "years", "day", "days", "week", "month", "date"),
    "series": ("series id", "replicate", "run", "site"),
    "prey": ("hare", "hares"),
    "predator": ("predators", "lynx"),
    "infected": ("positive", "positives"),
}
_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-", "–", "—", "?", "."}
_NUMBER = {
    decimal: re.compile(
        rf"[+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{group} '’]\d{{3}})+)"
        rf"(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][+-]?\d+)?"
    )
    for decimal, group in (".,", ",.")
}
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")


@dataclasses.dataclass(frozen=True)
class SeriesTable:
    """Series on one grid of times.

    Attributes:
        times: `[T]`, increasing. Dates become days since the first.
        x: `[N, T, K]`, NaN where nothing was recorded.
        labels: the name of each series, in the order of the file. Case does not tell series apart.
        realigned: whether each series' times are counted from its own first row.
    """

    times: np.ndarray
    x: np.ndarray
    labels: list[str]
    realigned: bool = False

    @property
    def mask(self) -> np.ndarray | None:
        """What `fit` takes as `mask`: None if nothing is missing."""
        observed = np.isfinite(self.x)
        return None if observed.all() else observed


def read_series(
    path: str | os.PathLike[str],
    variables: Sequence[str] = ("prey", "predator"),
    columns: Mapping[str, str] | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8-sig",
) -> SeriesTable:
    """Read a table with a row to each time and series, and a column to each of `variables`.

    Args:
        columns: the file's own heading for "time", "series" or a variable, where it differs.
        decimal: "." or ",". It is needed only where numbers such as 1,234 could be read both ways.
    """
    roles = ["time", *variables, "series"]
    if unknown := set(columns or ()) - set(roles):
        raise ValueError(f"Columns can be named for {roles}, but not for {sorted(unknown)}.")
    if decimal not in (None, *_NUMBER):
        raise ValueError(f"`decimal` must be '.' or ',', but it is {decimal!r}.")
    try:
        text = read_text(Path(path), encoding)
        delimiter, lines, cells = _read_cells(text, roles, columns or {})
        labels = cells.pop("series", ["1"] * len(lines))
        numbers = {"time": _days(cells.pop("time"), lines)} if _has_dates(cells["time"]) else {}
        numbers |= _read_numbers(cells, lines, decimal, delimiter)
        return _on_grid(labels, numbers["time"], [numbers[name] for name in variables], lines)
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


def _tidy(cell: str) -> str:
    """Without padding, invisible characters, unusual spaces and a spreadsheet's text marks."""
    if not cell.isascii():
        cell = unicodedata.normalize("NFKC", cell).replace("−", "-")
        cell = "".join(c for c in cell if unicodedata.category(c) != "Cf")
    return cell.strip().removeprefix('="').strip("'\"")


def _heading(cell: str) -> str:
    return re.sub(r"[\W_]+", " ", _tidy(cell).casefold()).strip()


def _rows(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    return ((reader.line_num, row) for row in reader)


def _match(row: list[str], roles: list[str], columns: Mapping[str, str]) -> dict[str, list[int]]:
    """For each role, the cells of a row that could head it: by its name, or else a synonym."""
    exact = [_heading(cell) for cell in row]
    without_units = [_heading(re.sub(r"[(\[].*", "", cell)) for cell in row]
    found = {}
    for role in roles:
        choices = (
            [[_heading(columns[role])]] if role in columns else [[role], _SYNONYMS.get(role, ())]
        )
        for names, headings in itertools.product(choices, (exact, without_units)):
            if places := [i for i, heading in enumerate(headings) if heading in names]:
                found[role] = places
                break
    return found


def _find_header(
    text: str, roles: list[str], columns: Mapping[str, str]
) -> tuple[str, int, list[str], dict[str, int]]:
    """The delimiter, the header's line and cells, and the column of each role."""
    required = [role for role in roles if role != "series" or role in columns]
    top = text.split("\n", _HEADER_LINES)[:_HEADER_LINES]
    candidates = [
        (delimiter, line, row, _match(row, roles, columns))
        for delimiter in _DELIMITERS
        for line, content in enumerate(top, 1)
        for _, row in _rows(content[:100_000].removeprefix("# "), delimiter)
        if row
    ]
    if not candidates:
        raise ValueError(f"the file is empty. It needs the columns {', '.join(required)}.")
    # Prose can name the columns too, so only a line of headings alone is split at spaces.
    delimiter, line, row, found = max(
        candidates,
        key=lambda c: (
            sum(role in c[3] for role in required) * (c[0] != " " or len(c[2]) <= len(roles) + 2),
            len(c[3]),
        ),
    )
    if absent := [role for role in required if role not in found]:
        raise ValueError(
            f"a header must name the columns {', '.join(required)}, but line {line} has "
            f"{delimiter.join(row)[:120]!r}, with none for {' or '.join(absent)}. Add or rename "
            f"the heading, or pass --column {absent[0]}=HEADING."
        )
    for role, places in found.items():
        if len(places) > 1:
            raise ValueError(
                f"line {line} has several columns for {role}: {[row[i] for i in places]}. "
                f"Rename one, or pass --column {role}=HEADING."
            )
    return delimiter, line, row, {role: places[0] for role, places in found.items()}


def _read_cells(
    text: str, roles: list[str], columns: Mapping[str, str]
) -> tuple[str, np.ndarray, dict[str, list[str]]]:
    """The delimiter, the line of each row of data, and each role's cells."""
    delimiter, header_line, header, places = _find_header(text, roles, columns)
    body = text.split("\n", header_line)[header_line:]
    width, needed = len(header), max(places.values()) + 1
    while not header[width - 1].strip():
        width -= 1
    lines, cells = [], {role: list[str]() for role in places}
    for offset, row in _rows("".join(body), delimiter):
        joined = "".join(row).strip()
        if not joined or row[0].startswith(("# ", "```")) or row == header:
            continue
        if len(row) < needed or "".join(row[width:]).strip():
            raise ValueError(
                f"line {header_line + offset} has {len(row)} cells, but the header has {width}: "
                f"{delimiter.join(row)[:80]!r}. Mend or delete that line."
            )
        lines.append(header_line + offset)
        for role, place in places.items():
            cells[role].append(_tidy(row[place]))
    if not lines:
        raise ValueError(f"there are no rows of data below the header on line {header_line}.")
    return delimiter, np.array(lines), cells


def _has_dates(cells: list[str]) -> bool:
    return bool(_ISO_DATE.match(cells[0]))


def _days(cells: list[str], lines: np.ndarray) -> np.ndarray:
    dates = pd.to_datetime(pd.Series(cells), format="ISO8601", errors="coerce", utc=True)
    if dates.isna().any():
        i = dates.isna().argmax()
        raise ValueError(f"line {lines[i]} has the time {cells[i]!r}, which is not YYYY-MM-DD.")
    return ((dates - dates.min()) / pd.Timedelta(days=1)).to_numpy()


def _read_numbers(
    cells: Mapping[str, list[str]], lines: np.ndarray, decimal: str | None, delimiter: str
) -> dict[str, np.ndarray]:
    """Read every cell by one convention, the only one that suits the whole file."""
    codes, distinct = pd.factorize(np.array([*itertools.chain(*cells.values())], object))

    def where(index: int) -> str:
        column, row = divmod(int(np.argmax(codes == index)), len(lines))
        return f"line {lines[row]} has {distinct[index]!r} for {list(cells)[column]}"

    def read(mark: str) -> np.ndarray:
        """NaN for a missing value, and infinity for what is not a number."""
        plain = str.maketrans({**dict.fromkeys(",. '’"), mark: "."})
        is_number = _NUMBER[mark].fullmatch
        return np.array(
            [
                float(cell.translate(plain))
                if is_number(cell)
                else (np.nan if cell.casefold() in _MISSING else np.inf)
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
            "Give plain numbers (or times as YYYY-MM-DD), leave a missing value empty, and delete "
            "rows of totals or notes."
        )
    if not np.isinf(other).any() and (differs := np.abs(best - other) > 0).any():
        raise ValueError(
            f"{where(differs.argmax())}, which could be {best[differs][0]:g} or "
            f"{other[differs][0]:g}. Say which mark is the decimal: --decimal . or --decimal ,"
        )
    return dict(zip(cells, best[codes].reshape(len(cells), -1)))


def _on_grid(
    labels: list[str], times: np.ndarray, values: list[np.ndarray], lines: np.ndarray
) -> SeriesTable:
    series, names = pd.factorize(np.array([label.casefold() for label in labels], object))
    first_rows = np.unique(series, return_index=True)[1]
    for role, empty in (("time", np.isnan(times)), ("series", (names == "")[series])):
        if empty.any():
            raise ValueError(f"line {lines[empty.argmax()]} has no {role}. Fill it in.")

    if len(lone := first_rows[np.bincount(series) == 1]):
        raise ValueError(
            f"line {lines[lone[0]]} is the only row of the series {labels[lone[0]]!r}. "
            "Mend its name if that is misspelt; otherwise delete the line."
        )

    grid, slots = _grid(times)
    own_grid, own_slots = _grid(
        times - pd.Series(times).groupby(series).transform("min").to_numpy()
    )
    if realigned := len(own_grid) < len(grid):
        grid, slots = own_grid, own_slots
    repeated = pd.Series(series * len(grid) + slots).duplicated().to_numpy()
    if repeated.any():
        i = repeated.argmax()
        first = np.argmax((series == series[i]) & (slots == slots[i]))
        raise ValueError(
            f"lines {lines[first]} and {lines[i]} both have the time {times[i]:g} in one series. "
            "Delete one, or tell series apart by a column named series (--column series=HEADING)."
        )
    if len(grid) > MAX_TIMES:
        raise ValueError(
            f"there are {len(grid):,} distinct times, and the limit is {MAX_TIMES:,}. "
            "Round the times to a grid that the series share, or thin them."
        )
    check_size(len(names) * len(grid) * len(values), "The series on their shared times")
    x = np.full((len(names), len(grid), len(values)), np.nan)
    x[series, slots] = np.stack(values, 1)
    recorded = np.isfinite(x).any((1, 2))
    if not recorded.any():
        raise ValueError("every value is missing.")
    return SeriesTable(grid, x[recorded], [labels[i] for i in first_rows[recorded]], realigned)


def _grid(times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct times, merging those that differ only by rounding, and each row's place."""
    distinct, places = np.unique(times, return_inverse=True)
    is_new = np.diff(distinct, prepend=-np.inf) > 1e-6 * np.ptp(distinct)
    return distinct[is_new], (np.cumsum(is_new) - 1)[places]
