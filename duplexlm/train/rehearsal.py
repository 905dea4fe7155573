"""Play an imperfect agent against a recorded user, and label what it should have done.

A recorded agent's own streams give its next action away, so a model trained on them learns to
repeat its last action. Here the agent starts late, cuts in, misses stops and stops for nothing.
"""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from duplexlm.model.lm import NOTHING, Action, Status

Flags = NDArray[np.bool_]
_BACKCHANNEL_FRAMES = 7
_SETTLED_FRAMES = 14
_FRAMES_TO_JUDGE = 4
_UNLABELLED_START = 10  # A window cut from a longer recording lacks the past to judge from.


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
    should: NDArray[np.int64]  # during the next frame, or NOTHING


def rehearse(user: UserSide, from_the_start: bool, rng: Generator) -> Rehearsal:
    frames = len(user.sounding)
    result = Rehearsal(*np.zeros((3, frames), np.int64))
    agent = _Agent(rng)
    if rng.random() < (0.2 if from_the_start else 0.5) and not user.in_turn[0]:
        agent.start()
    for n in range(frames):
        result.did[n], result.status[n] = agent.action, agent.status
        result.should[n] = agent.step(user, n)
    result.should[user.unanswered & (result.did != Action.SPEAK)] = NOTHING
    if not from_the_start:
        result.should[:_UNLABELLED_START] = NOTHING
        if user.sounding[:3].any() or user.in_turn[0]:
            result.should[: _first_phrase_end(user)] = NOTHING
    return result


def _first_phrase_end(user: UserSide) -> int:
    """The frame by which half a second of the user's speech has been heard."""
    return int(np.searchsorted(user.sounding.cumsum(), 6))


class _Agent:
    def __init__(self, rng: Generator) -> None:
        self._rng = rng
        self.action = Action.SILENCE
        self._left = 0  # frames of the reply still to say
        self._owes = False
        self._must_yield = False
        self._start_at = self._stop_at = self._yield_at = self._backchannel_until = -1
        self._started_at = -_SETTLED_FRAMES

    @property
    def status(self) -> Status:
        if not self._left:
            return Status.NO_REPLY
        return Status.REPLYING if self.action == Action.SPEAK else Status.INTERRUPTED

    def start(self) -> None:
        self.action, self._owes, self._must_yield = Action.SPEAK, False, False
        self._left = int(self._rng.integers(5, 40) if self._rng.random() < 0.45 else 200)
        self._stop_at = -1

    def step(self, user: UserSide, n: int) -> Action:
        """Move on to the next frame, and return the right action for it."""
        if self.action == Action.SPEAK:
            return self._while_speaking(user, n)
        return self._while_listening(user, n)

    def _while_speaking(self, user: UserSide, n: int) -> Action:
        rng = self._rng
        if not user.in_turn[n]:
            self._must_yield = False
        elif user.sounding[n] and not self._must_yield:
            self._must_yield = True
            self._stop_at = n + int(rng.integers(3, 15 if rng.random() < 0.75 else 30))
            # Well into a reply it hears a little more first, to rule out a backchannel or a noise.
            self._yield_at = n + (_FRAMES_TO_JUDGE if n - self._started_at > _SETTLED_FRAMES else 0)
        yields = self._must_yield and n >= self._yield_at
        should = Action.SPEAK if self._left and not yields else Action.SILENCE
        false_stop = rng.random() < (0.04 if user.acknowledging[n] else 0.002)
        if not self._left or false_stop or (self._must_yield and n >= self._stop_at):
            self.action = Action.SILENCE
            self._owes = bool(self._left) or self._must_yield
            self._start_at = n + int(rng.integers(2, 16)) if self._owes else -1
        else:
            self._left -= 1
        return should

    def _while_listening(self, user: UserSide, n: int) -> Action:
        rng = self._rng
        if user.sounding[n]:
            self._owes = True
            # Pauses and turn ends get the same wait, or the wait itself would tell them apart.
            self._start_at = n + int(
                rng.integers(3, 14) if rng.random() < 0.55 else rng.integers(14, 36)
            )
        users_floor = user.in_turn[n] or user.sounding[n]
        should = Action.SPEAK if self._owes and not users_floor else Action.SILENCE
        if user.backchannel_due[n] and self.action == Action.SILENCE:
            should = Action.BACKCHANNEL
            if rng.random() < 0.25:
                self._backchannel_until = n + _BACKCHANNEL_FRAMES
        self.action = Action.BACKCHANNEL if n < self._backchannel_until else Action.SILENCE
        told_to_speak = not self._owes and rng.random() < 0.002
        if n == self._start_at or told_to_speak:
            self.start()
            self._started_at = n
        return should
