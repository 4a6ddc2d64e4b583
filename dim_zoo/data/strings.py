"""Strings as rows of codes: 1 and up for symbols, 0 for the end, and −1 after it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from dim_zoo.data.checks import check_size

MAX_LENGTH = 10_000
MAX_SYMBOLS = 4096


def as_strings(data: Any, name: str = "x") -> list[str]:
    """A list, array, column or tensor of strings as a list with at least one."""
    if isinstance(data, str | bytes | Mapping) or not isinstance(data, Iterable):
        raise ValueError(
            f"`{name}` must be a list of strings, but it is one {type(data).__name__}. "
            "Put a single string in a list, or split a text into lines."
        )
    if hasattr(data, "shape"):
        data = np.asarray(data)
        data = (data[:, 0] if data.shape[1:] == (1,) else np.atleast_1d(data)).tolist()
    strings = [item.decode() if isinstance(item, bytes) else item for item in data]
    if not strings:
        raise ValueError(f"`{name}` is empty. Pass at least one string.")
    for row, item in enumerate(strings):
        if not isinstance(item, str):
            raise ValueError(
                f"`{name}` must hold only strings, but row {row} is {item!r:.60}. "
                "Drop that row, or write it as a string with one character for each symbol."
            )
        if len(item) > MAX_LENGTH:
            raise ValueError(
                f"A string may have at most {MAX_LENGTH:,} symbols, but row {row} of `{name}` has "
                f"{len(item):,}. Cut it into shorter ones."
            )
    check_size(len(strings) * (1 + max(map(len, strings))), f"`{name}`, padded to one length,")
    return strings


def find_alphabet(strings: list[str]) -> str:
    """The distinct characters, in order."""
    alphabet = "".join(sorted(set("".join(strings))))
    if not 1 <= len(alphabet) <= MAX_SYMBOLS:
        raise ValueError(
            f"The strings must use from 1 to {MAX_SYMBOLS:,} distinct symbols, but they use "
            f"{len(alphabet):,}. {'Merge the rare ones.' if alphabet else 'They are all empty.'}"
        )
    return alphabet


def encode(strings: list[str], alphabet: str, name: str = "x") -> np.ndarray:
    """`[N, longest + 1]` codes."""
    text = "".join(strings)
    if unseen := set(text) - set(alphabet):
        raise ValueError(
            f"`{name}` has the symbol {min(unseen)!r}, which is not in the model's alphabet "
            f"{alphabet[:100]!r}. Leave it out, or fit on strings that use it."
        )
    lengths = np.array([len(string) for string in strings])[:, None]
    places = np.arange(lengths.max() + 1)
    codes = np.full((len(strings), len(places)), -1, np.int16)
    codes[places == lengths] = 0
    codes[places < lengths] = 1 + np.searchsorted(_points(alphabet), _points(text))
    return codes


def decode(codes: np.ndarray, alphabet: str) -> list[str]:
    """The string in each row, up to its first end."""
    lengths = np.cumprod(codes > 0, 1).sum(1)
    rows = zip(codes.tolist(), lengths, strict=True)
    return ["".join(alphabet[code - 1] for code in row[:length]) for row, length in rows]


def _points(text: str) -> np.ndarray:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<u4")
