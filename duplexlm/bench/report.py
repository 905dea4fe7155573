"""All that a run found: as JSON, and as one HTML file with the worst failures to listen to."""

import base64
import io
import json
import platform
from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from importlib.metadata import version
from itertools import chain, groupby, zip_longest
from pathlib import Path
from typing import Any

import jinja2
import matplotlib.figure
import numpy as np
import soundfile
from matplotlib.ticker import PercentFormatter

from duplexlm._clock import SAMPLE_RATE, Audio, samples
from duplexlm._files import atomic
from duplexlm.bench.answers.suite import tabulate_answers
from duplexlm.bench.baselines import CONTROLS
from duplexlm.bench.probe import ProbeOutcome, tabulate_marks
from duplexlm.bench.results import Figure, Outcome, Table, cell, figure_of
from duplexlm.bench.scoring import Trial
from duplexlm.bench.system import System
from duplexlm.bench.turns import MEASURES, of_origin, tabulate_turns
from duplexlm.bench.voices.suite import Said, tabulate_voices

FORMAT_VERSION = 1
NOTE = (
    "Each figure has its count and, below it, a 95% interval from resampling whole conversations. "
    "* Over a fifth of its trials were void."
)
_PACKAGES = ("duplexlm", "torch", "onnxruntime", "transformers", "numpy")
_MARKED_SETS = ("Groups", "Asides", "Orders", "Speaking up", "Long conversations")
_FAILURES_PER_SYSTEM = 8
_BEFORE_S, _AFTER_S, _LONGEST_S = 2.5, 3.0, 14.0
_BARS = 400


@dataclass(frozen=True)
class CurvePoint:
    system: str
    family: str
    gap: Figure
    cut_in: Figure


@dataclass(frozen=True, kw_only=True)
class BenchResults:
    versions: dict[str, str]
    settings: dict[str, Any]
    systems: dict[str, dict[str, Any]]
    tables: list[Table]
    curve: list[CurvePoint]
    voids: dict[str, dict[str, int]]
    conversations: list[Outcome]
    answers: list[ProbeOutcome]
    voices: list[Said]

    def save(self, path: Path) -> None:
        def relative(recording: Path) -> str:
            return recording.relative_to(path.parent).as_posix()

        content = {"format_version": FORMAT_VERSION} | asdict(self)
        with atomic(path) as partial:
            partial.write_text(json.dumps(content, indent=1, default=relative), encoding="utf-8")


def summarise(
    outcomes: list[Outcome],
    answers: list[ProbeOutcome],
    voices: list[Said],
    families: list[list[System]],
    settings: dict[str, Any],
) -> BenchResults:
    """The first system of each family is the one in the tables."""
    main = [family[0].name for family in families]
    everyone = [system for family in families for system in family]
    origins = {trial.origin for o in outcomes for trial in o.trials if trial.moment == "end"}
    origin, curve = min(origins, default=""), []  # real, if there is any
    for system in everyone:
        its = [o for o in outcomes if (o.system, o.line) == (system.name, outcomes[0].line)]
        its = of_origin(its, origin)
        gap, cut_in = (figure_of(MEASURES[name], its) for name in ("Median gap", "Turns cut into"))
        if gap.value is not None:
            curve.append(CurvePoint(system.name, system.family, gap, cut_in))
    return BenchResults(
        versions={name: version(name) for name in _PACKAGES}
        | {"python": platform.python_version(), "platform": platform.platform()},
        settings=settings
        | ({"curve": f"{origin} speech, {outcomes[0].line} line"} if curve else {}),
        systems={system.name: system.settings for system in everyone},
        tables=tabulate_turns(outcomes, main)
        + tabulate_answers(answers)
        + [table for title in _MARKED_SETS for table in tabulate_marks(answers, title)]
        + tabulate_voices(voices),
        curve=curve,
        voids={n: void_reasons(o for o in (*outcomes, *answers) if o.system == n) for n in main},
        conversations=outcomes,
        answers=answers,
        voices=voices,
    )


def void_reasons(outcomes: Iterable[Outcome]) -> dict[str, int]:
    voids = (f"{t.moment}: {t.void}" for outcome in outcomes for t in outcome.trials if t.void)
    return dict(Counter(voids).most_common())


@dataclass(frozen=True, kw_only=True)
class _FailedTrial:
    outcome: Outcome
    trial: Trial
    start: float
    seconds: float
    lanes: list[str]  # SVG paths: the user, then the system
    audio: str


def write_report(summary: BenchResults, path: Path) -> None:
    template = Path(__file__).with_name("report.html").read_text(encoding="utf-8")
    shown = [name for name in summary.voids if name not in CONTROLS] or list(summary.voids)
    method = {key: getattr(summary, key) for key in ("versions", "settings", "systems")}
    page = jinja2.Template(template, autoescape=True, trim_blocks=True, lstrip_blocks=True).render(
        summary=summary,
        note=NOTE,
        cell=cell,
        bars=_BARS,
        curve=_data_url("image/svg+xml", _curve(summary.curve)),
        failures={n: _worst(summary.conversations, n) for n in shown if summary.conversations},
        method=json.dumps(method, indent=1),
    )
    with atomic(path) as partial:
        partial.write_text(page, encoding="utf-8", errors="replace")


def _data_url(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def _curve(points: list[CurvePoint]) -> bytes:
    figure = matplotlib.figure.Figure(figsize=(8, 4.5), layout="constrained")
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


def _worst(outcomes: list[Outcome], system: str) -> list[_FailedTrial]:
    """The moments take turns, so that one kind of failure does not hide the others."""
    failed = [(o, t) for o in outcomes if o.system == system for t in o.trials if t.passed is False]
    failed.sort(key=lambda pair: (pair[1].moment, -_badness(pair[1])))
    by_moment = [list(group) for _, group in groupby(failed, lambda pair: pair[1].moment)]
    chosen = list(filter(None, chain.from_iterable(zip_longest(*by_moment))))
    return [_failure(*pair) for pair in chosen[:_FAILURES_PER_SYSTEM]]


def _failure(outcome: Outcome, trial: Trial) -> _FailedTrial:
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
    return _FailedTrial(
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
