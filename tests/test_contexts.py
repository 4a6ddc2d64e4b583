"""The RNN's counts of what follows each context."""

import itertools
from collections import Counter

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import dim_zoo as dz
from dim_zoo.data import strings
from dim_zoo.layers.contexts import GAIN, ORDERS, ContextCounts, distinct_events


def events(words):
    padded = ["^" * ORDERS + word + "$" for word in words]
    return Counter(
        word[i - order : i + 1]
        for word, order in itertools.product(padded, range(1, ORDERS + 1))
        for i in range(ORDERS, len(word))
    )


@settings(max_examples=15)
@given(st.lists(st.text("abc", max_size=10), min_size=2, max_size=12))
def test_scores_are_the_log_counts_of_the_other_strings(words):
    codes = strings.encode(words, "abc").astype(np.int32)
    keys = distinct_events([codes])
    assert len(keys) == len(events(words))
    layer = ContextCounts(len(keys), 1, 4)
    layer.keys.assign(keys)
    layer.counts.assign(layer.tally(codes.T))
    layer.gates.bias.assign(np.tile([1.0, 0.0], ORDERS))
    own, word = codes[:1, : len(words[0]) + 1].T, "^" * ORDERS + words[0]
    history, others = tf.pad(own[:-1], [[ORDERS, 0], [0, 0]]), events(words[1:])
    exact = [
        [sum(np.log1p(others[word[i - k : i] + s]) for k in range(1, ORDERS + 1)) for s in "$abc"]
        for i in range(ORDERS, len(word) + 1)
    ]
    scores = layer.scores(history, tf.zeros((len(own), 1)), own)
    np.testing.assert_allclose(scores / GAIN, exact, atol=1e-4)


def test_rare_stems_are_recalled_and_validation_strings_are_not_counted():
    rng = np.random.default_rng(0)
    stems = ["".join(stem) for stem in rng.choice(list("abcdefgh"), (300, 8))]
    words = [stem + ending for ending in "xyz" for stem in stems]
    unseen = ["".join(stem) + "x" for stem in rng.choice(list("abcdefgh"), (100, 8))]
    model = dz.ImplicitRNN(width=16)
    model.fit(words + unseen, epochs=20, validation_split=0.1, verbose=0)
    # A stem is one of 300, where any eight letters would be one of 8⁸: 5.7 nats against 16.6.
    assert model.log_likelihood(words[:300]).mean() > -11
    assert model.log_likelihood(unseen).mean() < -16.6
    assert np.mean([word[:8] in stems for word in model.sample(200)]) > 0.5


def test_the_word_checkpoint_knows_english():
    model = dz.load("rnn_words")
    words = ["posterior", "simulating", "blorfing"]
    assert (model.log_likelihood(words) > 10 + model.log_likelihood([w[::-1] for w in words])).all()
    assert model.predict(["q"])[0, model.alphabet.index("u")] == pytest.approx(1, abs=0.05)
