"""The implicit RNN beside a GRU trained by maximum likelihood, on 5,000 strings of a language.

python -m benchmarks.grammar [--languages arithmetic] [--models implicit] [--seeds 5]
"""

from __future__ import annotations

import argparse
import time

import keras
import numpy as np

import dim_zoo as dz
from benchmarks.classification import report
from benchmarks.languages import ARITHMETIC, BRACKETS
from dim_zoo.data import strings

LANGUAGES = {"arithmetic": ARITHMETIC, "brackets": BRACKETS}
STRINGS = 5000


class GRU:
    """A softmax over the next symbol, with the implicit RNN's width, batches, steps and rate."""

    def __init__(self, seed: int) -> None:
        keras.utils.set_random_seed(seed)
        self.rng = np.random.default_rng(seed)

    def fit(self, data: list[str], verbose: int) -> None:
        self.alphabet = strings.find_alphabet(data)
        codes, count = strings.encode(data, self.alphabet), len(self.alphabet) + 1
        self.limit = 4 * codes.shape[1]
        self.layers = [
            keras.layers.Embedding(count, 24),
            keras.layers.GRU(64, return_sequences=True, unroll=True),
            keras.layers.Dense(count),
        ]
        order = np.concatenate([self.rng.permutation(len(codes)) for _ in range(18)])
        previous = np.pad(codes[order, :-1].clip(0), [(0, 0), (1, 0)])
        network = keras.Sequential([keras.Input(previous.shape[1:]), *self.layers])
        network.compile(
            keras.optimizers.Adam(
                keras.optimizers.schedules.CosineDecay(0.01, len(order) // 64, alpha=0.02),
                beta_2=0.99,
            ),
            keras.losses.SparseCategoricalCrossentropy(from_logits=True, ignore_class=-1),
            steps_per_execution=32,
        )
        network.fit(previous, codes[order], batch_size=64, shuffle=False, verbose=verbose)

    def sample(self, n: int) -> list[str]:
        embedding, gru, last = self.layers
        state, written = keras.ops.zeros((n, 64)), np.ones((n, 0), int)
        while written.shape[1] < self.limit and written.all(1).any():
            previous = written[:, -1] if written.size else np.zeros(n, int)
            state, _ = gru.cell(embedding(previous), [state])
            logits = last(state).numpy()
            written = np.c_[written, (logits + self.rng.gumbel(size=logits.shape)).argmax(1)]
        return strings.decode(written, self.alphabet)


def main() -> None:
    makers = {"implicit": dz.ImplicitRNN, "gru": GRU}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--languages", nargs="+", choices=LANGUAGES, default=list(LANGUAGES))
    parser.add_argument("--models", nargs="+", choices=makers, default=list(makers))
    parser.add_argument("--seeds", type=int, default=5)
    args = parser.parse_args()
    for name in args.languages:
        for title in args.models:
            runs = []
            for seed in range(args.seeds):
                data, model = LANGUAGES[name].sample(STRINGS, seed), makers[title](seed=seed)
                start = time.perf_counter()
                model.fit(data, verbose=0)
                seconds = {"seconds": time.perf_counter() - start}
                runs.append(LANGUAGES[name].score(model.sample(STRINGS), data) | seconds)
            report(f"{name} {title}", runs)


if __name__ == "__main__":
    main()
