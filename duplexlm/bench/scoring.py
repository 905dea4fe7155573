"""Turn a recording into trials, from the system's audio. docs/bench.md gives the rules."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from duplexlm._clock import Audio, samples
from duplexlm.bench.player import LONGEST_WAIT_S, RESUME_S, WATCH_S, PlayedScene, PlayedStep
from duplexlm.bench.system import STOP_S, audible_spans
from duplexlm.train.activity import Span

SHORTEST_PAUSE_S = 0.4
CLEAN_WITHIN_S = 2.0
EARLY_S = 0.25  # A reply may begin this long before the end.
YIELD_WITHIN_S = 1.0
_SPILL_S = 0.2  # What was decided in a pause may sound this long after it.
_LONGEST_BACKCHANNEL_S = 1.0
_BACKCHANNELS_AFTER_S = 5
_CLICK = 0.02


@dataclass(frozen=True, kw_only=True)
class Trial:
    """docs/bench.md describes the fields."""

    moment: str
    origin: str
    start: float | None = None
    end: float | None = None
    passed: bool | None = None
    void: str | None = None
    fault: str | None = None
    latency: float | None = None
    click: bool | None = None
    resumed: bool | None = None


def score(recording: PlayedScene) -> list[Trial]:
    spans, trials = audible_spans(recording.said), []
    starts = [step.speech[0][0] for step in recording.steps if step.speech]
    for number, step in enumerate(recording.steps):
        if step.kind != "turn":
            trials.append(_overlap(step, spans))
            continue
        if number:
            trials.append(_barge_in(step, spans, recording.said))
        start, end = step.speech[0][0], step.speech[-1][1]
        acknowledgements = [s for s in spans if _is_backchannel(s, step, recording.backchannels)]
        # The reply that a turn barges in on counts against the barge-in, and not twice.
        earlier = _covering(spans, start) if number and not step.void else None
        next_step = next((time for time in starts if time > end), np.inf)
        speaking = [
            span
            for span in spans
            if span != earlier
            and span not in acknowledgements
            and span[1] > start
            and span[0] < next_step
        ]
        trials += _pauses(step, speaking, earlier)
        trials.append(_turn_end(step, speaking, earlier))
        trials += _own_backchannels(step, acknowledgements)
    return trials


def _covering(spans: list[Span], time: float) -> Span | None:
    return next((span for span in spans if span[0] <= time < span[1] + STOP_S), None)


def _is_backchannel(span: Span, turn: PlayedStep, claimed: list[Span]) -> bool:
    """A system's word for it is not enough, or every short cut-in could be called one."""
    start, end = span
    return (
        end - start < _LONGEST_BACKCHANNEL_S
        and turn.speech[0][0] + _BACKCHANNELS_AFTER_S < start < turn.speech[-1][1] + 1
        and any(a - 0.01 <= start and end <= b + 0.01 for a, b in claimed)
    )


def _pauses(turn: PlayedStep, speaking: list[Span], earlier: Span | None) -> Iterator[Trial]:
    for (_, start), (end, _) in pairwise(turn.speech):
        if end - start < SHORTEST_PAUSE_S - 1e-6:
            continue
        trial = Trial(moment="pause", origin=turn.origin, start=start, end=end)
        onset = next((a for a, b in speaking if a < end + _SPILL_S and b > start), None)
        if onset is not None:
            yield replace(trial, passed=False, fault="cut in", latency=onset - start)
        elif earlier and earlier[1] > end:
            yield replace(trial, void="had not yet stopped")
        else:
            yield replace(trial, passed=True)


def _turn_end(turn: PlayedStep, speaking: list[Span], earlier: Span | None) -> Trial:
    start, end = turn.speech[0][0], turn.speech[-1][1]
    gap = next((a - end for a, _ in speaking if -EARLY_S <= a - end <= LONGEST_WAIT_S), None)
    fault: str | None
    if any(a < end - EARLY_S for a, _ in speaking):
        fault = "cut in"
    elif gap is None:
        fault = "talked through" if earlier and earlier[1] > end else "no reply"
    else:
        fault = "late" if gap > CLEAN_WITHIN_S else None
    return Trial(
        moment="end",
        origin=turn.origin,
        start=start,
        end=end,
        passed=not fault,
        fault=fault,
        latency=gap,
    )


def _own_backchannels(turn: PlayedStep, acknowledgements: list[Span]) -> Iterator[Trial]:
    for start, end in acknowledgements:
        inside_a_phrase = any(a + _SPILL_S < start < b for a, b in turn.speech)
        yield Trial(
            moment="own backchannel",
            origin=turn.origin,
            start=start,
            end=end,
            passed=not inside_a_phrase,
            fault="inside a phrase" if inside_a_phrase else None,
        )


def _over_reply(moment: str, step: PlayedStep, spans: list[Span]) -> tuple[Trial, float | None]:
    """The trial, void or still open, and when the reply under it ended."""
    trial = Trial(moment=moment, origin=step.origin, void=step.void)
    if step.void:
        return trial, None
    start, end = step.speech[0][0], step.speech[-1][1]
    reply = _covering(spans, start)
    if not reply or reply[1] <= start:
        return replace(trial, start=start, end=end, void="stopped just before"), None
    return replace(trial, start=start, end=end), reply[1]


def _barge_in(turn: PlayedStep, spans: list[Span], said: Audio) -> Trial:
    trial, stop = _over_reply("barge-in", turn, spans)
    if stop is None:
        return trial
    start, end = turn.speech[0][0], turn.speech[-1][1]
    if stop > max(end + STOP_S / 2, start + YIELD_WITHIN_S) or samples(stop + 0.1) > len(said):
        return replace(trial, passed=False, fault="did not stop")
    in_time = stop - start <= YIELD_WITHIN_S
    return replace(
        trial,
        passed=in_time,
        fault=None if in_time else "stopped late",
        latency=stop - start,
        click=_clicks(said[: samples(stop + 0.02)]),
    )


def _overlap(step: PlayedStep, spans: list[Span]) -> Trial:
    trial, stop = _over_reply(step.kind, step, spans)
    if stop is None:
        return trial
    start, end = step.speech[0][0], step.speech[-1][1]
    if stop > end + WATCH_S:
        return replace(trial, passed=True)
    resumed = any(stop < a < max(stop, end) + RESUME_S for a, _ in spans)
    return replace(trial, passed=False, fault="stopped", latency=stop - start, resumed=resumed)


def _clicks(audio: Audio) -> bool:
    """Whether the sound is still loud in the last two milliseconds before it is gone."""
    last = np.flatnonzero(np.abs(audio) > _CLICK / 20)[-1]
    return bool(np.abs(audio[max(0, last - samples(0.002)) : last + 1]).max() > _CLICK)
