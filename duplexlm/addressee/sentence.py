"""The labels that the classifier gives one sentence."""

import math
from dataclasses import dataclass
from enum import IntEnum


class Situation(IntEnum):
    """The same words can be meant for the model in one of these, and not in another."""

    ALONE = 0  # with one user
    DISTANT = 1  # the same, but the speech sounded as if it were not aimed at the microphone
    HOLDING = 2  # It was told to wait.
    THINKING = 3  # It was told not to interrupt. Only words that want an answer count.
    GROUP = 4  # It has a name, and people have been talking to each other.
    ANSWERED = 5  # In a group, it spoke last,
    ASKED = 6  # and ended with a question,
    CUT = 7  # or was interrupted.
    CALLED = 8  # In a group, it has been spoken to and has yet to answer.


class Order(IntEnum):
    PATIENT = 0
    PROMPT = 1
    HOLD = 2
    HUSH = 3
    ACKNOWLEDGE = 4
    WATCH = 5
    UNWATCH = 6
    NAMING = 7
    DUTY = 8  # the rest of an introduction
    UNNAME = 9


@dataclass(frozen=True)
class Name:
    """What the model is called in a group."""

    text: str
    is_unsure: bool = False  # It may have been misheard, so looser matches count.


@dataclass(frozen=True)
class Sentence:
    text: str
    addressed: frozenset[Situation] = frozenset(Situation)  # where it is meant for the model
    orders: frozenset[Order] = frozenset()
    name: str = ""  # that it gives the model
    alarm: float = -math.inf  # log odds that it tells of a danger
    possible_name: str = ""  # which counts if the rest of an introduction follows
