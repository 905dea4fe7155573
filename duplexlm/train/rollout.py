"""Simulate an imperfect agent against a recorded user, and label what it should have done.

A recorded agent's own streams give its next action away, so a model trained on them learns to
repeat its last action. This one starts late, cuts in, misses stops and stops for nothing. The
user's silences get new lengths, so that a pause's length says nothing about its recording.
"""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from duplexlm.addressee.completion import Completion
from duplexlm.model.features import READING_WIDTH, Ending
from duplexlm.model.memory import FORGOTTEN
from duplexlm.model.streams import NOTHING, Action, Status

Flags = NDArray[np.bool_]
Frames = NDArray[np.int64]
Readings = NDArray[np.floating]

# All in frames.
SHORTEST_SILENCE = 6
_STEADY = (6, 10)  # Earlier frames of a silence still hold the end of the voice.
_HELD = 27  # A recorded agent that waited this long had been asked to.
# From the start of a silence until the words before it are known: mostly, and on a busy machine.
_RECOGNITION, _SLOW_RECOGNITION = (2, 6), (6, 14)
_ASKS_FOR_TIME = 0.04  # of silences, whatever the voice sounds like
# Likewise. A small corpus's sounds can be learned by heart, and the words would then go unread.
_SURE_WORDS = {Completion.DICTATING: 0.05, Completion.FINISHED: 0.04}
_SURELY_DICTATING = 0.95
_UNHEARD, _MISHEARD, _UNMARKED = 0.06, 0.05, 0.1  # of a corpus's own words
# How the words before a silence read, where the corpus's own are not known. They mislead often.
_READS_AS = {
    "end": {Ending.FINISHED: 0.78, Ending.UNFINISHED: 0.12, NOTHING: 0.1},
    "pause": {Ending.FINISHED: 0.3, Ending.UNFINISHED: 0.6, NOTHING: 0.1},
    "held": {Ending.HOLD: 0.55, Ending.UNFINISHED: 0.3, Ending.FINISHED: 0.05, NOTHING: 0.1},
}
# Some windows have a brief reply and then a long silence, or every long one would owe a reply.
_LULL, _LULL_SHARE = 110, 0.1
_WITHHELD = 0.12  # of silences, in which it may not speak, as on hold or among others
_BACKCHANNEL_LENGTH = 7
_SETTLED = 10  # Speech earlier in a reply than this means that the agent cut in.
_UNLABELLED_START = 10  # A window cut from the middle of a turn lacks the past to judge from.
_LONGEST_RAMP = 90
# It talks on for that much longer over some speech, aside or not. Were it only over asides, the
# model would tell one by whether it had yielded, and never change its mind.
_TALKS_ON, _TALKS_ON_SHARE = 20, 0.25
# Of the user's speech: since a reply, as a turn comes to count as long; and since any sound.
_LONG_TURN, _UNACKNOWLEDGED = (120, 190), 150
_TOLD = {Status.NO_REPLY: 0.86, Status.PATIENT: 0.09, Status.IN_GROUP: 0.05}  # of windows


@dataclass(frozen=True)
class UserSide:
    """One flag per frame."""

    sounding: Flags
    in_turn: Flags  # from a turn's first sound to its last
    acknowledging: Flags  # a backchannel
    unanswered: Flags  # after a turn that got no reply, where nobody knows if it was over
    backchannel_due: Flags  # where the recorded agent began one
    aside: Flags  # in a turn that is not aimed at the microphone

    def at(self, frames: Frames) -> "UserSide":
        return UserSide(**{name: flags[frames] for name, flags in vars(self).items()})


@dataclass(frozen=True)
class Replay:
    frames: Frames  # of the recording
    user: UserSide
    held: Flags  # in a pause that is to be waited out, however long
    worded: Frames  # a `Completion` where the words overrule what the user did next
    ending: Frames  # an `Ending` from when the words are recognised until the silence ends
    reading: NDArray[np.float32]  # [T, width] of the corpus's own words, in place of that
    wait: Frames  # how long the simulated agent lets the next silence run before it speaks
    told: Status  # how to listen


def silences_of(sounding: Flags) -> Frames:
    """[N, 2]: where each begins and ends."""
    return np.flatnonzero(np.diff(sounding, prepend=True, append=True)).reshape(-1, 2)


