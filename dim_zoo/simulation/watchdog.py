"""Calls that may raise or hang, made one after another so that neither loses the rest.

The calls are made in a daemon thread while the caller watches the clock, which works the same in
the main thread, in a pool's thread and in a worker process. A thread cannot be killed. An overdue
one is sent an exception, which it meets at its next line of Python, and the programs that it
started are killed. If it is asleep or in compiled code it is left behind, and a new thread goes on.
"""

from __future__ import annotations

import contextlib
import contextvars
import ctypes
import math
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil

from dim_zoo.simulation.time_limit import TimeLimit
from dim_zoo.simulation.workers import SimulatorError, last_lines

POLL_SECONDS = 0.1
"""How often the clock is read, and how long a stopped call is given to clean up."""


class Failure(NamedTuple):
    """Why a call gave nothing, and for one that was stopped, the seconds that it had been given."""

    reason: str
    waited: float | None = None


def call_each(
    call: Callable[[int], Any], rows: range, limit: TimeLimit, cancelled: threading.Event | None
) -> list[Any]:
    """`call(row)` or a `Failure` for each row. `limit` learns from the calls as they are made."""
    outcomes: list[Any] = []
    while len(outcomes) < len(rows):
        calls = _Calls(call, rows[len(outcomes) :], limit)
        outcomes += calls.make() if limit.timeout == math.inf else calls.watch(cancelled)
    return outcomes


class _Abandoned(BaseException):
    """Ends an overdue call. Like KeyboardInterrupt, it passes through `except Exception`."""


class _Calls:
    """The calls that one thread makes: those of all `rows`, or up to one that is overdue."""

    def __init__(self, call: Callable[[int], Any], rows: range, limit: TimeLimit) -> None:
        self.call, self.rows, self.limit = call, rows, limit
        self.outcomes: list[Any] = []
        self.current = 0, math.inf  # the number of the call being made, and when it began
        self.abandoned = False
        self.interruption: BaseException | None = None

    def make(self) -> list[Any]:
        """Make the calls in this thread."""
        with np.errstate(all="ignore"):
            for number, row in enumerate(self.rows):
                self.current = number, (start := time.perf_counter())
                try:
                    outcome = self.call(row)
                except (Exception, SystemExit) as error:
                    outcome = Failure(_describe(error))
                if self.abandoned:
                    break
                if not isinstance(outcome, Failure):
                    self.limit.record_finished(time.perf_counter() - start)
                self.outcomes.append(outcome)
        return self.outcomes

    def watch(self, cancelled: threading.Event | None) -> list[Any]:
        """Make the calls in another thread, which is stopped however this ends."""
        done = threading.Event()
        context = contextvars.copy_context()
        thread = threading.Thread(target=context.run, args=(self._make_apart, done), daemon=True)
        try:
            thread.start()
            while not done.wait(min(POLL_SECONDS, self.limit.seconds)):
                if cancelled is not None and cancelled.is_set():
                    raise SimulatorError("The request that these runs belong to has ended.")
                (number, start), seconds = self.current, self.limit.seconds
                if time.perf_counter() - start > seconds:
                    self.limit.record_stopped(seconds)
                    failure = Failure(f"no result after {seconds:.4g} s", seconds)
                    return [*self.outcomes[:number], failure]
        finally:
            if not done.is_set():
                self.abandoned = True
                _stop(thread)
        if self.interruption is not None:
            raise self.interruption
        return self.outcomes

    def _make_apart(self, done: threading.Event) -> None:
        try:
            self.make()
        except BaseException as error:
            self.interruption = error
        done.set()


def _stop(thread: threading.Thread) -> None:
    if thread.ident is None or not thread.is_alive():
        return
    programs = _programs(thread)
    ctypes.pythonapi.PyThreadState_SetAsyncExc(
        ctypes.c_ulong(thread.ident), ctypes.py_object(_Abandoned)
    )
    for pid in programs:
        with contextlib.suppress(psutil.Error):
            program = psutil.Process(pid)
            for process in [program, *program.children(recursive=True)]:
                with contextlib.suppress(psutil.Error):
                    process.kill()
    thread.join(POLL_SECONDS)


def _programs(thread: threading.Thread) -> set[int]:
    """The processes that a thread is waiting for, and on Linux any others that it started."""
    pids = set()
    if frame := sys._current_frames().get(thread.ident or 0):
        for caller, _ in traceback.walk_stack(frame):
            for value in list(caller.f_locals.values()):
                if isinstance(value, subprocess.Popen) and value.pid and value.returncode is None:
                    pids.add(value.pid)
    with contextlib.suppress(OSError):
        children = Path(f"/proc/self/task/{thread.native_id}/children").read_text()
        pids.update(map(int, children.split()))
    return pids


def _describe(error: BaseException) -> str:
    """The error, where the simulator was, and the end of what a failed program wrote."""
    if isinstance(error, SimulatorError):
        return str(error)
    text = last_lines(error)
    # The first two frames are the loop of calls and the call itself.
    for frame, line in list(traceback.walk_tb(error.__traceback__))[2:3]:
        text += f" ({Path(frame.f_code.co_filename).name}, line {line})"
    if isinstance(error, subprocess.SubprocessError) and (said := getattr(error, "stderr", None)):
        said = said.decode(errors="replace") if isinstance(said, bytes) else said
        text += f" The program wrote: {said.strip()[-300:]}"
    return text
