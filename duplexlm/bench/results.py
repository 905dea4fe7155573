"""Figures over trials, with intervals from resampling whole conversations, and tables of them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from duplexlm.bench.scoring import Trial

DRAWS = 2000
_LEAST_COVERAGE = 0.8
_FORMATS = {"share": (100, 0, "%"), "seconds": (1000, 0, " ms"), "count": (1, 0, ""),
            "rate": (100, 1, "%"), "opinion": (1, 2, "")}  # fmt: skip


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """One conversation."""

    system: str
    line: str
    scene: str
    set: str
    recording: Path
    trials: list[Trial]


@dataclass(frozen=True, kw_only=True)
class Figure:
    value: float | None = None
    unit: str  # "share", "rate", "seconds", "per minute", "count" or "opinion"
    interval: tuple[float, float] | None = None
    count: int | None = None  # the numerator, where there is one
    of: int = 0
    indicative: bool = False  # too many of its trials were void


@dataclass(frozen=True)
class Table:
    title: str
    rows: dict[str, dict[str, Figure]]  # by row, then by system

    @property
    def systems(self) -> list[str]:
        return list(next(iter(self.rows.values())))


Values = NDArray[np.float64]
# A statistic of the trials, given how often each draw takes each conversation [draws, C].
Estimate = tuple[Callable[[Values], Values], Figure]
Estimator = Callable[[Sequence[Any]], Estimate]  # over outcomes
Measure = Callable[[Sequence[Any]], Estimate | Figure]  # A plain figure gets no interval.
Row = tuple[str, Sequence[Outcome], Measure]  # with its label


def ratio(above: Sequence[float], below: Sequence[float], **fields: Any) -> Estimate:
    """Of two totals, each given for every conversation."""
    figure = replace(Figure(unit="share", count=int(sum(above)), of=int(sum(below))), **fields)
    return lambda draws: (draws @ np.array(above)) / (draws @ np.array(below)), figure


def share(moment: str, good: Callable[[Any], object] = lambda trial: trial.passed) -> Estimator:
    """`good` gives None for a trial that it does not apply to."""

    def estimate(outcomes: Sequence[Outcome]) -> Estimate:
        tried = [[trial for trial in o.trials if trial.moment == moment] for o in outcomes]
        marks = [[bool(m) for t in ts if not t.void and (m := good(t)) is not None] for ts in tried]
        voids = [bool(trial.void) for trials in tried for trial in trials]
        indicative = sum(voids) > (1 - _LEAST_COVERAGE) * len(voids)
        return ratio(list(map(sum, marks)), list(map(len, marks)), indicative=indicative)

    return estimate


def median_latency(moment: str) -> Estimator:
    def estimate(outcomes: Sequence[Outcome]) -> Estimate:
        timed = [
            (trial.latency, index)
            for index, outcome in enumerate(outcomes)
            for trial in outcome.trials
            if trial.moment == moment and trial.latency is not None
        ]
        seconds, owners = np.array([t for t, _ in timed]), [index for _, index in timed]

        def medians(draws: Values) -> Values:
            taken = (np.repeat(seconds, counts) for counts in draws[:, owners].astype(int))
            return np.array([np.median(values) if len(values) else np.nan for values in taken])

        return medians, Figure(unit="seconds", of=len(timed))

    return estimate


def weighted(first: Estimator, second: Estimator, weights: tuple[float, float]) -> Estimator:
    def estimate(outcomes: Sequence[Outcome]) -> Estimate:
        (f, a), (g, b) = first(outcomes), second(outcomes)
        figure = Figure(unit="share", of=a.of + b.of, indicative=a.indicative or b.indicative)
        return lambda draws: weights[0] * f(draws) + weights[1] * g(draws), figure

    return estimate


def resampled(estimate: Estimate, count: int) -> Figure:
    """The figure with its value and interval, over `count` conversations."""
    statistic, figure = estimate
    with np.errstate(invalid="ignore", divide="ignore"):
        value = statistic(np.ones((1, count)))[0]
        if not np.isfinite(value):
            return figure
        draws = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), DRAWS)
        drawn = statistic(draws.astype(float))
    low, high = np.percentile(drawn[np.isfinite(drawn)], [2.5, 97.5])
    interval = (float(low), float(high)) if count > 1 else None
    return replace(figure, value=float(value), interval=interval)


def figure_of(measure: Measure, outcomes: Sequence[Outcome]) -> Figure:
    found = measure(outcomes)
    return found if isinstance(found, Figure) else resampled(found, len(outcomes))


def make_table(
    title: str, rows: Iterable[Row], systems: Iterable[str], keeps_empty_rows: bool = False
) -> list[Table]:
    """One table, with a column for each system; or none, if it would have no row."""
    found = {}
    for label, outcomes, measure in rows:
        row = {s: figure_of(measure, [o for o in outcomes if o.system == s]) for s in systems}
        if outcomes and (keeps_empty_rows or any(f.value is not None for f in row.values())):
            found[label] = row
    return [Table(title, found)] if found else []


def cell(figure: Figure) -> tuple[str, str]:
    """The value with its denominator, and its interval."""
    if figure.value is None:
        return "-", ""
    scale, digits, unit = _FORMATS.get(figure.unit, (1, 1, ""))
    sign = "+" if figure.unit == "seconds" else ""
    basis = f"n={figure.of}" if figure.count is None else f"{figure.count}/{figure.of}"
    value = f"{figure.value * scale:{sign}.{digits}f}{unit}{'*' * figure.indicative} {basis}"
    return value, " to ".join(f"{edge * scale:.{digits}f}" for edge in figure.interval or ())
