"""What a conversation asks of the background, and what comes back."""

from dataclasses import dataclass

from duplexlm._clock import Audio
from duplexlm.voice.speech import Speech

Message = dict[str, str]  # `role` and `content`


@dataclass(frozen=True, kw_only=True)
class Setup:
    voice: str
    asr: str
    llm: str
    llm_model: str | None
    language: str
    device: str


# Jobs compare by identity, so each is its own request id.
@dataclass(frozen=True, eq=False)
class Render:
    text: str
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
