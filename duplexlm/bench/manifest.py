"""Read scenes from a manifest, or cut them from a stereo call. docs/bench.md has both formats."""

import dataclasses
import json
import math
from collections import Counter
from dataclasses import replace
from itertools import cycle, pairwise
from pathlib import Path
from typing import Any, get_args

from duplexlm._audio import read_excerpt
from duplexlm._clock import SAMPLE_RATE
from duplexlm._errors import DuplexError, gist
from duplexlm.bench.scene import LONGEST_CLIP_S, Kind, Origin, Scene, Split, Step, compose
from duplexlm.train.activity import join, own_speech
from duplexlm.train.corpus import LONGEST_S
from duplexlm.train.floor import find_floor
from duplexlm.train.transcripts import AGENT, USER, read_transcript, transcript_path

FORMAT_VERSION = 1
SHIPPED = Path(__file__).with_name("scenes") / "manifest.json"
_MOST_STEPS = 50
_RANGES = {"start": (0, math.inf), "end": (0, math.inf), "after": (0, 20), "level_db": (-60, 30)}
_LONGEST_PAUSE_S = 5.5
_ANSWERED_WITHIN_S = 5
_MARGIN_S = 0.3


def read_manifest(path: Path) -> list[Scene]:
    where = ""
    try:
        manifest = json.loads(path.read_bytes())
        if not isinstance(manifest["format_version"], int | float):
            raise TypeError("`format_version` must be a number")
        if manifest["format_version"] > FORMAT_VERSION:
            raise DuplexError(
                f"{path}: is in format {manifest['format_version']}, but this duplexlm reads up to "
                f"{FORMAT_VERSION}. Upgrade duplexlm."
            )
        scenes = []
        for number, fields in enumerate(manifest["scenes"], start=1):
            where = f"scene {number}: "
            scenes.append(_scene(fields, path.parent))
    except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        cause = f"no {error} key" if isinstance(error, KeyError) else gist(error)
        raise DuplexError(
            f"{path}: not a manifest of scenes ({where}{cause}). {SHIPPED} is an example."
        ) from error
    for name, count in Counter(scene.id for scene in scenes).most_common(1):
        if count > 1:
            raise DuplexError(f"{path}: {count} scenes have the id {name!r}. Give each its own.")
    tune, test = (
        {step.speaker for s in scenes if s.split == split for step in s.steps if step.speaker}
        for split in ("tune", "test")
    )
    if tune & test:
        raise DuplexError(
            f"{path}: speaker {min(tune & test)!r} is in both the tune and the test split. "
            "Keep each speaker in one."
        )
    return scenes


def _scene(fields: dict[str, Any], folder: Path) -> Scene:
    _check_keys(fields, Scene)
    if not (isinstance(fields["id"], str) and isinstance(fields["set"], str)):
        raise ValueError("`id` and `set` must be strings")
    steps = [_step(step, folder) for step in fields["steps"]]
    scene = replace(Scene(**fields), steps=steps)
    _check_choice("split", scene.split, Split)
    if not scene.steps or scene.steps[0].kind != "turn" or len(scene.steps) > _MOST_STEPS:
        raise ValueError(f"it must begin with a turn, and have {_MOST_STEPS} steps at most")
    return scene


def _step(fields: dict[str, Any], folder: Path) -> Step:
    _check_keys(fields, Step)
    given = {name: value for name, value in fields.items() if value is not None}
    _check_choice("kind", given["kind"], Kind)
    _check_choice("origin", given.get("origin", "real"), Origin)
    for name, (least, most) in _RANGES.items():
        value = given.get(name, 0)
        if not (isinstance(value, int | float) and least <= value <= most and value < math.inf):
            raise ValueError(f"`{name}` must be a number from {least} to {most}, not {value!r}")
    if not isinstance(given.get("channel", 0), int) or given.get("channel", 0) < 0:
        raise ValueError("`channel` must be a whole number from 0")
    if not isinstance(given.get("speaker", ""), str):
        raise ValueError("`speaker` must be a string")
    if (given["kind"] == "control") == ("audio" in given):
        raise ValueError("every step but a control needs `audio`, and a control has none")
    if "audio" in given:
        given["audio"] = folder / given["audio"]
    if "speech" in given:
        spans = given["speech"] = [(float(start), float(end)) for start, end in given["speech"]]
        times = [0, *(time for span in spans for time in span)]
        if not all(a <= b for a, b in pairwise(times)) or any(b - a < 0.01 for a, b in spans):
            raise ValueError("`speech` must be [start, end] pairs in rising order")
    return Step(**given)


