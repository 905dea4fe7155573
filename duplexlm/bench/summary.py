"""Everything that a run found, and its JSON form."""

import json
import platform
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from duplexlm._files import atomic
from duplexlm.bench.answers.suite import Answered
from duplexlm.bench.answers.tables import tabulate_answers
from duplexlm.bench.conduct.suite import tabulate_conduct
from duplexlm.bench.results import Figure, Outcome, measure, void_reasons
from duplexlm.bench.system import System
from duplexlm.bench.tables import Table, tabulate
from duplexlm.bench.voices.suite import Said
from duplexlm.bench.voices.tables import tabulate_voices

FORMAT_VERSION = 1
NOTE = (
    "Each figure has its count and, below it, a 95% interval from resampling whole conversations. "
    "* Over a fifth of its trials were void."
)
_PACKAGES = ("duplexlm", "torch", "onnxruntime", "transformers", "numpy")


@dataclass(frozen=True, kw_only=True)
class Point:
    system: str
    family: str
    gap: Figure
    cut_in: Figure


@dataclass(frozen=True, kw_only=True)
class Summary:
    versions: dict[str, str]
    settings: dict[str, Any]
    systems: dict[str, dict[str, Any]]
    tables: list[Table]
    curve: list[Point]
    voids: dict[str, dict[str, int]]
    conversations: list[Outcome]
    answers: list[Answered]
    voices: list[Said]

    def save(self, path: Path) -> None:
        def relative(recording: Path) -> str:
            return recording.relative_to(path.parent).as_posix()

        content = {"format_version": FORMAT_VERSION} | asdict(self)
        with atomic(path) as partial:
            partial.write_text(json.dumps(content, indent=1, default=relative), encoding="utf-8")


def summarise(
    outcomes: list[Outcome],
    answers: list[Answered],
    voices: list[Said],
    families: list[list[System]],
    settings: dict[str, Any],
) -> Summary:
    """The first system of each family is the one in the tables."""
    main = [family[0].name for family in families]
    everyone = [system for family in families for system in family]
    played = {s.name: [o for o in outcomes if o.system == s.name] for s in everyone}
    origins = {
        trial.origin for outcome in outcomes for trial in outcome.trials if trial.moment == "end"
    }
    origin, curve = min(origins, default=""), []  # real, if there is any
    for system in everyone:
        on_first_line = [o for o in played[system.name] if o.line == outcomes[0].line]
        gap, cut_in = (measure(m, on_first_line, origin) for m in ("Median gap", "Turns cut into"))
        if gap.value is not None:
            curve.append(Point(system=system.name, family=system.family, gap=gap, cut_in=cut_in))
    return Summary(
        versions={name: version(name) for name in _PACKAGES}
        | {"python": platform.python_version(), "platform": platform.platform()},
        settings=settings
        | ({"curve": f"{origin} speech, {outcomes[0].line} line"} if curve else {}),
        systems={system.name: system.settings for system in everyone},
        tables=tabulate(outcomes, main)
        + tabulate_answers(answers)
        + tabulate_conduct(answers)
        + tabulate_voices(voices),
        curve=curve,
        voids={n: void_reasons(o for o in (*outcomes, *answers) if o.system == n) for n in main},
        conversations=outcomes,
        answers=answers,
        voices=voices,
    )
