"""Speak clips to one conversation, and note what comes back."""

import math
from collections.abc import Callable

import numpy as np

from duplexlm._clock import FRAME_SAMPLES, TICK_S, Audio, ticks
from duplexlm.api import Conversation
from duplexlm.bench.lines import looped, room_tone
from duplexlm.bench.player import LONGEST_WAIT_S
from duplexlm.bench.scene import Clip
from duplexlm.bench.system import audible_spans
from duplexlm.dialogue.event import Event, Source
from duplexlm.train.activity import Span

_LONGEST_REPLY_S = 60


class Caller:
    def __init__(self, conversation: Conversation, first: Clip) -> None:
        self.conversation, self._tone = conversation, room_tone(first.audio)
        self.heard: list[Audio] = []
        # What the model makes of one frame sounds during the next.
        self.said, self.events = [np.zeros(FRAME_SAMPLES, np.float32)], [Event(time=0.0)]
        self._forgotten = 0  # frames

    @property
    def now(self) -> float:
        return (self._forgotten + len(self.heard)) * TICK_S

    def speak(
        self, clip: Clip, keeps_tone: bool = False, until: Callable[[], object] = lambda: False
    ) -> Span:
        """Returns when the speech started and ended."""
        start, self._tone = self.now, self._tone if keeps_tone else room_tone(clip.audio)
        whole = np.concatenate([clip.audio, self._tone[: -len(clip.audio) % FRAME_SAMPLES]])
        whole = whole + looped(self._tone, 0, len(whole)) * keeps_tone
        for frame in whole.reshape(-1, FRAME_SAMPLES):
            if not until():
                self._step(frame)
        return start + clip.speech[0][0], start + clip.speech[-1][1]

    def wait(self, seconds: float, until: Callable[[], object] = lambda: False) -> bool:
        deadline = self.now + seconds
        while not until():
            if self.now >= deadline:
                return False
            self._step(looped(self._tone, len(self.heard) * FRAME_SAMPLES, FRAME_SAMPLES))
        return True

    def hear_reply(self, since: float, unless: Callable[[], object] = lambda: False) -> bool:
        """Listen to its end. Returns whether there was one."""
        replied = self.wait(LONGEST_WAIT_S, lambda: self.words(since))
        self.wait(_LONGEST_REPLY_S, lambda: self.conversation.idle or unless())
        return replied

    def forget(self) -> None:
        """Let go of all that has been recorded so far."""
        self._forgotten += len(self.heard)
        self.heard, self.said, self.events = [], self.said[-1:], self.events[-1:]

    def sounds(self, since: float, until: float = math.inf) -> list[Span]:
        """When the model could be heard, to the nearest frame at either end."""
        first = max(0, ticks(since) - self._forgotten)
        last = max(first, ticks(min(until, self.now)) - self._forgotten)
        audio = np.concatenate([self.said[0][:0], *self.said[first:last]])
        offset = (self._forgotten + first) * TICK_S
        return [(offset + start, offset + end) for start, end in audible_spans(audio)]

    def between(self, since: float = 0, until: float = math.inf) -> list[Event]:
        return [event for event in self.events if since <= event.time < until]

    def words(self, since: float = 0, until: float = math.inf, source: Source | None = None) -> str:
        events = self.between(since, until)
        return "".join(event.text for event in events if source in (None, event.source)).strip()

    def delegations(self, since: float = 0) -> list[Event]:
        return [event for event in self.between(since) if event.delegate]

    def _step(self, frame: Audio) -> None:
        sound, event = self.conversation.step(frame)
        self.heard.append(frame)
        self.said.append(sound)
        self.events.append(event)
