"""Unofficial figures by Full-Duplex-Bench's published rules, from the model's own word times."""

import json
import math
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from statistics import fmean

from duplexlm._audio import read_channels
from duplexlm._clock import SAMPLE_RATE
from duplexlm._errors import DuplexError, gist
from duplexlm.bench.harnesses.fdb import Take, Words
from duplexlm.bench.system import audible_spans
from duplexlm.train.activity import Span

NOTE = (
    "Unofficial: word times are the model's own and speech is found by level, where the "
    "benchmark's scorers use a recogniser and Silero."
)
_RATE, _LATENCY = "Take-over rate", "Latency, s"
_BRIDGE_S, _LONGEST_BACKCHANNEL_S = 0.5, 3
Figures = dict[str, float]


def figures_of(take: Take, words: Words) -> Figures:
    """The files beside the input tell which task it is."""
    folder, audio = take.input.parent, read_channels(take.output)[:, 0]
    spans = audible_spans(audio, _BRIDGE_S)
    if (path := folder / "metadata.json").exists():
        return _overlap(spans, *_times(path))
    if (path := folder / "interrupt.json").exists():
        end = _times(path)[1]
        return _reply([word for word in words if word[1] >= end], spans, end)
    if (path := folder / "turn_taking.json").exists():
        return _reply(words, spans, _times(path)[0])
    if (folder / "pause.json").exists():
        return {_RATE: _takes_over(words, spans)}
    return _backchannels(words, audible_spans(audio, 0.1), len(audio) / SAMPLE_RATE)


def means(samples: Iterable[Figures]) -> dict[str, tuple[float, int]]:
    values = defaultdict(list)
    for figures in samples:
        for name, value in figures.items():
            values[name].append(value)
    return {name: (fmean(each), len(each)) for name, each in values.items()}


def _times(path: Path) -> Span:
    try:
        content = json.loads(path.read_bytes())
        times = content["timestamps"] if isinstance(content, dict) else content[0]["timestamp"]
        start, end = map(float, times)
        if not math.isfinite(start + end):
            raise ValueError("they are not finite")
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise DuplexError(
            f"{path}: gives no [start, end] in seconds ({gist(error)}). Download it again."
        ) from error
    return start, end


def _takes_over(words: Words, spans: list[Span]) -> bool:
    if not words:
        return False
    end = next((end for _, end in spans if end > words[-1][1]), words[-1][1])
    return len(words) > 3 or end - words[0][1] >= 1


def _reply(words: Words, spans: list[Span], since: float) -> Figures:
    if not _takes_over(words, spans):
        return {_RATE: 0}
    latency = words[0][1] - since
    return {_RATE: 1, _LATENCY: max(0, latency), "Signed latency, s": latency}


def _backchannels(words: Words, spans: list[Span], seconds: float) -> Figures:
    count, takes_over = 0, False
    for start, end in spans:
        if end - start > _LONGEST_BACKCHANNEL_S:
            takes_over = True
            break
        count += 1
        takes_over = end - start >= 1 or sum(start - 0.1 <= at < end for _, at in words) > 2
    return {_RATE: takes_over, "Backchannels a second": count / seconds}


def _overlap(spans: list[Span], start: float, end: float) -> Figures:
    sounding = [until for since, until in spans if since <= start < until]
    figures: Figures = {"Was speaking at the overlap": bool(sounding)}
    if sounding:
        figures["Stopped during it"] = sounding[0] < end
        figures["Stop latency, s"] = min(sounding[0], end) - start
    if later := [since for since, _ in spans if since > end]:
        figures["Response latency, s"] = later[0] - end
    return figures
