"""The words and numbers in a table's cells, as people and spreadsheets write them.

Nothing is guessed: what could be read in two ways is refused, with its line and the cure.
"""

from __future__ import annotations

import itertools
import re
import unicodedata
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

_MISSING = {"", "na", "n/a", "n.a.", "#n/a", "nan", "null", "none", "-", "--", "–", "—", "?", "."}
_NUMBER = {
    decimal: re.compile(
        rf"[+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{group} '’]\d{{3}})+)"
        rf"(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][+-]?\d+)?"
    )
    for decimal, group in (".,", ",.")
}
_JOINERS = "\u200c\u200d"  # invisible, but part of the spelling of some words and emoji
_TOTAL = re.compile(r"(.* )?(sub|grand)?totals?( .*)?|sum|summe|gesamt|overall|average|mean")
_FOOTNOTE = re.compile(r"(?<=\d) ?([*†‡§⁰¹²³⁴⁵⁶⁷⁸⁹ᵃᵇᶜ]+|\[\w+\])$")


def tidy(cell: str) -> str:
    """Without padding, invisible characters, unusual spaces and a spreadsheet's text marks."""
    if not cell.isascii():
        cell = "".join(map(_plain, unicodedata.normalize("NFC", cell))).replace("−", "-")
        cell = cell.strip(_JOINERS)
    return cell.strip().removeprefix('="').strip("'\"")


def _plain(character: str) -> str:
    """NFKC is kept to spaces and wide forms, as it would turn a footnote mark into a digit."""
    kind = unicodedata.category(character)
    if kind == "Zs" or unicodedata.east_asian_width(character) == "F":
        return unicodedata.normalize("NFKC", character)
    return "" if kind == "Cf" and character not in _JOINERS else character


def heading(cell: str) -> str:
    """A heading without its case, punctuation and footnote marks."""
    return re.sub(r"[\W_⁰¹²³⁴⁵⁶⁷⁸⁹]+", " ", tidy(cell).casefold()).strip()


def without_unit(cell: str) -> str:
    """`heading`, also without what follows in brackets."""
    return heading(re.sub(r"[(\[].*", "", cell))


def is_number(cell: str) -> bool:
    """Whether either decimal mark makes a tidied cell a number."""
    return any(pattern.fullmatch(cell) for pattern in _NUMBER.values())


def is_missing(cell: str) -> bool:
    """Whether a tidied cell stands for no value."""
    return cell.casefold() in _MISSING


def is_total(cell: str) -> bool:
    """Whether this is a word that heads a row of totals or means."""
    return bool(_TOTAL.fullmatch(heading(cell[:100])))


def read_numbers(
    cells: Mapping[str, Sequence[str]], lines: np.ndarray, decimal: str | None, separator: str
) -> dict[str, np.ndarray]:
    """Read every cell by one convention, the only one that suits the whole file."""
    codes, distinct = pd.factorize(np.array([*itertools.chain(*cells.values())], object))
    columns = codes.reshape(len(cells), -1)

    def where(index: int) -> str:
        column, row = divmod(int(np.argmax(codes == index)), len(lines))
        return f"line {lines[row]} has {distinct[index][:80]!r} for {list(cells)[column]}"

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

    marks = decimal or (".," if _may_have_decimal_commas(distinct, columns, separator) else ".")
    readings = sorted(map(read, marks), key=lambda values: np.isinf(values)[codes].sum())
    best, other = readings[0], readings[-1]
    if np.isinf(best).any():
        index = int(np.isinf(best).argmax())
        if _FOOTNOTE.search(distinct[index][-20:]):
            raise ValueError(f"{where(index)}, which ends in a footnote mark. Delete the mark.")
        raise ValueError(
            f"{where(index)}, which is not a number as the rest are written. Give plain numbers, "
            "leave a missing value empty, and delete rows of totals or notes."
        )
    if not np.isinf(other).any() and (differs := np.abs(best - other) > 0).any():
        raise ValueError(
            f"{where(int(differs.argmax()))}, which could be {best[differs][0]:g} or "
            f"{other[differs][0]:g}. Say which mark is the decimal: --decimal . or --decimal ,"
        )
    return dict(zip(cells, best[columns]))


def _may_have_decimal_commas(distinct: np.ndarray, columns: np.ndarray, separator: str) -> bool:
    """Whether the file may come from a locale that writes 1.250 for 1250.

    Such locales seldom separate cells by commas. A file that does is doubted only if it has a
    comma in a number, or a column with both 1.250 and 830.
    """
    if separator != "," or any("," in cell for cell in distinct):
        return True
    dotted = np.array(["." in cell for cell in distinct])[columns]
    bare = np.array([cell.lstrip("+-").isdecimal() for cell in distinct])[columns]
    return bool((dotted.any(1) & bare.any(1)).any())
