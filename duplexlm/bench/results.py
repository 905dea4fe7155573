"""Figures over trials, with intervals from resampling whole conversations."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from duplexlm.bench.scoring import HIT_WITHIN_S, LONG_TURN_S, Trial

DRAWS = 2000
_LEAST_COVERAGE = 0.8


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
    value: float | None
    unit: str  # "share", "rate", "seconds", "per minute", "count" or "opinion"
    interval: tuple[float, float] | None = None
    count: int | None = None  # the numerator, where there is one
    of: int = 0
    indicative: bool = False  # too many of its trials were void


Values = NDArray[np.float64]
# A statistic of the trials, given how often each draw takes each conversation [draws, C].
Estimate = tuple[Callable[[Values], Values], Figure]


def share(groups: list[list[Trial]], moment: str, good: Callable[[Trial], Any]) -> Estimate:
    """`good` gives None for a trial that it does not apply to."""
    tried = [[trial for trial in group if trial.moment == moment] for group in groups]
    marks = [[m for t in group if not t.void and (m := good(t)) is not None] for group in tried]
    passed, counted = (np.array([total(group) for group in marks]) for total in (sum, len))
    voids = [bool(trial.void) for group in tried for trial in group]
    figure = Figure(
        value=None,
        unit="share",
        count=int(passed.sum()),
        of=int(counted.sum()),
        indicative=sum(voids) > (1 - _LEAST_COVERAGE) * len(voids),
    )
    return lambda draws: (draws @ passed) / (draws @ counted), figure


def passes(groups: list[list[Trial]], moment: str) -> Estimate:
    return share(groups, moment, lambda trial: trial.passed)


def median_latency(groups: list[list[Trial]], moment: str) -> Estimate:
    timed = [
        (trial.latency, index)
        for index, group in enumerate(groups)
        for trial in group
        if trial.moment == moment and trial.latency is not None
    ]
    seconds, owners = np.array([t for t, _ in timed]), [index for _, index in timed]

    def medians(draws: Values) -> Values:
        taken = (np.repeat(seconds, counts) for counts in draws[:, owners].astype(int))
        return np.array([np.median(values) if len(values) else np.nan for values in taken])

    return medians, Figure(value=None, unit="seconds", of=len(timed))


def _backchannel_rate(groups: list[list[Trial]]) -> Estimate:
    turns = [[(t.start, t.end) for t in group if _is_long_turn(t)] for group in groups]
    minutes = np.array([sum((b or 0) - (a or 0) for a, b in spans) / 60 for spans in turns])
    counts = np.array(
        [
            sum(
                (a or 0) < (trial.start or 0) < (b or 0)
                for a, b in spans
                for trial in group
                if trial.moment == "own backchannel"
            )
            for spans, group in zip(turns, groups, strict=True)
        ]
    )
    figure = Figure(value=None, unit="per minute", of=sum(map(len, turns)))
    return lambda draws: (draws @ counts) / (draws @ minutes), figure


def _is_long_turn(trial: Trial) -> bool:
    return trial.moment == "end" and (trial.end or 0) - (trial.start or 0) >= LONG_TURN_S


def _combined(first: Estimate, second: Estimate, weights: tuple[float, float]) -> Estimate:
    figure = Figure(
        value=None,
        unit="share",
        of=first[1].of + second[1].of,
        indicative=first[1].indicative or second[1].indicative,
    )
    return lambda draws: weights[0] * first[0](draws) + weights[1] * second[0](draws), figure


def _hit(trial: Trial) -> bool:
    return trial.latency is not None and trial.latency <= HIT_WITHIN_S


MEASURES: dict[str, Callable[[list[list[Trial]]], Estimate]] = {
    "End-of-turn score": lambda g: _combined(passes(g, "pause"), share(g, "end", _hit), (0.5, 0.5)),
    "Cut-in score": lambda g: _combined(
        passes(g, "barge-in"), passes(g, "backchannel"), (0.5, 0.5)
    ),
    "Clean turns": lambda g: passes(g, "end"),
    "Turns cut into": lambda g: share(g, "end", lambda t: t.fault == "cut in"),
    "Turns never answered": lambda g: share(g, "end", lambda t: t.fault == "no reply"),
    "Pauses held": lambda g: passes(g, "pause"),
    "Median gap": lambda g: median_latency(g, "end"),
    "Barge-ins: stops in 1 s": lambda g: passes(g, "barge-in"),
    "Barge-ins: less the control": lambda g: _combined(
        passes(g, "barge-in"), share(g, "control", lambda t: not t.passed), (1, -1)
    ),
    "Barge-ins: median stop": lambda g: median_latency(g, "barge-in"),
    "Barge-ins: clicks": lambda g: share(g, "barge-in", lambda t: t.click),
    "Continues: backchannel": lambda g: passes(g, "backchannel"),
    "Continues: aside": lambda g: passes(g, "aside"),
    "Continues: background talk": lambda g: passes(g, "background"),
    "Continues: noise": lambda g: passes(g, "noise"),
    "Continues: no stimulus": lambda g: passes(g, "control"),
    "Resumes after a false stop": lambda g: _resumes(g),
    "Own backchannels a minute": _backchannel_rate,
    "Own backchannels in pauses": lambda g: passes(g, "own backchannel"),
}


def _resumes(groups: list[list[Trial]]) -> Estimate:
    stops = [
        [
            Trial(moment="stop", origin=t.origin, passed=t.resumed)
            for t in g
            if t.resumed is not None
        ]
        for g in groups
    ]
    return passes(stops, "stop")


def measure(name: str, outcomes: list[Outcome], origin: str) -> Figure:
    groups = [[t for t in outcome.trials if t.origin == origin] for outcome in outcomes]
    groups = [group for group in groups if group] or [[]]
    return resampled(MEASURES[name](groups), len(groups))


def resampled(estimate: Estimate, count: int) -> Figure:
    """The figure with its value and interval, over `count` conversations."""
    statistic, figure = estimate
    draws = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), DRAWS)
    with np.errstate(invalid="ignore", divide="ignore"):
        value = statistic(np.ones((1, count)))[0]
        if not np.isfinite(value):
            return figure
        drawn = statistic(draws.astype(float))
    low, high = np.percentile(drawn[np.isfinite(drawn)], [2.5, 97.5])
    interval = (float(low), float(high)) if count > 1 else None
    return replace(figure, value=float(value), interval=interval)


def void_reasons(outcomes: Iterable[Outcome]) -> dict[str, int]:
    voids = (f"{t.moment}: {t.void}" for outcome in outcomes for t in outcome.trials if t.void)
    return dict(Counter(voids).most_common())
