"""A model that is dropped leaves nothing behind."""

import gc

import numpy as np
import pytest
import tensorflow as tf

import dim_zoo as dz
from benchmarks.memory import data


def live_graphs():
    gc.collect()
    gc.collect()
    return sum(issubclass(type(item), tf.Graph) for item in gc.get_objects())


@pytest.mark.parametrize("family", [dz.DeepImplicitVAE, dz.ImplicitPriorGAN])
def test_a_dropped_model_frees_its_graphs(family):
    tf.function(lambda: tf.zeros(()))()  # the first trace makes a graph that all share
    before = live_graphs()
    family().fit(*data(family, np.random.default_rng(0)), epochs=1, verbose=0)
    assert live_graphs() <= before
