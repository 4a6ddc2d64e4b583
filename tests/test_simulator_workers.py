"""Any number and kind of workers gives one result, and their failures are told apart."""

import os
import threading
import time
from pathlib import Path

import joblib
import numpy as np
import pytest
from distributed import Client, LocalCluster

from dim_zoo.simulation.simulator import Simulator


def simulate(function, **options):
    simulator, rng = Simulator(function, **options), np.random.default_rng(0)
    simulator.try_out({"mean": np.zeros(23)}, None, rng)
    return simulator({"mean": np.linspace(0, 1, 1000)}, None, rng)[0]


def hooked(hook):
    """A Normal simulator that calls `hook()` first, once past the trial run.

    A closure travels to workers by value.
    """

    def simulator(params, rng):
        if params["mean"].any():
            hook()
        return params["mean"] + rng.standard_normal(len(params["mean"]))

    return simulator


@pytest.fixture(scope="module")
def expected():
    return simulate(hooked(lambda: None))


def test_local_processes_give_the_same_rows(expected, tmp_path):
    simulator = hooked(lambda: (tmp_path / str(os.getpid())).touch())
    assert np.array_equal(simulate(simulator, n_jobs=2), expected)
    assert {path.name for path in tmp_path.iterdir()} - {str(os.getpid())}


def test_a_dead_worker_is_named_and_a_simulators_own_error_is_not_taken_for_one():
    with pytest.raises(RuntimeError, match="^The simulator raised ZeroDivisionError"):
        simulate(hooked(lambda: 1 / 0), n_jobs=2)
    with pytest.raises(RuntimeError, match="^A worker process died"):
        simulate(hooked(lambda: os._exit(1)), n_jobs=2)


def test_a_simulator_that_cannot_be_sent_is_not_blamed_for_raising():
    lock = threading.Lock()
    with pytest.raises(RuntimeError, match="^The workers could not run(?s:.*)pickled"):
        simulate(hooked(lambda: lock), n_jobs=2)


def test_a_dask_cluster_survives_a_lost_worker_and_the_caller_keeps_the_cache(
    expected, tmp_path, monkeypatch
):
    here, killed, elsewhere = os.getpid(), tmp_path / "killed", tmp_path / "worker"
    elsewhere.mkdir()

    def die_once():
        assert os.getpid() != here
        os.chdir(elsewhere)
        if not killed.exists():
            killed.touch()
            os._exit(1)

    def one_row(params, rng):
        return rng.normal(params["mean"]) + np.random.normal()

    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    cluster = LocalCluster(host="127.0.0.1", **options)
    with cluster, Client(cluster), joblib.parallel_config("dask"):
        monkeypatch.chdir(tmp_path)
        assert np.array_equal(simulate(hooked(die_once), cache="cache"), expected)
        on_dask = simulate(one_row, batched=False)
    assert np.array_equal(on_dask, simulate(one_row, batched=False))
    assert killed.exists() and not any(elsewhere.iterdir())
    assert len(list(Path("cache").rglob("*.npz"))) == 16


def test_threads_give_a_simulator_with_global_noise_the_same_independent_rows():
    def simulator(params, rng):
        time.sleep(0.002)  # lets the other threads in between seeding and drawing
        return np.random.standard_normal(len(params["mean"]))

    with joblib.parallel_config("threading"):
        x = simulate(simulator, n_jobs=4)
    assert np.array_equal(x, simulate(simulator)) and len(np.unique(x)) == len(x)


def test_threads_run_any_other_simulator_side_by_side(expected):
    both = threading.Barrier(2, timeout=20)
    with joblib.parallel_config("threading"):
        assert np.array_equal(simulate(hooked(both.wait), n_jobs=2), expected)
