"""What a conversation asks of the background, and what comes back."""

from dataclasses import dataclass
from pathlib import Path

from duplexlm._clock import Audio
from duplexlm.model.lm import Status
from duplexlm.voice.speech import Speech

Message = dict[str, str]  # `role` and `content`


@dataclass(frozen=True, kw_only=True)
class Setup:
    checkpoint: Path
    voice: str
    asr: str
    llm: str
    llm_model: str | None
    language: str
    device: str


@dataclass(frozen=True)
class Draft:
    """A phrase that the model is to word itself. That takes too many steps for one tick."""

    kind: Status
    features: list[int]  # of the user's words
    seed: int


# Jobs compare by identity, so each is its own request id.
@dataclass(frozen=True, eq=False)
class Render:
    text: str | Draft
    seed: int


@dataclass(frozen=True, eq=False)
class Transcribe:
    audio: Audio


@dataclass(frozen=True, eq=False)
class Ask:
    history: list[Message]


Job = Render | Transcribe | Ask


@dataclass(frozen=True)
class Cancel:
    job: Job


Command = Job | Cancel


@dataclass(frozen=True, kw_only=True)
class Result:
    """`Ask` gives many; the others give one. A job's last result is `done`, also when it failed."""

    text: str = ""
    speech: Speech | None = None
    done: bool = True
    error: str | None = None
