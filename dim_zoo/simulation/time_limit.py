"""How long one run of an unbatched simulator may take before it counts as hung.

Dropping runs that are merely slow would bias the posterior, and waiting for ever would lose the
fit. So unless the user sets a limit, it is a large multiple of the longest run that has finished.

That alone could never learn of runs that are far slower than any seen so far. The 1st, 10th, 100th
and so on of the overdue runs are therefore given much longer, which about doubles the time lost to
true hangs. If one of them finishes, the limit rises with it.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

LEAST_SECONDS, LONGEST_RUNS = 5.0, 20
"""The usual limit is at least this many seconds, and this many times the longest run."""
EXTENSION = 5
"""The n-th overdue run, where n is a power of ten, gets `EXTENSION + n` times the usual limit."""
FIRST_SECONDS, GROWTH = 60.0, 4
"""The limit until any run has finished, and its factor after each run that is stopped."""


@dataclass
class TimeLimit:
    """The user's `timeout`, or a limit that follows the runs so far. All times are in seconds."""

    timeout: float | None = None
    longest: float | None = None
    stopped: int = 0
    longest_wait: float = 0.0

    @property
    def seconds(self) -> float:
        """The limit for the next run."""
        number = self.stopped + 1
        if self.timeout or self.longest is None or not math.log10(number).is_integer():
            return self._usual
        return (EXTENSION + number) * self._usual

    @property
    def _usual(self) -> float:
        if self.timeout:
            return self.timeout
        if self.longest is None:
            return max(FIRST_SECONDS, GROWTH * self.longest_wait)
        return max(LEAST_SECONDS, LONGEST_RUNS * self.longest)

    def record_finished(self, seconds: float) -> None:
        self.longest = max(self.longest or 0.0, seconds)

    def record_stopped(self, seconds: float) -> None:
        self.stopped += 1
        self.longest_wait = max(self.longest_wait, seconds)

    def was_too_short(self, seconds: float) -> bool:
        """Whether a run that was stopped after `seconds` would now be given much longer."""
        return self._usual > 2 * seconds


def check_timeout(timeout: Any, batched: Any) -> float | None:
    """`timeout` as seconds, once it and `batched` are known to be valid together."""
    if not isinstance(batched, bool | np.bool_):
        raise ValueError(
            f"`batched` must be True or False, but it is {batched!r}. Pass False for a simulator "
            "that takes one parameter set and returns one observation."
        )
    if timeout is None:
        return None
    if isinstance(timeout, bool) or not isinstance(timeout, Real) or not float(timeout) > 0:
        raise ValueError(
            f"`timeout` must be a positive number of seconds, but it is {timeout!r}. Leave it out "
            "for a limit that follows the runs, or pass math.inf for none."
        )
    if batched:
        raise ValueError(
            f"`timeout={timeout!r}` limits one run of a simulator with `batched=False`, but this "
            "one is batched. Pass `batched=False` too, or leave `timeout` out."
        )
    return float(timeout)