def replay(
    user: UserSide, start: int, length: int, rng: Generator, readings: Readings | None = None
) -> Replay:
    """About `length` frames from `start`; fewer if the recording ends first."""
    sounding = user.sounding[start : start + 2 * length]
    frames: list[int] = []
    places: list[int] = []  # A borrowed frame takes the labels of the silence that it fills.
    held: list[bool] = []
    endings: list[int] = []
    waits: list[int] = []
    reached, told = start, list(_TOLD)[rng.choice(len(_TOLD), p=list(_TOLD.values()))]
    chances_of_waits = [0.15, 0.15, 0.7] if told == Status.PATIENT else [0.52, 0.33, 0.15]
    silences = silences_of(sounding) + start
    read, worded = np.zeros((length, READING_WIDTH), np.float32), np.full(length, NOTHING)
    lull = _LULL * (rng.random() < _LULL_SHARE)
    for number, (begin, end) in enumerate(silences):
        if len(frames) >= length:
            break
        # Pauses and turn ends get the same wait, or the wait itself would tell them apart.
        wait = int(rng.integers(*[(3, 9), (9, 25), (25, 80)][rng.choice(3, p=chances_of_waits)]))
        is_pause = bool(user.in_turn[begin])
        is_held = is_pause and end - begin >= _HELD
        silence, ending, sure = np.arange(begin, end), NOTHING, NOTHING
        own: Readings = np.zeros(READING_WIDTH)
        if len(silence) >= SHORTEST_SILENCE and begin > start:
            if rng.random() < _ASKS_FOR_TIME:
                ending = Ending.HOLD
            elif readings is None:
                chances = _READS_AS["held" if is_held else "pause" if is_pause else "end"]
                ending = int(rng.choice(list(chances), p=list(chances.values())))
            else:
                own, sure = _as_recognised(readings, begin, rng)
            if is_held or ending == Ending.HOLD:
                wanted = rng.integers(_HELD, 68 if rng.random() < 0.8 else 100)
            elif sure == Completion.DICTATING:
                wanted = rng.integers(12, 36)
            elif is_pause:
                wanted = rng.integers(4, 18) if rng.random() < 0.55 else rng.integers(18, 44)
            elif user.in_turn[begin - 1]:
                wanted, lull = wait + rng.integers(3, 24) + lull, 0
            else:
                wanted = rng.integers(8, 22)
            silence = _resized(silence, _steady(silences[number:]), int(wanted), is_pause)
        speech = range(reached, begin)
        frames += [*speech, *silence]
        places += [*speech, *silence.clip(begin, end - 1)]
        delay = rng.integers(*(_RECOGNITION if rng.random() < 0.75 else _SLOW_RECOGNITION))
        known = np.where(np.arange(len(silence)) < delay, NOTHING, ending)
        recognised = slice(len(frames) - len(silence) + delay, len(frames))
        read[recognised], worded[recognised] = own, sure
        endings += [NOTHING] * len(speech) + known.tolist()
        # Or a turn that trails off would look like such a pause, and might never be answered.
        is_held &= readings is None or own[Completion.HOLD] > 0.5
        held += [False] * len(speech) + (is_held | (known == Ending.HOLD)).tolist()
        wait += length * (rng.random() < _WITHHELD)
        waits += [wait] * (len(speech) + len(silence))
        reached = end
    rest = range(reached, start + len(sounding))
    return Replay(
        frames=np.array([*frames, *rest][:length]),
        user=user.at(np.array([*places, *rest][:length])),
        held=np.array(held + [False] * len(rest))[:length],
        worded=worded[: len(frames) + len(rest)],
        ending=np.array(endings + [NOTHING] * len(rest))[:length],
        reading=read[: len(frames) + len(rest)],
        wait=np.array(waits + [length] * len(rest))[:length],
        told=told,
    )


def _as_recognised(readings: Readings, frame: int, rng: Generator) -> tuple[Readings, int]:
    """A reading, and the `Completion` that it leaves no doubt of, if any."""
    if rng.random() < _MISHEARD:  # A transcript is cleaner than what a recogniser hears.
        frame = rng.choice(np.flatnonzero(readings.any(axis=1)))
    reading = readings[frame] * (rng.random() > _UNHEARD)
    reading[len(Completion) : -1] *= rng.random() > _UNMARKED
    for kind, share in _SURE_WORDS.items():
        if rng.random() < share:  # The mark stays, so that it is no cue.
            reading[: len(Completion)] = np.eye(len(Completion))[kind]
            reading[-1] = (kind == Completion.FINISHED) * rng.uniform(0.5, 1)
            return reading, kind
    is_dictating = reading[Completion.DICTATING] > _SURELY_DICTATING
    return reading, Completion.DICTATING if is_dictating else NOTHING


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


