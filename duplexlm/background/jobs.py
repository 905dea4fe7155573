"""What a conversation asks of the background, and what comes back."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from duplexlm._clock import Audio
from duplexlm.attention.reading import Reading
from duplexlm.model.lm import Status
from duplexlm.voice.gaps import NO_PAUSE, gap_after
from duplexlm.voice.speech import Planned, Speech

Message = dict[str, Any]  # as in OpenAI's chat completions
ToolSchema = dict[str, Any]  # the same


@dataclass(frozen=True, kw_only=True)
class Setup:
    checkpoint: Path | None  # None: the model needs no phrases or voice from here
    attention: Path | None  # the checkpoint whose reader is to be loaded
    voice: str  # `native`, `piper` or a file
    asr: str
    llm: str | None  # to embed
    language: str
    device: str
    fast: bool


@dataclass(frozen=True)
class Draft:
    """A phrase that the model is to word itself. That takes too many steps for one tick."""

    kind: Status
    features: list[int]  # of the user's words
    seed: int
    unlike: tuple[str, ...] = ()  # what it said lately

    def __hash__(self) -> int:
        return hash((self.kind, self.seed))


# Jobs compare by identity, so each is its own request id.
@dataclass(frozen=True, eq=False)
class Render:
    """A voice that streams is told the words around the text, so that it can join them up."""

    text: str | Draft
    seed: int
    before: str = ""
    after: str = ""

    @property
    def joins_on(self) -> bool:
        return bool(self.before) and gap_after(self.before) == NO_PAUSE

    @property
    def runs_on(self) -> bool:
        return bool(self.after) and gap_after(str(self.text)) == NO_PAUSE


@dataclass(frozen=True, eq=False)
class Transcribe:
    audio: Audio
    name: str | None = None  # the model's, if it has one
    is_name_unsure: bool = False


@dataclass(frozen=True, eq=False)
class Read:
    """Find any orders about turn-taking in a role."""

    text: str


@dataclass(frozen=True)
class Watch:
    """A lookout's request in its parts, for an LLM that is too small to follow the prompt."""

    instruction: str
    sentences: tuple[Reading, ...] = ()


@dataclass(frozen=True, eq=False)
class Ask:
    messages: list[Message]
    tools: tuple[ToolSchema, ...] = ()
    watch: Watch | None = None


@dataclass(frozen=True, eq=False)
class Prime:
    """Let an embedded LLM read a role, its tools and the talk so far before the next question."""

    messages: list[Message]
    tools: tuple[ToolSchema, ...] = ()
    watch: Watch | None = None


@dataclass(frozen=True, eq=False)
class Call:
    """Of a tool. The LLM proposes it, and it runs once the conversation sends it as a job."""

    id: str
    name: str
    arguments: str  # JSON


Job = Render | Transcribe | Read | Ask | Prime | Call


@dataclass(frozen=True)
class Cancel:
    job: Job


Command = Job | Cancel


@dataclass(frozen=True, kw_only=True)
class Result:
    """`Ask` gives many; the others give one. A job's last result is `done`, also when it failed."""

    text: str = ""
    readings: tuple[Reading, ...] = ()
    speech: Speech | Planned | None = None
    calls: tuple[Call, ...] = ()
    done: bool = True
    error: str | None = None
    cut_off: bool = False


# Takes each result, on any thread; or None if the background has stopped for good.
Deliver = Callable[[Result | None], object]
# Starts a job, and returns a function that cancels it.
Submit = Callable[[Job, Deliver], Callable[[], object]]
