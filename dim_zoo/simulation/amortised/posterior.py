"""Posteriors from an amortised head: located, checked, tempered to what it can bear, and drawn."""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.random import Generator
from scipy import stats

from dim_zoo.data.groups import Groups
from dim_zoo.simulation.amortised import shortcuts
from dim_zoo.simulation.amortised.blocks import Blocks
from dim_zoo.simulation.amortised.checks import Check
from dim_zoo.simulation.amortised.errors import Error, ErrorMap, differences
from dim_zoo.simulation.amortised.head import AmortisedHead
from dim_zoo.simulation.amortised.residuals import Residuals
from dim_zoo.simulation.amortised.sampling import Factors, Located
from dim_zoo.simulation.mixture import Mixture
from dim_zoo.simulation.prior import Prior
from dim_zoo.simulation.settings import BEARABLE, MISFIT_LEVEL

XLA_ROWS = 2000
"""From this many rows in a call, compiling the sum over them pays."""
_HEADS: weakref.WeakKeyDictionary[Amortised, AmortisedHead] = weakref.WeakKeyDictionary()


@dataclass(eq=False)
class Amortised:
    """All that is saved of an amortised head."""

    design: Any  # a `Design`, or for series a `SeriesDesign`
    weights: dict[str, np.ndarray]
    region: Mixture  # the law of the β that it was trained at
    reach: np.ndarray  # [2, d]: beyond these β it was not trained
    tails: np.ndarray  # [2, d]: beyond these, the prior has next to no mass
    errors: ErrorMap
    simulations: int

    def head(self, prior: Prior, count_failures: bool) -> AmortisedHead:
        """The layer, which keeps its compiled functions for as long as this record lives."""
        if self not in _HEADS:
            _HEADS[self] = self.design.head(self.weights, prior, count_failures)
            _HEADS[self].trainable = False
        return _HEADS[self]

    def moved(self, beta: tuple, values: tuple, x: tuple) -> Amortised:
        """This head in other units, each given as (shift, factor).

        It is for a simulator of continuous numbers of either sign, whose law is the same in any
        units.
        """
        shift, factor = map(np.array, beta)
        # With a bounded parameter, which must not change, the views end in β again; see `Views`.
        views = np.hstack([beta, values, beta])[:, : len(self.design.centre)]
        rows, errors = self.design.rows, self.errors
        assert rows.columns is not None

        def mixture(old: Mixture) -> Mixture:
            return Mixture(old.weights, shift + factor * old.means, factor[:, None] * old.roots)

        units = rows.columns.units
        units = replace(units, centre=x[0] + x[1] * units.centre, spread=x[1] * units.spread)
        rows = replace(
            rows, columns=replace(rows.columns, units=units), span=x[0] + x[1] * rows.span
        )
        centre, whitening = (
            views[0] + views[1] * self.design.centre,
            self.design.whitening / views[1, :, None],
        )
        return replace(
            self,
            design=replace(self.design, rows=rows, centre=centre, whitening=whitening),
            region=mixture(self.region),
            reach=shift + factor * self.reach,
            tails=shift + factor * self.tails,
            errors=replace(
                errors, frame=mixture(errors.frame), points=shift + factor * errors.points
            ),
        )