def _check_keys(fields: object, kind: type[Scene | Step]) -> None:
    name, known = kind.__name__.lower(), [field.name for field in dataclasses.fields(kind)]
    if not isinstance(fields, dict):
        raise TypeError(f"a {name} must be an object")
    if unknown := fields.keys() - known:
        raise ValueError(f"a {name} has no key {min(unknown)!r}, only {', '.join(known)}")


def _check_choice(name: str, value: object, choices: Any) -> None:
    if value not in get_args(choices):
        raise ValueError(f"`{name}` must be one of {', '.join(get_args(choices))}, not {value!r}")


def scenes_of_call(path: Path, name: str, agent_channel: int) -> list[Scene]:
    """Only times are needed, so any language will do."""
    channels = read_excerpt(path, 0, None, LONGEST_S)
    if channels.shape[1] != 2:
        raise DuplexError(
            f"{path}: has {channels.shape[1]} channel(s). A call needs two, one for each side; "
            "list single clips in a manifest instead."
        )
    agent, user = channels[:, agent_channel], channels[:, 1 - agent_channel]
    transcript = transcript_path(path)
    words = read_transcript(transcript, agent_channel).words if transcript else []
    agent_speech, user_speech = (
        join([(w.start, w.end) for w in words if w.speaker == who and w.end > w.start], 0.15)
        or own_speech(own, other)
        for who, own, other in ((AGENT, agent, user), (USER, user, agent))
    )
    floor, seconds = find_floor(agent_speech, user_speech), len(user) / SAMPLE_RATE

    def step(kind: Kind, start: float, end: float) -> Step:
        inside = [(a, b) for a, b in user_speech if start <= a and b <= end]
        earliest = max((b for _, b in user_speech if b <= start), default=0)
        latest = min((a for a, _ in user_speech if a >= end), default=seconds)
        begin = max(earliest, start - _MARGIN_S)
        return Step(
            kind=kind,
            audio=path,
            channel=1 - agent_channel,
            start=begin,
            end=min(latest, end + _MARGIN_S, seconds),
            speech=[(a - begin, b - begin) for a, b in inside],
            speaker=name,
        )

    turns = []
    for start, end in floor.user_turns:
        # Only an answer shows that a turn was over, and nobody keeps the floor for ever in silence.
        inside = [(a, b) for a, b in user_speech if start <= a <= b <= end]
        start = join(inside, _LONGEST_PAUSE_S)[-1][0]
        answered = any(-0.5 < a - end < _ANSWERED_WITHIN_S for a, _ in floor.agent_turns)
        if answered and end - start < LONGEST_CLIP_S - 1:
            turns.append(step("turn", start, end))
    if not turns:
        raise DuplexError(
            f"{path}: has no turn of the user's that the agent answered. Check that each side has "
            "a channel to itself, and --agent-channel."
        )
    backchannels = [step("backchannel", *span) for span in floor.user_backchannels]
    return compose(name, "calls", turns, cycle(_overlaps(backchannels)))


def _overlaps(backchannels: list[Step]) -> list[list[Step]]:
    """The caller's own backchannels, between controls and the shipped noises."""
    noises = [
        step for scene in read_manifest(SHIPPED) for step in scene.steps if step.kind == "noise"
    ]
    others = cycle(
        s for noise in noises for s in (Step(kind="control"), replace(noise, speaker=None))
    )
    own = [[backchannel] for backchannel in backchannels] or [[]] * len(noises)
    return [[*first, other] for first, other in zip(own * 2, others, strict=False)]
