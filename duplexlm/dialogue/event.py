from dataclasses import dataclass
from typing import Any, Literal

Note = dict[str, Any]  # docs/usage.md gives the keys of each kind.
Source = Literal["model", "llm", "say"]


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

    source: Source | None = None
    """Whose words `text` holds."""

    requests: tuple[Note, ...] = ()
    """Requests to the LLM whose state changed on this tick."""

    tool_calls: tuple[Note, ...] = ()
    """Tools that started or ended on this tick."""

    interruption: Note | None = None
    """What was and was not heard of a reply that is cut short on this tick."""

    overheard: str = ""
    """The part of `user_text` that the model took to be meant for someone else."""

    settings: Note | None = None
    """The settings of turn-taking that changed on this tick, with their new values."""

    user_partial: str = ""
    """The user's words so far, on each tick that they change. They may yet be revised."""
