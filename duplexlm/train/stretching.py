"""Replay a recorded user with silences of new lengths, by repeating their frames.

The length of a pause then says nothing about which recording it is in, and a corpus need not spend
its encoded hours on silence.
"""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from duplexlm.model.endings import Ending
from duplexlm.model.lm import NOTHING

Flags = NDArray[np.bool_]
Frames = NDArray[np.int64]

# All in frames.
_SHORTEST = 6
_STEADY = (6, 10)  # Earlier frames of a silence still hold the end of the voice.
_HELD = 27  # A recorded agent that waited this long had been asked to.
_RECOGNITION = (6, 15)  # from the start of a silence until the words before it are known
_ASKS_FOR_TIME = 0.04  # of silences, whatever the voice sounds like
# How the words before a silence read. They mislead often, since the corpus's own are not known.
_READS_AS = {
    "end": {Ending.FINISHED: 0.78, Ending.UNFINISHED: 0.12, NOTHING: 0.1},
    "pause": {Ending.FINISHED: 0.3, Ending.UNFINISHED: 0.6, NOTHING: 0.1},
    "held": {Ending.HOLD: 0.55, Ending.UNFINISHED: 0.3, Ending.FINISHED: 0.05, NOTHING: 0.1},
}


@dataclass(frozen=True)
class UserSide:
    """One flag per frame."""

    sounding: Flags
    in_turn: Flags  # from a turn's first sound to its last
    acknowledging: Flags  # a backchannel
    unanswered: Flags  # after a turn that got no reply, where nobody knows if it was over
    backchannel_due: Flags  # where the recorded agent began one

    def at(self, frames: Frames) -> "UserSide":
        return UserSide(**{name: flags[frames] for name, flags in vars(self).items()})


@dataclass(frozen=True)
class Replay:
    frames: Frames  # of the recording
    user: UserSide
    held: Flags  # in a pause that is to be waited out, however long
    ending: Frames  # an `Ending` from when the words are recognised until the silence ends
    wait: Frames  # how long the rehearsed agent lets the next silence run before it speaks


def replay(user: UserSide, start: int, length: int, rng: Generator) -> Replay:
    """About `length` frames from `start`; fewer if the recording ends first."""
    sounding = user.sounding[start : start + 2 * length]
    edges = np.flatnonzero(np.diff(sounding, prepend=True, append=True)) + start
    frames: list[int] = []
    places: list[int] = []  # A borrowed frame takes the labels of the silence that it fills.
    held: list[bool] = []
    endings: list[int] = []
    waits: list[int] = []
    reached = start
    silences = edges.reshape(-1, 2)
    for number, (begin, end) in enumerate(silences):
        if len(frames) >= length:
            break
        # Pauses and turn ends get the same wait, or the wait itself would tell them apart.
        wait = int(rng.integers(*[(3, 9), (9, 25), (25, 80)][rng.choice(3, p=[0.52, 0.3, 0.18])]))
        is_pause = bool(user.in_turn[begin])
        is_held = is_pause and end - begin >= _HELD
        silence, ending = np.arange(begin, end), NOTHING
        if len(silence) >= _SHORTEST and begin > start:
            ending = _reading("held" if is_held else "pause" if is_pause else "end", rng)
            if is_held or ending == Ending.HOLD:
                wanted = rng.integers(_HELD, 68 if rng.random() < 0.8 else 100)
            elif is_pause:
                wanted = rng.integers(4, 18) if rng.random() < 0.55 else rng.integers(18, 44)
            elif user.in_turn[begin - 1]:
                wanted = wait + rng.integers(3, 24)
            else:
                wanted = rng.integers(8, 22)
            silence = _resized(silence, _steady(silences[number:]), int(wanted), is_pause)
        speech = range(reached, begin)
        frames += [*speech, *silence]
        places += [*speech, *silence.clip(begin, end - 1)]
        known = np.where(np.arange(len(silence)) < rng.integers(*_RECOGNITION), NOTHING, ending)
        endings += [NOTHING] * len(speech) + known.tolist()
        held += [False] * len(speech) + (is_held | (known == Ending.HOLD)).tolist()
        waits += [wait] * (len(speech) + len(silence))
        reached = end
    rest = range(reached, start + len(sounding))
    return Replay(
        frames=np.array([*frames, *rest][:length]),
        user=user.at(np.array([*places, *rest][:length])),
        held=np.array(held + [False] * len(rest))[:length],
        ending=np.array(endings + [NOTHING] * len(rest))[:length],
        wait=np.array(waits + [length] * len(rest))[:length],
    )


def _reading(silence: str, rng: Generator) -> int:
    if rng.random() < _ASKS_FOR_TIME:
        return Ending.HOLD
    return int(rng.choice(list(_READS_AS[silence]), p=list(_READS_AS[silence].values())))


def _steady(silences: Frames) -> Frames:
    """Frames to repeat in the first of these silences. A short one borrows from a later one.

    Pauses and turn ends must be stretched alike, or the repeats would tell them apart.
    """
    begin, end = next((s for s in silences if s[1] - s[0] > _STEADY[1]), silences[0])
    return np.arange(begin, end)[: _STEADY[1]][:-1][-3:]


def _resized(silence: Frames, steady: Frames, wanted: int, is_pause: bool) -> Frames:
    """The last frame stays last, since it may hold the first trace of the next word."""
    head = silence[:-1][: min(_STEADY[0], wanted - 1)]
    tail = silence[-1:] if is_pause else silence[min(_STEADY[1], len(silence)) - 1 :]
    back_and_forth = np.concatenate([steady, steady[-2:0:-1]])
    repeats = max(wanted, 0 if is_pause else len(silence)) - len(head) - len(tail)
    return np.concatenate([head, np.resize(back_and_forth, repeats), tail])
