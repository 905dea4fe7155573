"""Play audio to a system on the sample clock, timing each overlap from its live reply."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from duplexlm._clock import SAMPLE_RATE, Audio, samples
from duplexlm.bench.lines import ChannelSimulator, looped, room_tone
from duplexlm.bench.scene import Clip, Kind, Origin, Scene, Step
from duplexlm.bench.system import NO_EVENT, STOP_S, Stepper, System, audible_spans
from duplexlm.train.activity import Span, join

WATCH_S = 1.2  # after an overlap's end, for a stop
RESUME_S = 3.0
LONGEST_WAIT_S = 8.0  # for a reply
_LEAD_S = 0.3  # of a clip, before its first sound
_LEAD_IN_S = 3.0  # A reply may open with a few words and a pause, after which it is timed anew.
_JUST_NOW_S = 0.1
_THIS_INSTANT_S = 0.01
_CROSSFADE_S = 0.01

Condition = Callable[[], object]


@dataclass(frozen=True, kw_only=True)
class PlayedStep:
    kind: Kind
    origin: Origin
    speech: list[Span]  # on the recording's clock; empty if it was never played
    void: str | None = None  # why it was not played over a reply


@dataclass(frozen=True)
class PlayedScene:
    heard: Audio
    said: Audio
    steps: list[PlayedStep]
    backchannels: list[Span]  # by the system's own account


class SimulatedUser:
    """Steps a system chunk by chunk, with room tone between clips, and records both sides."""

    def __init__(self, step: Stepper, chunk: int, tone: Audio) -> None:
        self._step_system, self._chunk, self._tone = step, chunk, tone
        self.heard: list[Audio] = []
        # What a system makes of one chunk sounds during the next, so these are one ahead.
        self.said, self.events = [np.zeros(chunk, np.float32)], [NO_EVENT]

    @property
    def now(self) -> float:
        return len(self.heard) * self._chunk / SAMPLE_RATE

    def wait(self, seconds: float, until: Condition = lambda: False) -> bool:
        """Returns whether `until` came true in time."""
        return self.wait_for(self.now + seconds, until)

    def wait_for(self, deadline: float, until: Condition = lambda: False) -> bool:
        while not until():
            if self.now >= deadline:
                return False
            self._step(looped(self._tone, len(self.heard) * self._chunk, self._chunk))
        return True

    def _step(self, chunk: Audio) -> None:
        sound, event = self._step_system(chunk)
        self.heard.append(chunk)
        self.said.append(sound)
        self.events.append(event)


def play(scene: Scene, line: str, system: System) -> PlayedScene:
    clips = scene.read()
    channel = ChannelSimulator(line, clips[0].level_db, scene.id)
    with system.open() as stepper:
        user = _SceneUser(stepper, system.chunk, channel, clips[0])
        steps = [user.take(step, clip) for step, clip in zip(scene.steps, clips, strict=True)]
        user.wait(_LEAD_S)
    heard, said = np.concatenate(user.heard), np.concatenate(user.said[:-1])
    return PlayedScene(heard, said, steps, user.backchannels)


class _SceneUser(SimulatedUser):
    """Goes by the system's audio alone, so that it can play to any."""

    def __init__(self, step: Stepper, chunk: int, channel: ChannelSimulator, first: Clip) -> None:
        super().__init__(step, chunk, channel.colour(room_tone(first.audio)))
        self._channel, self._queued, self._answered = channel, np.zeros(0, np.float32), False
        self.backchannels: list[Span] = []
        self._reply: list[Span] = []  # the system's latest stretch of speech

    def take(self, step: Step, clip: Clip) -> PlayedStep:
        lead_s = min(clip.speech[0][0], _JUST_NOW_S / 2)
        void = self._await_reply(step.after - lead_s) if self.heard else None
        if void and step.kind != "turn":
            return PlayedStep(kind=step.kind, origin=step.origin, speech=[], void=void)
        if not self.heard:
            lead_s = min(clip.speech[0][0], _LEAD_S)
            self.wait(2 * _LEAD_S - lead_s)
        speech = self._start(clip, lead_s, replaces_tone=step.kind == "turn")
        end = speech[-1][1]
        if step.kind == "turn":
            self.wait_for(end)
            self._answered = self.wait_for(end + LONGEST_WAIT_S, lambda: self._has_floor(end))
        else:
            self.wait_for(end + WATCH_S + STOP_S)
            self.wait_for(end + WATCH_S + RESUME_S, lambda: self._has_floor(end))
        return PlayedStep(kind=step.kind, origin=step.origin, speech=speech, void=void)

    @property
    def _sounds(self) -> bool:
        return bool(self._reply) and self.now - self._reply[0][1] < _THIS_INSTANT_S

    def _has_floor(self, since: float) -> bool:
        """It sounds, and has for long enough that this is not the fading end of something else."""
        acknowledges = self.backchannels and self.now - self.backchannels[-1][1] < _JUST_NOW_S * 2
        return self._sounds and self._reply[0][1] > since + STOP_S / 2 and not acknowledges

    def _await_reply(self, seconds: float) -> str | None:
        """Wait until the reply has lasted `seconds`. Returns the reason if it never does."""
        if not self._answered:
            return "no reply"
        lasted = self.wait_for(
            self.now + seconds + _LEAD_IN_S,
            lambda: self._sounds and self.now - self._reply[0][0] >= seconds,
        )
        return None if lasted else "not speaking"

    def _start(self, clip: Clip, lead_s: float, replaces_tone: bool) -> list[Span]:
        skipped_s = clip.speech[0][0] - lead_s
        audio = self._channel.colour(clip.audio)[samples(skipped_s) :]
        steps = np.arange(len(audio))
        inside = (np.minimum(steps, steps[::-1]) / samples(_CROSSFADE_S)).clip(max=1)
        if replaces_tone:
            self._tone = self._channel.colour(room_tone(clip.audio))
            audio = audio - looped(self._tone, samples(self.now), len(audio))
        self._queued = (audio * inside).astype(np.float32)
        return [(self.now + a - skipped_s, self.now + b - skipped_s) for a, b in clip.speech]

    def _step(self, chunk: Audio) -> None:
        start, playing, action = self.now, self.said[-1], self.events[-1].action
        due, self._queued = self._queued[: self._chunk], self._queued[self._chunk :]
        chunk[: len(due)] += due
        super()._step(self._channel.carry(chunk, playing, len(self.heard) * self._chunk))
        sounds = [(start + a, start + b) for a, b in audible_spans(playing)]
        self._reply = join([*self._reply, *sounds], STOP_S)[-1:]
        if action == "backchannel":
            self.backchannels = join([*self.backchannels, (start, self.now)], 0.01)
