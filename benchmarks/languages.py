"""Formal languages: a sampler and a test of membership for each, and scores for samples."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Language:
    draw: Callable[[np.random.Generator], str]
    holds: Callable[[str], bool]

    def sample(self, n: int, seed: int) -> list[str]:
        rng = np.random.default_rng(seed)
        return [self.draw(rng) for _ in range(n)]

    def score(self, samples: list[str], data: list[str]) -> dict[str, float]:
        """The valid share, the total variation of lengths from the data's, and the distinct
        valid strings as a share of those in as many fresh draws of the source."""
        ours, theirs = Counter(map(len, samples)), Counter(map(len, data))
        gaps = [abs(ours[k] / len(samples) - theirs[k] / len(data)) for k in ours | theirs]
        valid = list(filter(self.holds, samples))
        return {
            "valid": len(valid) / len(samples),
            "length_distance": sum(gaps) / 2,
            "distinct": len(set(valid)) / len(set(self.sample(len(samples), seed=2**20))),
        }


def _expression(rng: np.random.Generator) -> str:
    return "x" + "".join("+-*/"[i] + "x" for i in rng.integers(4, size=rng.integers(8)))


def _brackets(rng: np.random.Generator) -> str:
    text, stack, unopened = "", [], rng.integers(1, 7)
    while unopened or stack:
        if unopened and (not stack or rng.random() < 0.5):
            opening, closing = ("()", "[]")[rng.integers(2)]
            text, unopened = text + opening, unopened - 1
            stack.append(closing)
        else:
            text += stack.pop()
    return text


def _balanced(text: str) -> bool:
    rest = text
    while (shorter := rest.replace("()", "").replace("[]", "")) != rest:
        rest = shorter
    return not rest and 0 < len(text) <= 12


ARITHMETIC = Language(_expression, lambda text: bool(re.fullmatch(r"x([-+*/]x){0,7}", text)))
"""S → x | S+S | S−S | S*S | S/S, with one to eight x's."""
BRACKETS = Language(_brackets, _balanced)
"""One to six pairs of round and square brackets, properly nested."""
