"""A scene is one conversation: the user's turns, and what is played over the replies."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import cycle
from pathlib import Path
from typing import Literal

import numpy as np

from duplexlm._audio import read_excerpt
from duplexlm._clock import SAMPLE_RATE, Audio, samples
from duplexlm._errors import DuplexError
from duplexlm.train.activity import Span, active_spans

Kind = Literal["turn", "backchannel", "aside", "background", "noise", "control"]
Origin = Literal["real", "synthetic"]
Split = Literal["test", "tune"]

LONGEST_CLIP_S = 120
_CONTROL_S = 0.5
_TURNS_PER_SCENE = 3


@dataclass(frozen=True)
class Clip:
    audio: Audio
    speech: list[Span]

    @property
    def level_db(self) -> float:
        sounding = np.concatenate([self.audio[samples(a) : samples(b)] for a, b in self.speech])
        return float(10 * np.log10(np.square(sounding).mean() + 1e-12))


@dataclass(frozen=True, kw_only=True)
class Step:
    """docs/bench.md describes the fields."""

    kind: Kind
    audio: Path | None = None
    channel: int | None = None
    start: float = 0.0
    end: float | None = None
    speech: list[Span] | None = None
    after: float = 2.0
    level_db: float | None = None
    speaker: str | None = None
    origin: Origin = "real"

    def read(self) -> Clip:
        if self.audio is None:
            return Clip(np.zeros(samples(_CONTROL_S), np.float32), [(0, _CONTROL_S)])
        channels = read_excerpt(self.audio, self.start, self.end, LONGEST_CLIP_S)
        if (self.channel or 0) >= channels.shape[1]:
            raise DuplexError(f"{self.audio}: has no channel {self.channel}. The first is 0.")
        audio = channels.mean(axis=1) if self.channel is None else channels[:, self.channel].copy()
        # Without the padding, a clip with no silence in it would have no floor to measure from.
        speech = self.speech or active_spans(audio) or active_spans(np.pad(audio, (0, len(audio))))
        if not speech or not audio.any():
            raise DuplexError(f"{self.audio}: holds no sound. Check the channel and the times.")
        start, end = speech[-1]
        if end > len(audio) / SAMPLE_RATE + 0.05 or start * SAMPLE_RATE >= len(audio):
            raise DuplexError(
                f"{self.audio}: `speech` runs past the clip's end. Count its times from `start`."
            )
        return Clip(audio, speech)


@dataclass(frozen=True, kw_only=True)
class Scene:
    id: str
    set: str
    steps: list[Step]
    split: Split = "test"

    def read(self) -> list[Clip]:
        """Each step's clip, at the level at which it is played."""
        clips = [step.read() for step in self.steps]
        return [
            clip
            if step.level_db is None or step.audio is None
            else replace(
                clip, audio=clip.audio * gain(clips[0].level_db + step.level_db - clip.level_db)
            )
            for step, clip in zip(self.steps, clips, strict=True)
        ]


def gain(decibels: float) -> np.float32:
    return np.float32(10 ** (decibels / 20))


def compose(
    name: str, set_name: str, turns: list[Step], overlaps: Iterator[list[Step]]
) -> list[Scene]:
    """Scenes of three turns. Each reply meets the next overlaps, and then the next turn."""
    scenes: list[Scene] = []
    delays = cycle([1.0, 2.0, 3.0, 2.0, 1.0])
    for first in range(0, len(turns), _TURNS_PER_SCENE):
        steps = [turns[first]]
        for turn in turns[first + 1 : first + _TURNS_PER_SCENE]:
            steps += [replace(step, after=next(delays)) for step in [*next(overlaps), turn]]
        scenes.append(Scene(id=f"{name}-{len(scenes) + 1}", set=set_name, steps=steps))
    return scenes


def take_evenly(scenes: list[Scene], limit: int | None) -> list[Scene]:
    """A few scenes, with each set in the share that it has of them all."""
    sizes, seen = Counter(scene.set for scene in scenes), Counter[str]()
    places = []
    for scene in scenes:
        places.append((seen[scene.set] + 0.5) / sizes[scene.set])
        seen[scene.set] += 1
    return [scenes[index] for index in sorted(np.argsort(places, kind="stable")[:limit])]
