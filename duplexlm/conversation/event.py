from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class Event:
    """What happens during one 80 ms frame of the model's audio."""

    time: float
    """When the frame starts to sound, in seconds on the input's clock."""

    action: Literal["speak", "silence", "backchannel"] = "silence"
    """The model's choice. It stays `speak` while the model holds the floor for a late answer."""

    text: str = ""
    """The words that begin in this frame, each after a space but for the very first."""

    delegate: bool = False
    """True on the tick that hands the user's turn to the LLM."""

    user_text: str = ""
    """The user's words that were recognised on this tick, spaced like `text`."""

    error: str | None = None
    """Why background work failed on this tick. The conversation goes on."""
