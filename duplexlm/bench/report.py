"""One HTML file with the tables, the curve, and the worst failures to look at and listen to."""

import base64
import io
import json
from dataclasses import dataclass
from itertools import chain, groupby, zip_longest
from pathlib import Path

import jinja2
import numpy as np
import soundfile
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from duplexlm._clock import SAMPLE_RATE, Audio, samples
from duplexlm._files import atomic
from duplexlm.bench.results import Outcome
from duplexlm.bench.scoring import Trial
from duplexlm.bench.scripted import CONTROLS
from duplexlm.bench.summary import NOTE, Point, Summary
from duplexlm.bench.tables import cell

_FAILURES_PER_SYSTEM = 8
_BEFORE_S, _AFTER_S, _LONGEST_S = 2.5, 3.0, 14.0
_BARS = 400


@dataclass(frozen=True, kw_only=True)
class _Failure:
    outcome: Outcome
    trial: Trial
    start: float
    seconds: float
    lanes: list[str]  # SVG paths: the user, then the system
    audio: str


def write_report(summary: Summary, path: Path) -> None:
    template = Path(__file__).with_name("report.html").read_text(encoding="utf-8")
    shown = [name for name in summary.voids if name not in CONTROLS] or list(summary.voids)
    page = jinja2.Template(template, autoescape=True, trim_blocks=True, lstrip_blocks=True).render(
        summary=summary,
        note=NOTE,
        cell=cell,
        bars=_BARS,
        curve=_data_url("image/svg+xml", _curve(summary.curve)),
        failures={
            name: _worst(summary.conversations, name) for name in shown if summary.conversations
        },
        method=json.dumps(
            {
                "versions": summary.versions,
                "settings": summary.settings,
                "systems": summary.systems,
            },
            indent=1,
        ),
    )
    with atomic(path) as partial:
        partial.write_text(page, encoding="utf-8", errors="replace")


def _data_url(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def _curve(points: list[Point]) -> bytes:
    figure = Figure(figsize=(8, 4.5), layout="constrained")
    axes = figure.subplots()
    for family, group in groupby(points, lambda point: point.family):
        members = list(group)
        ordered = sorted(
            (1000 * (p.gap.value or 0), p.cut_in.value or 0, p.system) for p in members
        )
        gaps, shares, _ = zip(*ordered, strict=True)
        (line,) = axes.plot(gaps, shares, "x" if family in CONTROLS else "o-", linewidth=1.5)
        for gap, share, name in ordered:
            is_main = name == members[0].system
            axes.annotate(
                name if is_main else name.rpartition("@")[2],
                (gap, share),
                xytext=(6, 5),
                textcoords="offset points",
                color=line.get_color(),
                weight="bold" if is_main else "normal",
                size=9,
                parse_math=False,
            )
    axes.set(xlabel="Median gap (ms)", ylabel="Turns cut into", ylim=(-0.02, None))
    axes.set_xlim(left=min(0, axes.get_xlim()[0]))
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(svg := io.BytesIO(), format="svg", metadata={"Date": None})
    return svg.getvalue()


def _badness(trial: Trial) -> float:
    """Cut-ins and false stops are worse the sooner they come; replies and stops, the later."""
    if trial.latency is None:
        return np.inf
    return trial.latency if trial.moment in ("end", "barge-in") else -trial.latency


def _worst(outcomes: list[Outcome], system: str) -> list[_Failure]:
    """The moments take turns, so that one kind of failure does not hide the others."""
    failed = [(o, t) for o in outcomes if o.system == system for t in o.trials if t.passed is False]
    failed.sort(key=lambda pair: (pair[1].moment, -_badness(pair[1])))
    by_moment = [list(group) for _, group in groupby(failed, lambda pair: pair[1].moment)]
    chosen = list(filter(None, chain.from_iterable(zip_longest(*by_moment))))
    return [_failure(*pair) for pair in chosen[:_FAILURES_PER_SYSTEM]]


def _failure(outcome: Outcome, trial: Trial) -> _Failure:
    assert trial.start is not None and trial.end is not None
    start = max(0, trial.start - _BEFORE_S)
    if trial.moment == "end":
        start = max(start, trial.end + _AFTER_S - _LONGEST_S)
    end = min(trial.end + _AFTER_S, start + _LONGEST_S)
    both, _ = soundfile.read(
        outcome.recording, start=samples(start), stop=samples(end), dtype="float32"
    )
    both /= np.abs(both).max(axis=0).clip(min=0.02)
    mix = (both @ [0.35, 0.55]).astype(np.float32)
    soundfile.write(mp3 := io.BytesIO(), mix, SAMPLE_RATE, format="MP3", compression_level=0.8)
    return _Failure(
        outcome=outcome,
        trial=trial,
        start=start,
        seconds=len(both) / SAMPLE_RATE,
        lanes=[_lane(both[:, 1], middle=25), _lane(both[:, 0], middle=75)],
        audio=_data_url("audio/mpeg", mp3.getvalue()),
    )


def _lane(audio: Audio, middle: int) -> str:
    heights = [0.3 + 23 * np.abs(part).max() for part in np.array_split(audio, _BARS)]
    return "".join(f"M{x + 0.5} {middle - h:.1f}v{2 * h:.1f}" for x, h in enumerate(heights))
