"""Read time series from a CSV file, as people and spreadsheets save it."""

from __future__ import annotations

import dataclasses
import itertools
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from dim_zoo.data.cells import (
    Header,
    heading,
    is_date,
    naming,
    read_cells,
    read_days,
    read_numbers,
    read_text,
    top_rows,
)
from dim_zoo.data.checks import check_size

MAX_TIMES = 2_000

_SYNONYMS = {
    "time": ("times", "t", "year", "years", "day", "days", "week", "month", "date"),
    "series": ("series id", "replicate", "run", "site"),
    "prey": ("hare", "hares"),
    "predator": ("predators", "lynx"),
    "infected": ("positive", "positives"),
}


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
    with naming(path):
        text = read_text(Path(path), encoding)
        header, places = _find_header(text, roles, columns or {})
        lines, cells = read_cells(text, header, places)
        labels = cells.pop("series", ["1"] * len(lines))
        numbers = {"time": read_days(cells.pop("time"), lines)} if is_date(cells["time"][0]) else {}
        numbers |= read_numbers(cells, lines, decimal, header.delimiter)
        for name in variables:
            if np.isnan(numbers[name]).all():
                raise ValueError(f"every value of {name} is missing.")
        return _on_grid(labels, numbers["time"], [numbers[name] for name in variables], lines)


def _match(row: list[str], roles: list[str], columns: Mapping[str, str]) -> dict[str, list[int]]:
    """For each role, the cells of a row that could head it: by its name, or else a synonym."""
    exact = [heading(cell) for cell in row]
    without_units = [heading(re.sub(r"[(\[].*", "", cell)) for cell in row]
    found = {}
    for role in roles:
        choices = (
            [[heading(columns[role])]] if role in columns else [[role], _SYNONYMS.get(role, ())]
        )
        for names, headings in itertools.product(choices, (exact, without_units)):
            if places := [i for i, heading in enumerate(headings) if heading in names]:
                found[role] = places
                break
    return found


def _find_header(
    text: str, roles: list[str], columns: Mapping[str, str]
) -> tuple[Header, dict[str, int]]:
    """The header, and the column of each role."""
    required = [role for role in roles if role != "series" or role in columns]
    candidates = [
        (header, _match(header.cells, roles, columns))
        for delimiter in ",;\t| "
        for header in top_rows(text, delimiter)
    ]
    if not candidates:
        raise ValueError(f"the file is empty. It needs the columns {', '.join(required)}.")

    def merit(header: Header, found: dict[str, list[int]]) -> tuple[int, int]:
        # Prose can name the columns too, so only a line of headings alone is split at spaces.
        prose = header.delimiter == " " and len(header.cells) > len(roles) + 2
        return 0 if prose else sum(role in found for role in required), len(found)

    header, found = max(candidates, key=lambda candidate: merit(*candidate))
    line, row = header.line, header.cells
    if absent := [role for role in required if role not in found]:
        raise ValueError(
            f"a header must name the columns {', '.join(required)}, but line {line} has "
            f"{header.delimiter.join(row)[:120]!r}, with none for {' or '.join(absent)}. Add or "
            f"rename the heading, or pass --column {absent[0]}=HEADING."
        )
    for role, places in found.items():
        if len(places) > 1:
            raise ValueError(
                f"line {line} has several columns for {role}: {[row[i] for i in places]}. "
                f"Rename one, or pass --column {role}=HEADING."
            )
    return header, {role: places[0] for role, places in found.items()}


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
    return SeriesTable(grid, x[recorded], [labels[i] for i in first_rows[recorded]], realigned)


def _grid(times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct times, merging those that differ only by rounding, and each row's place."""
    distinct, places = np.unique(times, return_inverse=True)
    is_new = np.diff(distinct, prepend=-np.inf) > 1e-6 * np.ptp(distinct)
    return distinct[is_new], (np.cumsum(is_new) - 1)[places]