class Study:
    """Data sets before an amortised head.

    Rows whose covariates it never saw are left out, which widens a posterior and biases none.
    """

    def __init__(self, record: Amortised, head: AmortisedHead, groups: Groups) -> None:
        self.record, self.head, self.sizes = record, head, groups.sizes
        covariates, kept = record.design.covariates, np.ones(len(groups.x), bool)
        if covariates and groups.context is not None:
            kept = covariates.covers(groups.context)
        self.x, group = groups.x[kept], groups.index[kept]
        if not kept.any():
            raise ValueError(
                "The covariates must be like those given to `pretrain`, but no row's are. Check "
                "their units and order, or pretrain with a `context` that covers them."
            )
        self.context = context = None if groups.context is None else groups.context[kept]
        self.blocks, self.xla = head.blocks(self.x, context, group), len(self.x) >= XLA_ROWS
        self.starts = np.searchsorted(group, np.arange(len(self.sizes) + 1))

    def each[T](self, function: Callable[[int, Generator], T], rng: Generator) -> Iterable[T]:
        """`function` of each data set, on every core. The first runs alone, as it compiles."""
        first, *others = rng.spawn(len(self.sizes))
        yield function(0, first)
        pool = ThreadPoolExecutor(os.process_cpu_count())
        try:
            yield from pool.map(function, range(1, len(self.sizes)), others)
        finally:
            pool.shutdown(cancel_futures=True)

    def draws(self, n: int, group: int, rng: Generator) -> tuple[np.ndarray, Check]:
        """`n` draws of β for one data set, and its check."""
        found, check = self.locate(group, rng)
        few = shortcuts.few_rows(self, group, found, rng)
        nearby = self.factors(few) if few else None
        return found.draws(n, self.record.region, rng, nearby), check

    def rows_of(self, group: int) -> np.ndarray:
        return np.arange(*self.starts[group : group + 2])

    def factors(self, blocks: Blocks) -> Factors:
        """The likelihood of these blocks, and the prior where the head was trained."""
        summed, (low, high) = self.head.log_likelihood(blocks, self.xla), self.record.reach

        def factors(beta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            likelihood, prior = summed(beta)
            return likelihood, np.where(np.all((low < beta) & (beta < high), 1), prior, -np.inf)

        return factors

    def weighted(self, rows: np.ndarray, weights: np.ndarray) -> Blocks:
        """The blocks of these rows, each of which counts so many times."""
        group = np.searchsorted(self.starts, rows, "right") - 1
        context = None if self.context is None else self.context[rows]
        blocks = self.head.blocks(self.x[rows], context, group)
        blocks.rows[:, -1] *= weights[blocks.index]
        return blocks

    def locate(self, group: int, rng: Generator) -> tuple[Located, Check]:
        """Where one data set's posterior is, at the width that its check allows."""
        record, blocks = self.record, self.blocks.of_group(group)
        x, given = self.x[self.rows_of(group)], int(self.sizes[group])
        left_out = (
            f"{given - len(x):,} rows have covariates unlike those given to `pretrain`, and were "
            "left out."
        ) * (len(x) < BEARABLE**0.5 * given)
        factors, rows = self.factors(blocks), max(len(x), 1)
        power = record.errors.at(record.errors.frame.means[0]).worth(rows) / rows
        near = shortcuts.near(self, group, power, rng)
        found = Located.find(factors, power, record.region, rng, near)
        if not len(x):
            return found, Check(given, 0, 1, left_out)
        error = record.errors.at(found.particles[0])
        log_p, cause = self._test(x, blocks, found.particles, error, rng)
        worth = error.worth(rows) / max(log_p / np.log(MISFIT_LEVEL), 1)
        check = Check(given, worth, float(np.exp(log_p)), left_out)
        if 0.6 < worth / rows / power < 1.6:
            found.power = worth / rows
        else:
            found = Located.find(factors, worth / rows, record.region, rng)
        return found, replace(check, cause=cause) if check.misfit else check

    def _test(
        self, x: np.ndarray, blocks: Blocks, particles: np.ndarray, error: Error, rng: Generator
    ) -> tuple[float, str]:
        """The log p-value of the misfit test, and the causes of any misfit.

        At a draw of the posterior, residuals have the law that they have at the truth (Johnson,
        2007). The middle result of three draws is taken.
        """
        seen = Residuals.of(self.head, x, blocks, particles[:3], rng)
        statistics = np.median(seen.statistics, 1) / (1 + len(x) * error.misfit)
        outliers, expected = np.median(seen.outliers), seen.values * error.outliers
        rare = max(
            stats.poisson.logsf(outliers - 1, expected), stats.poisson.logpmf(outliers, expected)
        )
        tests = [
            (min(_log_tail(statistics, seen.freedom)), "the rows do not have the simulator's law."),
            (rare, f"{outliers:,.0f} values are beyond what it gives at the posterior."),
        ]
        low, high = np.quantile(particles, [0.02, 0.98], axis=0)
        if (sides := 1 * (high > self.record.tails[1]) - (low < self.record.tails[0])).any():
            push = self._push(blocks, particles, sides) * (error.worth(len(x)) / len(x)) ** 0.5
            beyond = "the data ask for parameters beyond the prior that it was trained on."
            tests.append((stats.norm.logsf(push), beyond))
        tests = sorted((min(own + np.log(len(tests) + 1), 0), cause) for own, cause in tests)
        causes = " Also, ".join(cause for own, cause in tests if own < np.log(MISFIT_LEVEL))
        return tests[0][0], causes and (self._unlike(x) or causes)

    def _push(self, blocks: Blocks, particles: np.ndarray, sides: np.ndarray) -> float:
        """Rao's score statistic, which is large if the likelihood still rises to these `sides`."""
        covariance = np.atleast_2d(np.cov(particles.T))
        steps = (covariance * (sides / np.sqrt(np.diag(covariance)))[:, None])[sides != 0]
        scores = differences(self.head, blocks, particles.mean(0), steps, True)[0]
        return float(np.max(scores.sum(0) / (np.linalg.norm(scores, axis=0) + 1e-300)))

    def _unlike(self, x: np.ndarray) -> str:
        """What is plainly wrong with some column, if anything is."""
        rows = self.record.design.rows
        impossible, (low, high) = rows.impossible(x), rows.span
        for j in np.flatnonzero(impossible.any(0)):
            gives = ", ".join(f"{level:g}" for level in rows.levels[rows.sources == j])
            gives = f"only {gives}" if gives else f"{low[j]:.3g} to {high[j]:.3g}"
            return (
                f"column {j} holds {x[impossible[:, j], j][0]:g}, but the simulator gives {gives}."
            )
        for j in np.flatnonzero(2 * np.sum((x < low) | (x > high), 0) > np.sum(x == x, 0)):
            return (
                f"column {j} has a median of {np.nanmedian(x[:, j]):.3g}, but the simulator gives "
                f"{low[j]:.3g} to {high[j]:.3g}. Check its units."
            )
        return ""


def _log_tail(statistic: np.ndarray | float, freedom: np.ndarray | int) -> np.ndarray:
    """The log tail of χ², by its leading term where that underflows."""
    tail = stats.chi2.logsf(statistic, freedom)
    return np.where(np.isfinite(tail), tail, -np.asarray(statistic) / 2)
