"""The networks of the tick, which all of a model's conversations step through as one batch."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, Protocol

from duplexlm._clock import Audio
from duplexlm.model.features import WordFeatures
from duplexlm.model.streams import Action
from duplexlm.runtime.pool import Stream

Codes = tuple[int, ...]


class Slot:
    """One conversation's place in the batch."""

    def __init__(self) -> None:
        self.user, self.agent = Stream(), Stream()


Voiced = dict[Slot, tuple[Audio, Codes, tuple[int, ...]]]  # with any text tokens


@dataclass(frozen=True, kw_only=True)
class Observation:
    """What the model reads on one tick."""

    slot: Slot
    user: Audio
    agent: Audio
    agent_codes: Codes | None  # known if the model made the sound itself
    token: int
    action: Action
    status: int  # a `Status`
    words: WordFeatures | None
    ending: list[int]  # hashed features of the words before this silence,
    reading: tuple[float, ...] = ()  # or the completion head's reading of them


@dataclass(frozen=True)
class Prediction:
    """The probabilities that its heads give on one tick."""

    speak: float
    backchannel: float
    user_speech: float
    delegate: float
    aside: float = 0  # that the latest speech was not aimed at it
    patient: float = 0  # `speak`, from a `patient_head`


class Backend(Protocol):
    """`mini.MiniBackend` or `moshi.MoshiBackend`. A plan is whatever tells it what to say next."""

    stages: dict[str, Any]
    speaks: bool  # It makes the agent's sound itself, a frame at a time.

    def admit(self, slot: Slot, seed: int) -> None: ...

    def prompt(self, slot: Slot, role: str | None = None, voice: str | None = None) -> None: ...

    def listen(self, observations: Sequence[Observation]) -> list[Prediction]: ...

    def speak(self, plans: Mapping[Slot, Any], /) -> Voiced:
        """The next frame of each. A slot goes on from its last one, unless it was hushed."""

    def begin_speaking(self, plans: Mapping[Slot, Any], /) -> Future[Voiced]:
        """`speak`, for those frames that it can make while it listens."""

    def hush(self, slot: Slot) -> None: ...

    def leave(self, slot: Slot) -> None: ...
