"""What a conversation asks of the background, and what comes back."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal

from duplexlm._clock import Audio
from duplexlm.addressee.sentence import Name, Sentence
from duplexlm.model.features import Meaning, WordFeatures
from duplexlm.model.streams import Status
from duplexlm.tts.speech import NO_PAUSE, Planned, Speech, gap_after

Message = dict[str, Any]  # as in OpenAI's chat completions
ToolSchema = dict[str, Any]  # the same
Mode = Literal["answer", "group", "speak-up"]


@dataclass(frozen=True, kw_only=True)
class Setup:
    checkpoint: Path | None  # None: the model needs no phrases or voice from here
    attention: Path | None  # the checkpoint whose sentence encoder is to be loaded
    voice: str  # as `open_voice` takes it
    pronunciations: dict[str, str]
    asr: str
    llm: str | None  # to embed
    language: str
    device: str
    fast: bool


@dataclass(frozen=True)
class Draft:
    """A phrase that the model is to word itself. That takes too many steps for one tick."""

    kind: Status
    features: WordFeatures  # of the user's words
    seed: int
    unlike: tuple[str, ...] = ()  # what it said lately


class Job:
    """Jobs compare by identity, so each is its own request id."""

    priority: ClassVar[int] = 2  # The lowest runs first.
    # What it takes when a run must repeat exactly: about what a laptop needs. None: `llm_delay`.
    simulated_s: ClassVar[float | None] = None
    can_be_redone: ClassVar[bool] = True  # after the worker has crashed


@dataclass(frozen=True, eq=False)
class Render(Job):
    """The words around the text decide how it is read. A voice that `streams` also joins them."""

    priority, simulated_s = 0, 0.16

    text: str | Draft
    seed: int
    before: str = ""
    after: str = ""
    speed: float = 1.0
    streams: bool = False
    speaker: str = ""  # of a native voice that has several

    @property
    def joins_on(self) -> bool:
        return self.streams and bool(self.before) and gap_after(self.before) == NO_PAUSE

    @property
    def runs_on(self) -> bool:
        return self.streams and bool(self.after) and gap_after(str(self.text)) == NO_PAUSE


@dataclass(frozen=True, eq=False)
class Transcribe(Job):
    priority, simulated_s = 1, 0.24

    audio: Audio
    name: Name | None = None
    exchange: tuple[str, str] = ("", "")  # the agent's latest words, and the user's since
    draft: str = ""  # an earlier transcript of its beginning


class Partial(Transcribe):
    """Of an utterance that is still going on."""

    priority = 3


@dataclass(frozen=True, eq=False)
class Classify(Job):
    """Find any orders about turn-taking in a role."""

    priority, simulated_s = 1, 0.0

    text: str


@dataclass(frozen=True)
class Watch:
    """A speak-up check in its parts, for an LLM that is too small to follow the prompt."""

    instruction: str
    sentences: tuple[Sentence, ...] = ()


@dataclass(frozen=True, eq=False)
class Chat(Job):
    """`messages` is the whole request. The last four fields repeat its parts for a small LLM."""

    messages: list[Message]
    tools: tuple[ToolSchema, ...] = ()
    watch: Watch | None = None
    mode: Mode = "answer"
    recalled: tuple[str, ...] = ()  # the user's older sentences, which end the system message
    earlier: tuple[str, ...] = ()  # all of the user's statements, for it to choose from by meaning


class Ask(Chat):
    can_be_redone = False  # Part of its answer may have been said.


class Prime(Chat):
    """Let an embedded LLM read a role, its tools and the talk so far before the next question."""

    simulated_s = 0.0


@dataclass(frozen=True, eq=False)
class Call(Job):
    """Of a tool. The LLM proposes it, and it runs once the conversation sends it as a job."""

    id: str
    name: str
    arguments: str  # JSON
    # What its provider needs back, on the call and on the message that holds it.
    fields: dict[str, Any] = field(default_factory=dict)
    message_fields: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Result:
    """`Ask` gives many; the others give one. A job's last result is `done`, also when it failed."""

    text: str = ""
    sentences: tuple[Sentence, ...] = ()
    completion: tuple[float, ...] = ()  # the probability of each `Completion` of the turn
    meaning: Meaning = ()
    may_be_foreign: bool = False
    speech: Speech | Planned | None = None
    calls: tuple[Call, ...] = ()
    done: bool = True
    error: str | None = None
    cut_off: bool = False


# Takes each result, on any thread; or None if the background has stopped for good.
Deliver = Callable[[Result | None], object]
# Starts a job, and returns a function that cancels it.
Submit = Callable[[Job, Deliver], Callable[[], object]]
