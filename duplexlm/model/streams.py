"""The values of the model's action and status streams."""

from enum import IntEnum

NOTHING = -1  # A token that embeds to zero and is never a target.


class Action(IntEnum):
    SILENCE = 0
    SPEAK = 1
    BACKCHANNEL = 2


class Status(IntEnum):
    """The state of the reply, which of its own phrases is to be drafted, or how it is to listen."""

    NO_REPLY = 0
    REPLYING = 1
    INTERRUPTED = 2
    DRAFT_REPLY = 3
    DRAFT_OPENER = 4
    DRAFT_BACKCHANNEL = 5
    PATIENT = 6  # It was told not to interrupt.
    IN_GROUP = 7
