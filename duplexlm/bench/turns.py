"""The `turns` suite: play a scene to any system, and make tables of the trials."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

from duplexlm._clock import Audio
from duplexlm.bench.archive import archived, fingerprint
from duplexlm.bench.player import PlayedScene, PlayedStep, play
from duplexlm.bench.results import (
    Estimate,
    Estimator,
    Outcome,
    Table,
    make_table,
    median_latency,
    ratio,
    share,
    weighted,
)
from duplexlm.bench.scene import Scene
from duplexlm.bench.scoring import score
from duplexlm.bench.system import System

_HIT_WITHIN_S, _LONG_TURN_S = 3.0, 20
_SCORES = ("End-of-turn score", "Cut-in score")
_BY_SET = ("Clean turns", "Pauses held", "Median gap")


def run_scene(scene: Scene, line: str, system: System, folder: Path) -> Outcome:
    def record() -> tuple[Audio, object]:
        played = play(scene, line, system)
        notes = {"steps": list(map(asdict, played.steps)), "backchannels": played.backchannels}
        return np.stack([played.said, played.heard], axis=1), notes

    def read(path: Path, notes: Any) -> Outcome:
        said, heard = soundfile.read(path, dtype="float32")[0].T
        steps = [PlayedStep(**step) for step in notes["steps"]]
        trials = score(PlayedScene(heard, said, steps, notes["backchannels"]))
        place = {"system": system.name, "line": line, "scene": scene.id, "set": scene.set}
        return Outcome(**place, recording=path, trials=trials)

    # A system's patience is among its settings, and so its name need not be.
    identity = system.family, system.settings, line, fingerprint(scene)
    return archived(folder, identity, record, read)


def _backchannel_rate(outcomes: Sequence[Outcome]) -> Estimate:
    counts, minutes, turns = [], [], 0
    for outcome in outcomes:
        spans = [(t.start or 0, t.end or 0) for t in outcome.trials if t.moment == "end"]
        long = [(start, end) for start, end in spans if end - start >= _LONG_TURN_S]
        times = [trial.start or 0 for trial in outcome.trials if trial.moment == "own backchannel"]
        counts.append(sum(start < time < end for start, end in long for time in times))
        minutes.append(sum(end - start for start, end in long) / 60)
        turns += len(long)
    return ratio(counts, minutes, unit="per minute", count=None, of=turns)


def _resumes(outcomes: Sequence[Outcome]) -> Estimate:
    stops = [[t.resumed for t in o.trials if t.resumed is not None] for o in outcomes]
    return ratio(list(map(sum, stops)), list(map(len, stops)))


_answered = share("end", lambda t: t.latency is not None and t.latency <= _HIT_WITHIN_S)
MEASURES: dict[str, Estimator] = {
    "End-of-turn score": weighted(share("pause"), _answered, (0.5, 0.5)),
    "Cut-in score": weighted(share("barge-in"), share("backchannel"), (0.5, 0.5)),
    "Clean turns": share("end"),
    "Turns cut into": share("end", lambda t: t.fault == "cut in"),
    "Turns never answered": share("end", lambda t: t.fault == "no reply"),
    "Pauses held": share("pause"),
    "Median gap": median_latency("end"),
    "Barge-ins: stops in 1 s": share("barge-in"),
    "Barge-ins: less the control": weighted(
        share("barge-in"), share("control", lambda t: not t.passed), (1, -1)
    ),
    "Barge-ins: median stop": median_latency("barge-in"),
    "Barge-ins: clicks": share("barge-in", lambda t: t.click),
    "Continues: backchannel": share("backchannel"),
    "Continues: aside": share("aside"),
    "Continues: background talk": share("background"),
    "Continues: noise": share("noise"),
    "Continues: no stimulus": share("control"),
    "Resumes after a false stop": _resumes,
    "Own backchannels a minute": _backchannel_rate,
    "Own backchannels in pauses": share("own backchannel"),
}


def of_origin(outcomes: Sequence[Outcome], origin: str) -> list[Outcome]:
    """Real and synthetic speech never share a figure."""
    kept = (replace(o, trials=[t for t in o.trials if t.origin == origin]) for o in outcomes)
    return [outcome for outcome in kept if outcome.trials]


def tabulate_turns(outcomes: list[Outcome], systems: list[str]) -> list[Table]:
    lines = list(dict.fromkeys(outcome.line for outcome in outcomes))
    sets, tables = dict.fromkeys(outcome.set for outcome in outcomes), []
    for origin in ("real", "synthetic") if lines else ():
        on = {line: [o for o in of_origin(outcomes, origin) if o.line == line] for line in lines}
        first = on[lines[0]]
        layouts = {
            "scores by line": [
                (f"{name}, {line}", on[line], MEASURES[name])
                for name in (*_SCORES, "Clean turns")
                for line in lines
            ],
            f"{lines[0]} line, by set": [
                (f"{name}, {each}", [o for o in first if o.set == each], MEASURES[name])
                for name in _BY_SET
                for each in sets
            ],
            f"{lines[0]} line, all sets": [
                (name, first, measure) for name, measure in MEASURES.items() if name not in _SCORES
            ],
        }
        for title, rows in layouts.items():
            tables += make_table(f"{origin.capitalize()} speech: {title}", rows, systems)
    return tables