def _ramp(points: dict[int, float]) -> list[float]:
    return list(np.interp(np.arange(_LONGEST_RAMP + 1), list(points), list(points.values())))


# Targets rise with the silence, so a model that is unsure of a turn's end answers later rather than
# never, and its threshold trades cut-ins against delay.
_SPEAK_AFTER_END = _ramp({0: 0, 1: 0.4, 2: 0.87, 3: 0.9, 4: 1})  # The words are known by then.
_SPEAK_AFTER_LONG_TURN = _ramp({0: 0, 4: 0.15, 12: 0.7, 20: 1})
_SPEAK_IN_PAUSE = _ramp({17: 0, 21: 0.74, 26: 0.76, 34: 1})
_SPEAK_IN_HELD_PAUSE = _ramp({17: 0, 23: 0.25, 63: 0.3, 76: 1})
# An end whose words surely read as unfinished counts this much as a pause. On the speech that it
# trains on, the model can tell ends by their sound far better than it will on any other.
_DOUBT = 0.4
_SPEAK_IN_DICTATION = _ramp({16: 0, 23: 1})
_SPEAK_IF_PATIENT = _ramp({42: 0, 58: 1})  # after any silence, since the user may be thinking
# And with the length of an overlap, which is what best tells a barge-in from a backchannel.
_STOP_FOR_BARGE_IN = _ramp({1: 0, 2: 0.4, 3: 0.95, 4: 1})
_STOP_AFTER_CUTTING_IN = _ramp({0: 0.5, 2: 1})


@dataclass(frozen=True)
class Rollout:
    did: NDArray[np.int64]  # during each frame
    status: NDArray[np.int64]
    should: NDArray[np.float32]  # [T, actions] for the next frame; all zero where unknown
    talked: NDArray[np.float32]  # [2]: the memory's counts before the first frame
    overdue: Flags  # [T, 2]: the turn is long, and a backchannel is due as well


def roll_out(replay: Replay, rng: Generator, counts: bool = True) -> Rollout:
    """If the model `counts` or is told of long turns, some users have talked for a while before."""
    user, frames = replay.user, len(replay.frames)
    did, status = np.zeros((2, frames), np.int64)
    should = np.zeros((frames, len(Action)), np.float32)
    agent, overdue = _SimulatedAgent(replay, rng), np.zeros((frames, 2), bool)
    if rng.random() < 0.36 and not user.in_turn[0]:
        agent.start(-_SETTLED)
    elif rng.random() < 0.45 and counts:
        agent.unanswered = rng.uniform(40, 280) * (1 if rng.random() < 0.85 else 4)
        agent.unacknowledged = agent.unanswered * min(1, rng.uniform(0, 4))
    talked = np.array([agent.unanswered, agent.unacknowledged], np.float32)
    for n in range(frames):
        did[n], status[n], overdue[n] = agent.action, agent.status_at(n), agent.overdue
        should[n, Action.SPEAK] = agent.step(n)
    acknowledges = user.backchannel_due & overdue[:, 1]
    should[acknowledges] = np.eye(len(Action))[Action.BACKCHANNEL]
    should[:, Action.SILENCE] = 1 - should.sum(axis=1)
    should[user.unanswered & (did != Action.SPEAK)] = 0
    if replay.frames[0] and user.in_turn[0]:
        should[: np.searchsorted(user.sounding.cumsum(), _UNLABELLED_START)] = 0
    return Rollout(did, status, should, talked, overdue)


