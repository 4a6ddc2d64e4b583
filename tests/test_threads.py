"""A posterior is right with the threads that a user has, and a simulator keeps its own."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import threadpoolctl

from dim_zoo.simulation.threads import one_blas_thread, users_blas_threads

POSTERIORS = Path(__file__).with_name("test_simulator_posteriors.py")


@pytest.mark.scale
def test_rare_events_have_their_posterior_with_default_threads():
    cases = (
        "coin_has_its_beta_posterior[1998-2000]",
        "counts_over_many_orders_of_magnitude[3000-0.02]",
    )
    settings = "_THREADS", "XDIST", "ONEDNN"
    plain = {k: v for k, v in os.environ.items() if not any(word in k for word in settings)}
    tests = [f"{POSTERIORS}::test_{case}" for case in cases]
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-n0",
        "-p",
        "no:cacheprovider",
        "-m",
        "scale",
        *tests,
    ]
    run = subprocess.run(command, env=plain, capture_output=True, text=True)
    assert "2 passed" in run.stdout, run.stdout[-2000:]


def test_a_fit_takes_one_blas_thread_and_gives_the_simulator_all():
    def threads():
        found = threadpoolctl.threadpool_info()
        return {library["num_threads"] for library in found if library["user_api"] == "blas"}

    with threadpoolctl.threadpool_limits(2, "blas"):
        before = threads()
        with one_blas_thread():
            assert threads() == {1}
            with users_blas_threads():
                assert threads() == before
        assert threads() == before
