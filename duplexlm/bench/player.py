"""Play one scene to a system on the sample clock, timing each overlap from its live reply."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from duplexlm._clock import SAMPLE_RATE, Audio, samples
from duplexlm.bench.lines import Line, looped, room_tone
from duplexlm.bench.scene import Clip, Kind, Origin, Scene, Step
from duplexlm.bench.system import STOP_S, Listener, System, audible_spans
from duplexlm.train.activity import Span, join

WATCH_S = 1.2  # after an overlap's end, for a stop
RESUME_S = 3.0
LONGEST_WAIT_S = 8.0  # for a reply
_LEAD_S = 0.3  # of a clip, before its first sound
_LEAD_IN_S = 3.0  # A reply may open with a few words and a pause, after which it is timed anew.
_JUST_NOW_S = 0.1
_THIS_INSTANT_S = 0.01
_CROSSFADE_S = 0.01


@dataclass(frozen=True, kw_only=True)
class Played:
    kind: Kind
    origin: Origin
    speech: list[Span]  # on the recording's clock; empty if it was never played
    void: str | None = None  # why it was not played over a reply


@dataclass(frozen=True)
class Recording:
    heard: Audio
    said: Audio
    steps: list[Played]
    backchannels: list[Span]  # by the system's own account


def play(scene: Scene, line_name: str, system: System) -> Recording:
    clips = scene.read()
    line = Line(line_name, clips[0].level_db, scene.id)
    with system.open() as listener:
        call = _Call(listener, system.chunk, line, clips[0])
        steps = [call.take(step, clip) for step, clip in zip(scene.steps, clips, strict=True)]
        call.finish()
    return Recording(
        np.concatenate(call.heard), np.concatenate(call.said), steps, call.backchannels
    )


class _Call:
    def __init__(self, listener: Listener, chunk: int, line: Line, first: Clip) -> None:
        self._listener, self._chunk, self._line = listener, chunk, line
        self.heard: list[Audio] = []
        self.said: list[Audio] = []
        self.backchannels: list[Span] = []
        self._next, self._is_backchannel = np.zeros(chunk, np.float32), False
        self._queued = np.zeros(0, np.float32)
        self._tone = line.colour(room_tone(first.audio))
        self._reply: list[Span] = []  # the system's latest stretch of speech
        self._answered = False

    def take(self, step: Step, clip: Clip) -> Played:
        lead_s = min(clip.speech[0][0], _JUST_NOW_S / 2)
        void = self._await_reply(step.after - lead_s) if self.heard else None
        if void and step.kind != "turn":
            return Played(kind=step.kind, origin=step.origin, speech=[], void=void)
        if not self.heard:
            lead_s = min(clip.speech[0][0], _LEAD_S)
            self._run_until(lambda: False, 2 * _LEAD_S - lead_s)
        speech = self._start(clip, lead_s, replaces_tone=step.kind == "turn")
        end = speech[-1][1]
        if step.kind == "turn":
            self._run_until(lambda: False, end)
            self._answered = self._run_until(lambda: self._has_floor(end), end + LONGEST_WAIT_S)
        else:
            self._run_until(lambda: False, end + WATCH_S + STOP_S)
            self._run_until(lambda: self._has_floor(end), end + WATCH_S + RESUME_S)
        return Played(kind=step.kind, origin=step.origin, speech=speech, void=void)

    def finish(self) -> None:
        self._run_until(lambda: False, self._now + _LEAD_S)

    @property
    def _now(self) -> float:
        return len(self.heard) * self._chunk / SAMPLE_RATE

    @property
    def _sounds(self) -> bool:
        return bool(self._reply) and self._now - self._reply[0][1] < _THIS_INSTANT_S

    def _has_floor(self, since: float) -> bool:
        """It sounds, and has for long enough that this is not the fading end of something else."""
        acknowledges = self.backchannels and self._now - self.backchannels[-1][1] < _JUST_NOW_S * 2
        return self._sounds and self._reply[0][1] > since + STOP_S / 2 and not acknowledges

    def _await_reply(self, seconds: float) -> str | None:
        """Wait until the reply has lasted `seconds`. Returns the reason if it never does."""
        if not self._answered:
            return "no reply"
        lasted = self._run_until(
            lambda: self._sounds and self._now - self._reply[0][0] >= seconds,
            self._now + seconds + _LEAD_IN_S,
        )
        return None if lasted else "not speaking"

    def _start(self, clip: Clip, lead_s: float, replaces_tone: bool) -> list[Span]:
        skipped_s = clip.speech[0][0] - lead_s
        audio = self._line.colour(clip.audio)[samples(skipped_s) :]
        steps = np.arange(len(audio))
        inside = (np.minimum(steps, steps[::-1]) / samples(_CROSSFADE_S)).clip(max=1)
        if replaces_tone:
            self._tone = self._line.colour(room_tone(clip.audio))
            audio = audio - looped(self._tone, samples(self._now), len(audio))
        self._queued = (audio * inside).astype(np.float32)
        return [(self._now + a - skipped_s, self._now + b - skipped_s) for a, b in clip.speech]

    def _run_until(self, done: Callable[[], bool], deadline: float) -> bool:
        while not done():
            if self._now >= deadline:
                return False
            self._tick()
        return True

    def _tick(self) -> None:
        start, position = self._now, len(self.heard) * self._chunk
        user = looped(self._tone, position, self._chunk)
        due, self._queued = self._queued[: self._chunk], self._queued[self._chunk :]
        user[: len(due)] += due
        self.said.append(self._next)
        self.heard.append(self._line.carry(user, self._next, position))
        sounds = [(start + a, start + b) for a, b in audible_spans(self._next)]
        self._reply = join([*self._reply, *sounds], STOP_S)[-1:]
        if self._is_backchannel:
            self.backchannels = join([*self.backchannels, (start, self._now)], 0.01)
        self._next, self._is_backchannel = self._listener(self.heard[-1])