class _SimulatedAgent:
    def __init__(self, replay: Replay, rng: Generator) -> None:
        self._replay, self._user, self._rng = replay, replay.user, rng
        self.action = Action.SILENCE
        self._left = 0  # frames of the reply still to say
        self._owes = False
        self._overlapped_at: int | None = None
        self._quiet, self.unanswered, self.unacknowledged = _LONGEST_RAMP, 0.0, 0.0
        self._started_at = self._start_at = self._stop_at = self._backchannel_until = -1
        self._invited_at = np.inf  # to answer, though it was told to be patient
        self._answers_asides = rng.random() < 0.3

    def status_at(self, n: int) -> Status:
        told = self._replay.told
        if self.action == Action.SPEAK:
            return Status.REPLYING if self._left else Status.NO_REPLY
        if told == Status.IN_GROUP or (told == Status.PATIENT and n < self._invited_at):
            return told
        return Status.INTERRUPTED if self._left else Status.NO_REPLY

    @property
    def overdue(self) -> tuple[bool, bool]:
        is_long = self.action != Action.SPEAK and self.unanswered > sum(_LONG_TURN) / 2
        return is_long, self.unacknowledged > _UNACKNOWLEDGED

    def start(self, n: int) -> None:
        self.action, self._owes, self._overlapped_at = Action.SPEAK, False, None
        is_lull = not self._user.sounding[max(0, n) :][:_LULL].any()
        is_brief = self._rng.random() < (0.85 if is_lull else 0.3)
        self._left = int(self._rng.integers(3, 25) if is_brief else 200)
        self._started_at = n

    def step(self, n: int) -> float:
        """Move on to the next frame, and return how much it should be speaking in it."""
        sounds, action = bool(self._user.sounding[n]), self.action
        self._quiet = 0 if sounds else min(self._quiet + 1, _LONGEST_RAMP)
        should = self._while_speaking(n) if action == Action.SPEAK else self._while_listening(n)
        self.unanswered = self.unanswered * (1 - FORGOTTEN * (action == Action.SPEAK)) + sounds
        self.unacknowledged = (self.unacknowledged + sounds) * (action == Action.SILENCE)
        return should

    def _while_speaking(self, n: int) -> float:
        user, rng = self._user, self._rng
        if user.in_turn[n] and user.sounding[n] and self._overlapped_at is None:
            self._overlapped_at = n
            self._stop_at = n + int(rng.integers(3, 14 if rng.random() < 0.85 else 25))
            self._stop_at += _TALKS_ON * (rng.random() < _TALKS_ON_SHARE)
        goes_on = float(self._left > 0)
        stops = not goes_on or rng.random() < (0.025 if user.acknowledging[n] else 0.003)
        if self._overlapped_at is not None:
            settled = self._overlapped_at - self._started_at >= _SETTLED
            ramp = _STOP_FOR_BARGE_IN if settled else _STOP_AFTER_CUTTING_IN
            goes_on *= 1 - ramp[n - self._overlapped_at]
            stops |= n >= self._stop_at
        if stops:
            self.action = Action.SILENCE
            self._owes = self._left > 0 or self._overlapped_at is not None
            self._start_at = n + int(rng.integers(2, 14)) if self._owes else -1
        else:
            self._left -= 1
        return goes_on

    def _start_target(self, n: int) -> float:
        replay, quiet, status = self._replay, self._quiet, self.status_at(n)
        if status == Status.PATIENT:
            return _SPEAK_IF_PATIENT[quiet]
        if replay.worded[n] == Completion.FINISHED:
            return _SPEAK_AFTER_END[quiet]
        if replay.held[n]:
            return _SPEAK_IN_HELD_PAUSE[quiet]
        if replay.worded[n] == Completion.DICTATING:
            return _SPEAK_IN_DICTATION[quiet]
        if self._user.in_turn[n]:
            return _SPEAK_IN_PAUSE[quiet]
        # In a group, the talk since it last spoke is many people's turns.
        length = float(np.interp(self.unanswered, _LONG_TURN, (0, status != Status.IN_GROUP)))
        target = (1 - length) * _SPEAK_AFTER_END[quiet] + length * _SPEAK_AFTER_LONG_TURN[quiet]
        doubt = _DOUBT * float(replay.reading[n, Completion.UNFINISHED]) ** 4
        return (1 - doubt) * target + doubt * _SPEAK_IN_PAUSE[quiet]

    def _while_listening(self, n: int) -> float:
        user, rng, should = self._user, self._rng, self._start_target(n)
        if user.sounding[n]:
            self._owes, self._start_at = True, n + self._replay.wait[n]
            self._start_at += _LONGEST_RAMP * (user.aside[n] and not self._answers_asides)
            self._invited_at = n + int(rng.integers(5, 14)) if rng.random() < 0.25 else np.inf
        should *= self._owes
        if user.backchannel_due[n] and self.overdue[1] and rng.random() < 0.3:
            self._backchannel_until = n + _BACKCHANNEL_LENGTH
        self.action = Action.BACKCHANNEL if n < self._backchannel_until else Action.SILENCE
        told_to_speak = not self._owes and rng.random() < 0.004
        if n == self._start_at or told_to_speak:
            self.start(n)
        return should
