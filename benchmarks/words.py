"""The RNN against a smoothed 5-gram on English words: `python -m benchmarks.words`.

The words are SCOWL's, from Debian's package `wamerican`.
"""

from __future__ import annotations

import re
import time
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np

import dim_zoo as dz

WORDS = Path("/usr/share/dict/american-english")
HELD_OUT, ORDER = 2000, 5


def split(count: int | None, seed: int) -> tuple[list[str], list[str]]:
    """`count` training words in lower case, or all that are left, and 2,000 others."""
    words = [word for word in WORDS.read_text("utf-8").split() if re.fullmatch("[a-z]+", word)]
    words = np.random.default_rng(seed).permutation(words).tolist()
    return words[HELD_OUT:][:count], words[:HELD_OUT]


def bits(log_likelihood: np.ndarray, words: list[str]) -> float:
    """Bits for each character, with the end of a word as one."""
    return round(float(-np.sum(log_likelihood) / np.log(2) / sum(len(w) + 1 for w in words)), 3)


def kneser_ney(train: list[str], test: list[str]) -> np.ndarray:
    """Each test word's log chance under an interpolated, modified Kneser-Ney 5-gram."""

    def grams(word: str) -> list[str]:
        padded = "^" * (ORDER - 1) + word + "$"
        return [padded[i : i + ORDER] for i in range(len(word) + 1)]

    counts, levels = Counter(gram for word in train for gram in grams(word)), []
    raw = counts
    for _ in range(ORDER):
        n = Counter(counts.values())
        ratio = n[1] / max(n[1] + 2 * n[2], 1)
        cuts = [
            0,
            *(np.clip(k - (k + 1) * ratio * n[k + 1] / max(n[k], 1), 0.1, k) for k in (1, 2, 3)),
        ]
        totals = defaultdict(lambda: np.zeros(2))
        for gram, count in counts.items():
            totals[gram[:-1]] += count, cuts[min(count, 3)]
        levels.insert(0, (counts, cuts, totals))
        shorter = Counter()
        for gram, count in raw.items():
            shorter[gram[1:]] += count
        # Nothing else can come before the start of a word, so there the plain count stays.
        kinds, raw = Counter(gram[1:] for gram in counts), shorter
        counts = Counter({g: raw[g] if g.startswith("^") else kinds[g] for g in kinds})

    def chance(gram: str) -> float:
        result = 1 / len(levels[0][0])
        for length, (counts, cuts, totals) in enumerate(levels, 1):
            total, spare = totals[gram[-length:-1]]
            if total:
                count = counts[gram[-length:]]
                result = (count - cuts[min(count, 3)] + spare * result) / total
        return result

    return np.array([np.log([chance(gram) for gram in grams(word)]).sum() for word in test])


if __name__ == "__main__":
    for seed in (1, 2, 3):
        train, test = split(8000, seed)
        model, start = dz.ImplicitRNN(seed=seed), time.perf_counter()
        model.fit(train, verbose=0)
        seconds = time.perf_counter() - start
        ours, gram = bits(model.log_likelihood(test), test), bits(kneser_ney(train, test), test)
        print(
            f"{len(train)} words, seed {seed}: {ours} in {seconds:.0f} s; 5-gram {gram}",
            flush=True,
        )
