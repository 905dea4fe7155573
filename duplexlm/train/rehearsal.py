"""Play an imperfect agent against a recorded user, and label what it should have done.

A recorded agent's own streams give its next action away, so a model trained on them learns to
repeat its last action. Here the agent starts late, cuts in, misses stops and stops for nothing.
"""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from duplexlm.model.lm import Action, Status

Flags = NDArray[np.bool_]

# All in frames.
_BACKCHANNEL_LENGTH = 7
_SETTLED = 14  # Later in a reply than this, it hears the user out for a moment before it yields,
_TIME_TO_JUDGE = 4  # to rule out a backchannel or a noise.
_UNLABELLED_START = 10  # A window cut from a longer recording lacks the past to judge from.
# The target for speaking rises with the silence: from a half after a turn's end, and from nothing
# in a long pause. Hard labels make a small model sure of itself, so that it both cuts in early
# and leaves turns unanswered.
_END_RAMP = ([0, 12], [0.5, 1.0])
_PAUSE_RAMP = ([12, 26], [0.0, 1.0])


@dataclass(frozen=True)
class UserSide:
    """One flag per frame."""

    sounding: Flags
    in_turn: Flags  # from a turn's first sound to its last
    acknowledging: Flags  # a backchannel
    unanswered: Flags  # after a turn that got no reply, where nobody knows if it was over
    backchannel_due: Flags  # where the recorded agent began one

    def window(self, frames: slice) -> "UserSide":
        return UserSide(**{name: flags[frames] for name, flags in vars(self).items()})


@dataclass(frozen=True)
class Rehearsal:
    did: NDArray[np.int64]  # during each frame
    status: NDArray[np.int64]
    should: NDArray[np.float32]  # [T, actions] for the next frame; all zero where unknown


def rehearse(user: UserSide, from_the_start: bool, rng: Generator) -> Rehearsal:
    frames = len(user.sounding)
    did, status = np.zeros((2, frames), np.int64)
    should = np.zeros((frames, len(Action)), np.float32)
    agent = _Agent(rng)
    if rng.random() < (0.2 if from_the_start else 0.5) and not user.in_turn[0]:
        agent.start(-_SETTLED)
    for n in range(frames):
        did[n], status[n] = agent.action, agent.status
        should[n, Action.SPEAK] = agent.step(user, n)
    should[user.backchannel_due & (did == Action.SILENCE)] = np.eye(len(Action))[Action.BACKCHANNEL]
    should[:, Action.SILENCE] = 1 - should.sum(axis=1)
    should[user.unanswered & (did != Action.SPEAK)] = 0
    if not from_the_start:
        should[:_UNLABELLED_START] = 0
        if user.sounding[:3].any() or user.in_turn[0]:
            should[: np.searchsorted(user.sounding.cumsum(), _UNLABELLED_START // 2)] = 0
    return Rehearsal(did, status, should)


class _Agent:
    def __init__(self, rng: Generator) -> None:
        self._rng = rng
        self.action = Action.SILENCE
        self._left = 0  # frames of the reply still to say
        self._owes = False
        self._overlapped_at: int | None = None
        self._quiet = _PAUSE_RAMP[0][-1]
        self._started_at = self._start_at = self._stop_at = self._backchannel_until = -1

    @property
    def status(self) -> Status:
        if not self._left:
            return Status.NO_REPLY
        return Status.REPLYING if self.action == Action.SPEAK else Status.INTERRUPTED

    def start(self, n: int) -> None:
        self.action, self._owes, self._overlapped_at = Action.SPEAK, False, None
        self._left = int(self._rng.integers(5, 40) if self._rng.random() < 0.45 else 200)
        self._started_at = n

    def step(self, user: UserSide, n: int) -> float:
        """Move on to the next frame, and return how much it should be speaking in it."""
        self._quiet = 0 if user.sounding[n] else self._quiet + 1
        if self.action == Action.SPEAK:
            return self._while_speaking(user, n)
        return self._while_listening(user, n)

    def _while_speaking(self, user: UserSide, n: int) -> float:
        rng = self._rng
        if not user.in_turn[n]:
            self._overlapped_at = None
        elif user.sounding[n] and self._overlapped_at is None:
            self._overlapped_at = n
            self._stop_at = n + int(rng.integers(3, 15 if rng.random() < 0.75 else 30))
        goes_on = self._left > 0
        stops = not goes_on or rng.random() < (0.04 if user.acknowledging[n] else 0.002)
        if self._overlapped_at is not None:
            settled = self._overlapped_at - self._started_at >= _SETTLED
            goes_on &= settled and n < self._overlapped_at + _TIME_TO_JUDGE
            stops |= n >= self._stop_at
        if stops:
            self.action = Action.SILENCE
            self._owes = self._left > 0 or self._overlapped_at is not None
            self._start_at = n + int(rng.integers(2, 20)) if self._owes else -1
        else:
            self._left -= 1
        return float(goes_on)

    def _while_listening(self, user: UserSide, n: int) -> float:
        rng = self._rng
        if user.sounding[n]:
            self._owes = True
            # Pauses and turn ends get the same wait, or the wait itself would tell them apart.
            self._start_at = n + int(rng.integers(*((4, 16) if rng.random() < 0.55 else (16, 40))))
        ramp = _PAUSE_RAMP if user.in_turn[n] else _END_RAMP
        should = np.interp(self._quiet, *ramp) if self._owes and self._quiet else 0
        if user.backchannel_due[n] and self.action == Action.SILENCE and rng.random() < 0.25:
            self._backchannel_until = n + _BACKCHANNEL_LENGTH
        self.action = Action.BACKCHANNEL if n < self._backchannel_until else Action.SILENCE
        told_to_speak = not self._owes and rng.random() < 0.002
        if n == self._start_at or told_to_speak:
            self.start(n)
        return float(should)
