"""Costly simulators: any number of workers gives one result, and paid simulations are kept."""

import os

import joblib
import numpy as np
import pytest
from distributed import Client, LocalCluster
from tensorflow_probability import distributions as tfd

import dim_zoo as dz

X = 1 + np.random.default_rng(0).standard_normal(40)


def draws(simulator, **options):
    prior = {"mean": tfd.Normal(0.0, 3.0)}
    model = dz.SimulatorModel(simulator, prior, simulations=3000, **options)
    model.fit(X, epochs=2, steps_per_epoch=50, verbose=0)
    return model.sample_posterior(50)["mean"]


def hooked(hook):
    """A Normal simulator that calls `hook(rows)` first. A closure travels to workers by value."""

    def simulator(params, rng):
        hook(len(params["mean"]))
        return params["mean"] + rng.standard_normal(len(params["mean"]))

    return simulator


@pytest.fixture(scope="module")
def expected():
    return draws(hooked(lambda rows: None))


def test_local_processes_give_the_same_draws(expected, tmp_path):
    simulator = hooked(lambda rows: (tmp_path / str(os.getpid())).touch())
    assert np.array_equal(draws(simulator, n_jobs=2), expected)
    assert len(list(tmp_path.iterdir())) > 1


def test_a_dask_cluster_that_loses_a_worker_gives_the_same_draws(expected, tmp_path):
    here, killed = os.getpid(), tmp_path / "killed"

    def die_once(rows):
        if os.getpid() != here and not killed.exists():
            killed.touch()
            os._exit(1)

    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    cluster = LocalCluster(host="127.0.0.1", **options)
    with cluster, Client(cluster), joblib.parallel_config("dask"):
        assert np.array_equal(draws(hooked(die_once)), expected)
    assert killed.exists()


def test_cached_simulations_survive_an_interruption(expected, tmp_path):
    paid, limit = [], [1500]

    def pay(rows):
        if sum(paid) > limit[0]:
            raise KeyboardInterrupt
        paid.append(rows)

    simulator = hooked(pay)
    with pytest.raises(KeyboardInterrupt):
        draws(simulator, cache=tmp_path)
    limit[0] = np.inf
    assert np.array_equal(draws(simulator, cache=tmp_path), expected)
    assert sum(paid) < 3100
