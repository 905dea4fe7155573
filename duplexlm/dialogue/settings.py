"""The settings of turn-taking that can change during a conversation."""

from dataclasses import asdict, dataclass
from typing import Any, Literal, get_args

from duplexlm._defaults import NAME_LETTERS, SPEAK_UP_LETTERS

Listening = Literal["normal", "patient", "hold"]


@dataclass(frozen=True, kw_only=True)
class TurnSettings:
    name: str | None = None
    listening: Listening = "normal"
    backchannels: bool = True
    speak_up: str | None = None

    def __post_init__(self) -> None:
        if self.listening not in get_args(Listening):
            raise ValueError(f"listening is 'normal', 'patient' or 'hold', not {self.listening!r}")
        if not isinstance(self.backchannels, bool):
            raise ValueError(f"backchannels is True or False, not {self.backchannels!r}")
        for field, most in (("name", NAME_LETTERS), ("speak_up", SPEAK_UP_LETTERS)):
            text = getattr(self, field)
            has_words = isinstance(text, str) and any(map(str.isalpha, text))
            if text is not None and not (has_words and len(text) <= most):
                raise ValueError(f"{field} is None, or words of at most {most} characters")

    @property
    def wants_backchannels(self) -> bool:
        return self.backchannels and self.listening == "normal" and not self.name

    def changes_since(self, old: "TurnSettings") -> dict[str, Any]:
        return {} if self is old else {k: v for k, v in asdict(self).items() if v != vars(old)[k]}
