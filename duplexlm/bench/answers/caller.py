"""Speak clips to one conversation, and note what comes back."""

import math
from collections.abc import Callable

import numpy as np

from duplexlm._clock import FRAME_SAMPLES, TICK_S, Audio
from duplexlm.bench.lines import looped, room_tone
from duplexlm.bench.player import LONGEST_WAIT_S
from duplexlm.bench.scene import Clip
from duplexlm.conversation.conversation import Conversation
from duplexlm.conversation.event import Event, Source
from duplexlm.train.activity import Span

_LONGEST_REPLY_S = 60


class Caller:
    def __init__(self, conversation: Conversation, first: Clip) -> None:
        self._conversation, self._tone = conversation, room_tone(first.audio)
        self.heard: list[Audio] = []
        # What the model makes of one frame sounds during the next.
        self.said, self.events = [np.zeros(FRAME_SAMPLES, np.float32)], [Event(time=0.0)]

    @property
    def now(self) -> float:
        return len(self.heard) * TICK_S

    def speak(self, clip: Clip) -> Span:
        """Returns when the speech started and ended."""
        start, self._tone = self.now, room_tone(clip.audio)
        whole = np.concatenate([clip.audio, self._tone[: -len(clip.audio) % FRAME_SAMPLES]])
        for frame in whole.reshape(-1, FRAME_SAMPLES):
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
        self.wait(_LONGEST_REPLY_S, lambda: self._conversation.idle or unless())
        return replied

    def between(self, since: float = 0, until: float = math.inf) -> list[Event]:
        return [event for event in self.events if since <= event.time < until]

    def words(self, since: float = 0, until: float = math.inf, source: Source | None = None) -> str:
        events = self.between(since, until)
        return "".join(event.text for event in events if source in (None, event.source)).strip()

    def delegations(self, since: float = 0) -> list[Event]:
        return [event for event in self.between(since) if event.delegate]

    def _step(self, frame: Audio) -> None:
        sound, event = self._conversation.step(frame)
        self.heard.append(frame)
        self.said.append(sound)
        self.events.append(event)
