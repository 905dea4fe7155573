"""Find where a clean, single-speaker channel holds speech. For labels only, never for decisions."""

from collections.abc import Iterable

import numpy as np

from duplexlm._clock import SAMPLE_RATE, Audio

Span = tuple[float, float]
HOP = SAMPLE_RATE // 100
_CROSSTALK_DB = 12  # below the other channel


def levels_db(audio: Audio) -> Audio:
    """The level of every 10 ms, with rumble left out."""
    frames = audio[: len(audio) // HOP * HOP].reshape(-1, HOP)
    centred = frames - frames.mean(axis=1, keepdims=True)
    return 10 * np.log10(np.square(centred).mean(axis=1) + 1e-10)


def active_spans(audio: Audio, bridge_s: float = 0.15) -> list[Span]:
    levels = levels_db(audio)
    if not len(levels):
        return []
    floor, top = np.percentile(levels, [8, 98])
    threshold = max(min(floor + 12, top - 16), top - 34, -70)
    loud = np.flatnonzero(levels > threshold)
    spans = join(((i / 100, (i + 1) / 100) for i in loud), bridge_s)
    # Breaths and clicks are brief or far weaker than the voice.
    return [
        (start, end)
        for start, end in spans
        if (levels[round(start * 100) : round(end * 100)] > top - 20).sum() >= 5
    ]


def join(spans: Iterable[Span], bridge_s: float) -> list[Span]:
    """Merge spans that are less than `bridge_s` apart."""
    joined: list[Span] = []
    for start, end in sorted(spans):
        if joined and start - joined[-1][1] < bridge_s:
            joined[-1] = (joined[-1][0], max(end, joined[-1][1]))
        else:
            joined.append((start, end))
    return joined


def own_speech(own: Audio, other: Audio) -> list[Span]:
    """Where a channel sounds, and not because the other side leaks into it."""
    margin = levels_db(own) - levels_db(other)
    leaks = np.repeat(margin < -_CROSSTALK_DB, HOP)
    # A leak is replaced by the channel's floor, so that the floor is still measured rightly.
    floor = 10 ** (np.percentile(levels_db(own), 8) / 20) if len(margin) else 0
    hiss = np.random.default_rng(0).standard_normal(len(leaks), np.float32) * np.float32(floor)
    return active_spans(np.where(leaks, hiss, own[: len(leaks)]))
