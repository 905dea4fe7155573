"""What OpenAI's two protocols share: JSON events, base64 audio, and errors that name a field."""

import base64
import json
import secrets
from collections.abc import Callable
from contextlib import suppress
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar, get_type_hints

import pydantic
import pydantic_core
from pydantic import BaseModel, Field

from duplexlm._wire import Format
from duplexlm.serve.config import BROKEN, COMMAND_COST, GOING_AWAY, TEXT_CHARS, Hangup, Rejected
from duplexlm.serve.connection import Connection

Text = Annotated[str, Field(max_length=TEXT_CHARS)]
Name = Annotated[str, Field(max_length=512)]
Handler = TypeVar("Handler", bound=Callable[..., object])


class AudioFormat(BaseModel):
    type: Literal["audio/pcm", "audio/pcmu", "audio/pcma"] = "audio/pcm"
    rate: Literal[8000, 16000, 24000] | None = None

    @pydantic.model_validator(mode="after")
    def _g711_is_narrow(self) -> Self:
        if self.type != "audio/pcm" and self.rate not in (None, 8000):
            raise ValueError("G.711 has a rate of 8000")
        return self

    @property
    def wire(self) -> Format:
        return Format(self.type, self.rate or (24000 if self.type == "audio/pcm" else 8000))


class AudioSide(BaseModel):
    format: AudioFormat | None = None


class ClientEvent(BaseModel):
    """Fields that have no meaning here are passed over, so that any client's settings will do."""

    type: Name
    event_id: Name | None = None


class Append(ClientEvent):
    audio: str

    def decoded(self) -> bytes:
        try:
            return base64.b64decode(self.audio, validate=True)
        except ValueError as error:
            raise Rejected("invalid_value", "audio: is not base64.", "audio") from error


class Part(BaseModel):
    type: Name = "input_text"
    text: Text | None = None
    transcript: Text | None = None
    audio: str | None = None


class Message(BaseModel):
    role: Literal["user", "assistant", "system", "developer"] = "user"
    content: Annotated[list[Part], Field(max_length=16)] = []

    @property
    def text(self) -> str:
        return " ".join(filter(None, (part.text or part.transcript for part in self.content)))


class Instructions:
    """The LLM's instructions, and the latest of the notes that a client has added since."""

    def __init__(self, base: str | None) -> None:
        self.base, self._notes = base, list[str]()

    def add(self, note: str) -> None:
        self._notes.append(note[:TEXT_CHARS])
        while sum(len(each) + 1 for each in self._notes) > TEXT_CHARS + 1:
            del self._notes[0]

    def remove(self, note: str) -> None:
        with suppress(ValueError):  # Newer notes have pushed it out.
            self._notes.remove(note[:TEXT_CHARS])

    def text(self, other_base: str | None = None) -> str:
        return "\n".join(filter(None, [other_base or self.base, *self._notes]))


def handles(*types: str) -> Callable[[Handler], Handler]:
    """Marks a method that takes these events, as the class that its `event` is annotated with."""

    def mark(method: Handler) -> Handler:
        method.__dict__["handles"] = dict.fromkeys(types, (method, get_type_hints(method)["event"]))
        return method

    return mark


def new_id(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(10)}"


def encoded(audio: bytes) -> str:
    return base64.b64encode(audio).decode()


class JsonConnection(Connection):
    fills_gaps = True
    _handlers: ClassVar[dict[str, tuple[Callable[..., Any], type[ClientEvent]]]] = {}

    def __init_subclass__(cls) -> None:
        marked = (getattr(method, "handles", {}) for method in vars(cls).values())
        cls._handlers = cls._handlers | {k: v for each in marked for k, v in each.items()}

    async def start(self) -> None:
        self._instructions = Instructions(self.config.options.get("instructions"))

    def remember(self, message: Message) -> None:
        text = self.keep(message.text)
        if message.role in ("user", "assistant"):
            self.steer(lambda steering: steering.remember(message.role, text))
        else:
            self.instruct(text)

    def instruct(self, note: str | None = None) -> None:
        if note:
            self._instructions.add(note)
        text = self._instructions.text()
        self.steer(lambda steering: steering.instruct(text))

    def emit(self, type: str, **fields: object) -> None:
        self.send(json.dumps({"type": type, "event_id": new_id("event"), **fields}))

    def emit_error(self, error: dict[str, Any], event_id: str | None) -> None:
        raise NotImplementedError

    def admit(self, command: ClientEvent) -> None:
        """May raise Rejected."""

    def reject(self, why: Rejected, event_id: str | None) -> None:
        error = {"code": why.code, "message": str(why), "param": why.param}
        self.emit_error({"type": "invalid_request_error", **error}, event_id)

    async def receive(self, message: str | bytes) -> None:
        command = None
        try:
            command = checked(ClientEvent, fields := parsed(message))
            if command.type not in self._handlers:
                raise Rejected("invalid_value", f"Unknown event type {command.type!r}.", "type")
            method, shape = self._handlers[command.type]
            self.spend(0 if shape is Append else COMMAND_COST)
            self.admit(command)
            if waiting := method(self, checked(shape, fields)):
                await waiting
        except Rejected as why:
            self.spend(COMMAND_COST // 4)
            self.reject(why, command.event_id if command else None)

    def send_notice(self, notice: dict[str, Any]) -> None:
        self.emit(**notice)

    def explain(self, why: Hangup) -> None:
        kind = "server_error" if why.status in (BROKEN, GOING_AWAY) else "invalid_request_error"
        if why.code:
            self.emit_error({"type": kind, "code": why.code, "message": str(why)}, None)


def parsed(message: str | bytes) -> object:
    try:
        return pydantic_core.from_json(message, allow_inf_nan=False, cache_strings="keys")
    except ValueError as error:
        raise Rejected("invalid_json", f"The message is not JSON: {error}.") from error


Shape = TypeVar("Shape", bound=BaseModel)


def checked(shape: type[Shape], fields: object) -> Shape:
    try:
        return shape.model_validate(fields)
    except pydantic.ValidationError as error:
        fault = error.errors(include_input=False)[0]
        param = ".".join(map(str, fault["loc"]))[:200] or None
        code = "missing_required_parameter" if fault["type"] == "missing" else "invalid_value"
        raise Rejected(code, f"{param or 'The event'}: {fault['msg']}.", param) from error
