"""One caller's audio and controls on their way to the model. Pure: the clock is passed in."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from duplexlm._clock import FRAME_SAMPLES, TICK_S, Audio, ticks
from duplexlm.serve.config import BACKLOG_S, PAST_A_LIMIT, STALE_S, Hangup

Control = TypeVar("Control")
_FASTEST_S = TICK_S / 2  # a frame, so that a caller who is ahead leaves room for the others
_JITTER_S = 0.32  # A longer gap in the audio is silence.
_SILENCE = np.zeros(FRAME_SAMPLES, np.float32)


@dataclass(frozen=True)
class InputFrame:
    audio: Audio
    due: float  # when it would be heard in real time
    is_filler: bool = False


class InputQueue(Generic[Control]):
    """With `fills_gaps` the conversation goes on, in silence, while no audio comes."""

    def __init__(self, fills_gaps: bool, now: float) -> None:
        self._fills_gaps, self._frames = fills_gaps, 0
        self._queue: deque[InputFrame | Control] = deque()
        self._next_due = self._not_before = now
        self._fill_at = now + _JITTER_S

    @property
    def ready_at(self) -> float:
        if self._queue:
            return self._not_before if isinstance(self._queue[0], InputFrame) else -math.inf
        return self._fill_at if self._fills_gaps else math.inf

    def add_frames(self, frames: Sequence[Audio], now: float, is_last: bool = False) -> None:
        """After `is_last`, silence is filled in with no allowance for jitter."""
        if self._frames + len(frames) > ticks(BACKLOG_S):
            message = f"The audio is over {BACKLOG_S:.0f} s ahead. Send it at the pace of speech."
            raise Hangup(PAST_A_LIMIT, "rate_limit_exceeded", message)
        if frames:
            self._next_due = max(self._next_due, now) if self._frames else now
        for frame in frames:
            self._queue.append(InputFrame(frame, self._next_due))
            self._next_due += TICK_S
        self._frames += len(frames)
        if frames or is_last:
            self._fill_at = now if is_last else self._next_due + _JITTER_S

    def add_control(self, control: Control) -> None:
        self._queue.append(control)

    def take_controls(self) -> list[Control]:
        """Those that no audio is ahead of."""
        controls = []
        while self._queue and not isinstance(control := self._queue[0], InputFrame):
            controls.append(control)
            self._queue.popleft()
        return controls

    def drop_stale(self, now: float) -> int:
        """Once the model is too far behind, skip to the present. Returns the number of frames."""
        if not self._first_is_due_before(now - STALE_S):
            return 0
        before = self._frames
        while self._first_is_due_before(now - TICK_S):
            self._queue.popleft()
            self._frames -= 1
        return before - self._frames

    def take_frame(self, now: float) -> InputFrame | None:
        if now < self.ready_at or self.ready_at == -math.inf:
            return None
        # Slots that a slow tick made it miss are made up for, but only the last few.
        self._not_before = max(self._not_before, now - TICK_S) + _FASTEST_S
        if not self._queue:
            due = max(self._fill_at, now - STALE_S)
            self._fill_at = due + TICK_S
            return InputFrame(_SILENCE, due, is_filler=True)
        frame = self._queue.popleft()
        assert isinstance(frame, InputFrame)
        self._frames -= 1
        return frame

    def _first_is_due_before(self, time: float) -> bool:
        return bool(self._queue) and isinstance(x := self._queue[0], InputFrame) and x.due < time
