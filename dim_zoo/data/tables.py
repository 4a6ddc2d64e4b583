"""Read a table of numbers, perhaps with labels, from a CSV file."""

from __future__ import annotations

import os
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd

from dim_zoo.data.cells import (
    Header,
    heading,
    is_missing,
    is_number,
    naming,
    read_cells,
    read_numbers,
    read_text,
    tidy,
    top_rows,
)


def read_table(
    path: str | os.PathLike[str],
    label: str | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8-sig",
) -> tuple[pd.DataFrame, np.ndarray | None]:
    """Every column that has a heading, as numbers, and apart from them the column `label`."""
    with naming(path):
        text = read_text(Path(path), encoding)
        header = _find_header(text)
        names = [tidy(cell) for cell in header.cells]
        places = {name: i for i, name in enumerate(names) if name}
        if len(places) < sum(map(bool, names)):
            raise ValueError(f"line {header.line} has a heading twice. Rename one.")
        lines, cells = read_cells(text, header, places)
        for name, column in cells.items():
            for line, cell in zip(lines, column):
                if is_missing(cell) and cell.casefold() != "none":  # which may well be a label
                    raise ValueError(f"line {line} has no {name}. Fill it in, or delete the line.")
        labels = None
        if label is not None:
            matches = [name for name in cells if heading(name) == heading(label)]
            if len(matches) != 1 or len(cells) < 2:
                raise ValueError(
                    f"there must be features and one column named {label}, but line {header.line} "
                    f"has {str(names)[:120]}. Pass --column label=HEADING."
                )
            labels = np.array(cells.pop(matches[0]))
            labels = labels.astype(int) if np.char.isdecimal(labels).all() else labels
        return pd.DataFrame(read_numbers(cells, lines, decimal, header.delimiter)), labels


def _find_header(text: str) -> Header:
    """The first row as wide as most are. A comma comes last, as it may be the decimal mark."""
    for delimiter in ";\t|,":
        rows = top_rows(text, delimiter)
        if not rows:
            raise ValueError("the file is empty.")
        width = Counter(len(row.cells) for row in rows).most_common(1)[0][0]
        if width > 1:
            break
    wide = [row for row in rows if len(row.cells) >= width]
    header = next((row for row in wide if 2 * sum(map(bool, row.cells)) > width), wide[0])
    if any(map(is_number, header.cells)):
        raise ValueError(
            f"a header must name the columns, but line {header.line} has numbers: "
            f"{delimiter.join(header.cells)[:80]!r}. Put a row of names above the data."
        )
    return header
