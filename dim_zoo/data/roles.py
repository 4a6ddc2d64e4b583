"""Which column of a table of series is which: the time, the series, and each variable."""

from __future__ import annotations

import itertools
import re
from collections.abc import Collection, Mapping, Sequence

import numpy as np
import pandas as pd

from dim_zoo.data.cells import heading, is_missing, is_number, without_unit
from dim_zoo.data.columns import Columns, titles
from dim_zoo.data.files import Row

LONG = ("variable", "value")
"""The roles in a table with a row to each measurement, such as `year,species,count`."""

_SYNONYMS = {
    "time": ("times", "t", "year", "years", "day", "days", "week", "month", "date", "season"),
    "series": ("series id", "replicate", "run", "site", "location", "place", "plot", "region"),
    "variable": ("species", "animal", "compartment"),
    "value": ("count", "counts", "n", "number", "abundance", "population", "pelts"),
    "prey": ("hare", "hares"),
    "predator": ("predators", "lynx"),
    "infected": ("positive", "positives"),
    "cases": ("new cases", "incidence", "infected", "ill", "in bed", "count", "counts"),
}


class Roles:
    """Finds roles by name: the one in `given`, or else the role's own or a usual synonym."""

    def __init__(
        self, variables: Sequence[str], given: Mapping[str, str], ignore: Collection[str]
    ) -> None:
        self.variables, self.given = list(variables), given
        self.ignored = set(map(heading, ignore))
        roles = ["time", *variables, "series", *LONG]
        if unknown := set(given) - set(roles):
            raise ValueError(f"Columns can be named for {roles}, but not for {sorted(unknown)}.")

    def match(self, names: Sequence[str], roles: Sequence[str]) -> dict[str, list[int]]:
        """For each of `roles`, the places in `names` that could stand for it."""
        exact = [heading(name) for name in names]
        without_units = list(map(without_unit, names))
        taken = self.ignored | set(map(heading, self.given.values()))
        found = {}
        for role in roles:
            own = role in self.given
            choices = [[heading(self.given[role] if own else role)]]
            choices += [] if own else [list(_SYNONYMS.get(role, ()))]
            for wanted, headings in itertools.product(choices, (exact, without_units)):
                places = [i for i, name in enumerate(headings) if name in wanted]
                if places := [i for i in places if own or exact[i] not in taken]:
                    found[role] = places
                    break
        return found

    def _layout(self, names: Sequence[str]) -> tuple[dict[str, list[int]], list[str]]:
        """The roles that a header has, and those it lacks, as a wide or else a long table."""
        layouts = []
        for measured in (self.variables, LONG):
            required = ["time", *measured, *(["series"] if "series" in self.given else [])]
            found = self.match(names, ["time", *measured, "series"])
            layouts.append((found, [role for role in required if role not in found]))
        wide, long = layouts
        return long if wide[1] and "variable" in long[0] and len(long[1]) <= len(wide[1]) else wide

    def header(self, top: list[Row]) -> Row:
        """The row that names the most roles."""
        layouts = [self._layout(titles(row.cells)) for row in top]
        best = min(range(len(top)), key=lambda i: (len(layouts[i][1]), -len(layouts[i][0])))
        (line, names), (found, absent) = top[best], layouts[best]
        if absent:
            raise ValueError(
                f"a header must name the columns {', '.join(['time', *self.variables])}, but line "
                f"{line} has {str(names)[:120]}, with none for {' or '.join(absent)}. Add or "
                f"rename the heading, or pass --column {absent[0]}=HEADING. If the cells are not "
                "split where they should be, pass --separator."
            )
        for role, places in found.items():
            if len(places) > 1:
                raise ValueError(
                    f"line {line} has several columns for {role}: {[names[i] for i in places]}. "
                    f"Rename one, or pass --column {role}=HEADING."
                )
        return top[best]

    def places(self, names: Sequence[str]) -> dict[str, int]:
        """The column of each role, under a header that `header` has accepted."""
        return {role: places[0] for role, places in self._layout(names)[0].items()}

    def variable_of_rows(self, cells: Sequence[str], lines: np.ndarray) -> np.ndarray:
        """For each row of a long table, the place of its variable, or −1 if it is ignored."""
        codes, names = pd.factorize(np.array(cells, object))
        found = self.match(names, self.variables)
        variables = np.full(len(names), -1)
        for k, role in enumerate(self.variables):
            variables[found.get(role, [])] = k
        for code, name in enumerate(names):
            if variables[code] < 0 and heading(name) not in self.ignored:
                line = lines[np.argmax(codes == code)]
                if not name:
                    raise ValueError(f"line {line} does not name its variable. Fill it in.")
                role = next((r for r in self.variables if r not in found), self.variables[0])
                raise ValueError(
                    f"line {line} is about {name!r}, which is none of {self.variables}. Mend it, "
                    f'or pass --column "{role}={name}" or --ignore "{name}".'
                )
        return variables[codes]


def refuse_hidden_series(
    columns: Columns, unused: Sequence[int], series: np.ndarray, times: np.ndarray
) -> None:
    """Refuse an unused column that sorts the rows of a series into groups, as a site would."""
    steps = pd.Series(times).groupby(series).diff()
    in_order = not ((steps > 0).any() and (steps < 0).any())
    for place in unused:
        codes, names = pd.factorize(np.array(columns.cells[place], object))
        blank = np.array([is_missing(name) for name in names])[codes]
        if blank.any():
            # A name may stand on only the first row of its series, but then time starts again.
            if blank[0] or in_order:
                continue
            codes = pd.Series(codes).mask(blank).ffill().to_numpy(int)
        sizes = np.unique(series * len(names) + codes, return_counts=True)[1]
        if all(is_number(name) or is_missing(name) for name in names):
            groups = sizes.min() > 1 and not any(re.search(r"[.,]\d*[1-9]", n) for n in names)
        else:
            groups = 2 * len(sizes) <= len(codes)
        if groups and len(sizes) > series.max() + 1:
            title = columns.titles[place]
            shown = ", ".join([name for name in names if not is_missing(name)][:3])
            raise ValueError(
                f"the column {title!r} ({shown[:60]}) could name separate series. Pass "
                f'--column "series={title}" if it does, or --ignore "{title}" if it does not.'
            )
