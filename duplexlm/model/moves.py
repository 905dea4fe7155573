"""What the model can say and do of its own accord."""

from enum import StrEnum
from typing import Literal

from duplexlm.model.features import Meaning, WordFeatures, hashed, word_features
from duplexlm.model.streams import Status

# Phrases that suit any words of the user's, and so can be made beforehand.
StockKind = Literal["opener", "backchannel", "lead-in", "filler"]


class Move(StrEnum):
    """The values in angle brackets are control tokens of the monologue."""

    REPLY = "reply"  # with a phrase of its own
    PASS = ""  # Go on with the reply that it had.
    REPEAT = "<repeat>"
    RESUME = "<resume>"
    STOP = "<stop>"
    SLOWER = "<slower>"
    FASTER = "<faster>"
    USUAL_SPEED = "<usual-speed>"


FLOOR_MOVES = (Move.REPEAT, Move.RESUME, Move.STOP)
SPEED_MOVES = (Move.SLOWER, Move.FASTER, Move.USUAL_SPEED)  # Only a model taught them has these.
CONTROL_MOVES = FLOOR_MOVES + SPEED_MOVES
OVERLAP_MOVES = (Move.STOP, *SPEED_MOVES)  # They count even if the agent talked through them.


def stock_prompt(kind: StockKind) -> tuple[Status, WordFeatures]:
    status = Status.DRAFT_BACKCHANNEL if kind == "backchannel" else Status.DRAFT_OPENER
    if kind in ("backchannel", "opener"):
        return status, word_features("")
    return status, WordFeatures(tuple(hashed([f"<{kind}>"])))


def fitted_prompt(user: str, meaning: Meaning = ()) -> tuple[Status, WordFeatures]:
    """For a lead-in that suits these words."""
    hashes = *hashed(["<lead-in>"]), *word_features(user).hashes
    return Status.DRAFT_OPENER, WordFeatures(hashes, meaning)
