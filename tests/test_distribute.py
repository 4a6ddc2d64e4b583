"""Two replicas against one. Devices can be split only before TensorFlow starts, hence a process."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import dim_zoo as dz

_rng = np.random.default_rng(0)
_first = _rng.standard_normal(512)
TABLE = np.c_[_first, _first + 0.3 * _rng.standard_normal(512)]  # a correlation of 0.96
LABELS = np.where(_first > 0, "up", "down")
WORDS = ["abc", "ba"] * 256


def correlation(model):
    return np.corrcoef(model.sample(2000).T)[0, 1]


# name: (constructor, data, epochs, a score that is near 1 once the model has learned)
CASES = {
    "vae": (lambda: dz.DeepImplicitVAE(width=32), (TABLE,), 30, correlation),
    "gan": (lambda: dz.ImplicitPriorGAN(width=32, cells=1), (TABLE,), 50, correlation),
    "classifier": (
        lambda: dz.BayesianGAN(width=16, hidden_layers=1),
        (TABLE, LABELS),
        15,
        lambda model: np.mean(np.array(model.classes)[model.predict(TABLE).argmax(1)] == LABELS),
    ),
    "rnn": (
        lambda: dz.ImplicitRNN(width=16),
        (WORDS,),
        20,
        lambda model: np.mean([word in WORDS for word in model.sample(300)]),
    ),
}


def compare(strategy, make, data, epochs, score):
    alone = make()
    with strategy.scope():
        shared = make()
    for model in (alone, shared):
        model.fit(*data, epochs=epochs, batch_size=64, verbose=0)
    copies = [strategy.experimental_local_results(v.value) for v in shared.trainable_variables]
    return {
        "scores": [float(score(model)) for model in (alone, shared)],
        "steps": [int(model.step.numpy()) for model in (alone, shared)],
        "in_step": all(np.array_equal(first, second) for first, second in copies),
    }


@pytest.fixture(scope="module")
def results():
    command = [sys.executable, "-m", "tests.test_distribute"]
    return json.loads(subprocess.check_output(command, cwd=Path(__file__).parents[1]))


@pytest.mark.parametrize("name", CASES)
def test_two_replicas_learn_what_one_does(name, results):
    (one, two), steps = results[name]["scores"], results[name]["steps"]
    assert one > 0.85 and two == pytest.approx(one, abs=0.06)
    assert steps[0] == steps[1] and results[name]["in_step"]


if __name__ == "__main__":
    halves = [tf.config.LogicalDeviceConfiguration()] * 2
    tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], halves)
    mirrored = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    print(json.dumps({name: compare(mirrored, *case) for name, case in CASES.items()}))
