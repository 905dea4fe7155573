"""`/v1/live/sessions`: OpenAI Live. Sound always flows, and the client answers delegations."""

import asyncio
import time
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from duplexlm._clock import TICK_S
from duplexlm._wire import RawReader, RawWriter
from duplexlm.serve.config import LONGEST_CALL_S, NORMAL, Hangup, Rejected
from duplexlm.serve.connection import FAILED
from duplexlm.serve.json_events import (
    Append,
    AudioFormat,
    AudioSide,
    ClientEvent,
    JsonConnection,
    Message,
    Name,
    Text,
    encoded,
    handles,
    new_id,
)
from duplexlm.serve.scheduler import Tick
from duplexlm.tts.speech import FASTEST, SLOWEST

_UNASKED_WAIT_S = 1.0  # for a client that has shown no sign of answering delegations
_AHEAD_S = 0.24


class _Backend(BaseModel):
    model: Name = ""
    instructions: Text | None = None
    tools: Annotated[list[object], Field(max_length=0)] | None = None


class _Delegation(BaseModel):
    type: Literal["client", "responses"]
    responses: _Backend | None = None


class _OwnSettings(BaseModel):
    patience: Annotated[float, Field(ge=0, le=1)] | None = None
    rate: Annotated[float, Field(ge=SLOWEST, le=FASTEST)] | None = None
    voice: Name | None = None


class _LiveSession(BaseModel):
    duplexlm: _OwnSettings | None = None
    model: Name | None = None
    instructions: Text | None = None
    audio: AudioSide | None = None
    delegation: _Delegation | None = None
    input: Annotated[list[Message], Field(max_length=128)] | None = None
    speech_eagerness: Literal["low", "medium", "high"] | None = None


class _Configure(ClientEvent):
    session: _LiveSession


class _Context(ClientEvent):
    content: Annotated[str, Field(max_length=8000)]
    delegation_id: Name | None = None


class LiveConnection(JsonConnection):
    async def start(self) -> None:
        await super().start()
        self._session: dict[str, Any] = {}
        self._now_ms, self._speech_ms = 0, list[int]()
        self._muted, self._sent, self._fillers = False, 0, 0
        self._request, self._delegation, self._speed = 0, "", 1.0
        self._answer = Future[str]()
        self._answer.cancel()

    def admit(self, command: ClientEvent) -> None:
        if bool(self._session) == (command.type == "session.start"):
            raise Rejected("invalid_event", "Send session.start first, and only once.", "type")

    @handles("session.start")
    async def _start(self, event: _Configure) -> None:
        asked, config = event.session, self.config
        wire = ((asked.audio or AudioSide()).format or AudioFormat()).wire
        self._reader, self._writer = RawReader(wire), RawWriter(wire)
        delegation = asked.delegation or _Delegation(type="client")
        self._to_client = delegation.type == "client"
        self._wait_s = min(
            config.client_wait_s, float("inf") if asked.delegation else _UNASKED_WAIT_S
        )
        self._instructions.base = asked.instructions or self._instructions.base
        await self.join()
        own: dict[str, Any] = {"patience": config.patience_for(asked.speech_eagerness)}
        if self.call and self.call.steering.has_speed:
            own["rate"] = self._speed = self.call.steering.conversation.speed
        if self.call and (voices := self.call.steering.voices):
            own |= {"voice": voices[0], "voices": voices}
        if self._to_client:
            self.steer(lambda steering: steering.ask_client_first(self._clients_answer))
        for message in asked.input or ():
            self.remember(message)
        self.instruct(delegation.responses.instructions if delegation.responses else None)
        self._session = {
            "id": new_id("sess"),
            "model": asked.model or config.name,
            "status": "active",
            "expires_at": int(time.time()) + LONGEST_CALL_S,
            "instructions": asked.instructions,
            "audio": {"format": vars(wire)},
            "delegation": delegation.model_dump(exclude_none=True),
            "speech_eagerness": asked.speech_eagerness or "medium",
            "duplexlm": own,
        }
        self._apply_own(asked.duplexlm)
        self._started_at = time.monotonic()
        self._confirm("session.started", event, session=self._session)

    @handles("session.update")
    def _update(self, event: _Configure) -> None:
        if delegation := event.session.delegation:
            if (delegation.type == "client") != self._to_client:
                message = "The kind of delegation is fixed at the start."
                raise Rejected("invalid_value", message, "session.delegation.type")
            self.instruct(delegation.responses.instructions if delegation.responses else None)
        self._apply_own(event.session.duplexlm)
        self._confirm("session.updated", event, session=self._session)

    @handles("session.input_audio.append")
    def _append(self, event: Append) -> None:
        self.hear([frame * (not self._muted) for frame in self._reader.frames(event.decoded())])

    @handles("session.input_audio.mute", "session.input_audio.unmute")
    def _mute(self, event: ClientEvent) -> None:
        self._muted = event.type.endswith(".mute")
        self._confirm(f"{event.type}d", event)

    @handles("session.commentary.append")
    def _comment(self, event: _Context) -> None:
        text = self.keep(event.content)
        self._wait_s = self.config.client_wait_s if event.delegation_id else self._wait_s
        if event.delegation_id not in (None, self._delegation):
            self.instruct(text)  # The user has moved on, so it is no longer the answer.
        else:
            try:
                self._answer.set_result(text)
            except InvalidStateError:
                self.steer(lambda steering: steering.conversation.say(text))
        self._confirm_appended(event)

    @handles("session.thinking.append", "session.instructions.append")
    def _note(self, event: _Context) -> None:
        self.instruct(event.content)
        self._confirm_appended(event)

    @handles("session.close")
    def _close(self, event: ClientEvent) -> None:
        self._closed("close_requested", event.event_id)
        raise Hangup(NORMAL)

    def play(self, tick: Tick) -> None:
        if not self._session:
            return
        event, self._now_ms = tick.event, round(tick.event.time * 1000)
        if tick.hearing.user_is_speaking:
            self._speech_ms = [*(self._speech_ms[:1] or [self._now_ms - 80]), self._now_ms]
        if event.user_text:
            span, self._speech_ms = self._speech_ms or [self._now_ms] * 2, []
            self._transcript("input", event.user_text, *span)
        for note in event.requests if self._to_client else ():
            if note["state"] == "sent" and note["id"] != self._request:
                self._request, self._delegation = note["id"], new_id("deleg")
                delegation = {"id": self._delegation, "type": "delegation", "target": "client"}
                self.emit(
                    "session.delegation.created", offset_ms=self._now_ms, delegation=delegation
                )
            elif note["state"] == "cancelled" and note["id"] == self._request:
                self._delegation = ""
        if not self._was_sent_as_filler(tick):
            self._sent += 1
            self.emit("session.output_audio.delta", delta=encoded(self._writer.encode(tick.audio)))
        if event.text:
            self._transcript("output", event.text, self._now_ms, self._now_ms + 80)
        self._follow_speed()
        if event.error:
            self.emit_error(
                {"type": "server_error", "code": "backend_error", "message": FAILED}, None
            )

    def emit_error(self, error: dict[str, Any], event_id: str | None) -> None:
        self.emit("error", error=error | {"client_event_id": event_id}, client_event_id=event_id)

    def explain(self, why: Hangup) -> None:
        super().explain(why)
        if why.code and self._session:
            self._closed("expired" if why.code == "session_expired" else "connection_lost", None)

    def _apply_own(self, asked: _OwnSettings | None) -> None:
        own = self._session["duplexlm"]
        changes = asked.model_dump(include=set(own), exclude_none=True) if asked else {}
        if (voice := changes.pop("voice", None)) in own.get("voices", ()):
            changes["voice"] = voice
            self.steer(lambda steering: steering.choose_voice(voice))
        own |= changes
        patience, rate = own["patience"], own.get("rate", 1)
        self.steer(lambda steering: steering.set_manner(patience))
        self.steer(lambda steering: steering.set_speed(rate))

    def _follow_speed(self) -> None:
        """The user can ask for another rate, and the client's next update must not undo that."""
        own = self._session["duplexlm"]
        if not self.call or "rate" not in own:
            return
        before, self._speed = self._speed, self.call.steering.conversation.speed
        if self._speed not in (before, own["rate"]):
            own["rate"] = self._speed
            self.emit("session.updated", session=self._session)

    def _was_sent_as_filler(self, tick: Tick) -> bool:
        """Audio that was only held up would otherwise leave the reply late for ever after."""
        self._fillers += tick.frame.is_filler
        is_ahead = self._sent * TICK_S > time.monotonic() - self._started_at + _AHEAD_S
        skipped = bool(self._fillers) and is_ahead and not tick.audio.any()
        self._fillers -= skipped
        return skipped

    async def _clients_answer(self) -> str | None:
        """On the model's own event loop."""
        self._answer = answer = Future[str]()
        with suppress(TimeoutError):
            return await asyncio.wait_for(asyncio.wrap_future(answer), self._wait_s)
        return None

    def _transcript(self, side: str, text: str, start_ms: int, end_ms: int) -> None:
        self.emit(f"session.{side}_transcript.delta", delta=text, start_ms=start_ms, end_ms=end_ms)

    def _confirm(self, kind: str, event: ClientEvent, **fields: object) -> None:
        self.emit(kind, client_event_id=event.event_id, **fields)

    def _confirm_appended(self, event: ClientEvent) -> None:
        self._confirm(f"{event.type}ed", event, start_ms=self._now_ms, end_ms=self._now_ms)

    def _closed(self, reason: str, event_id: str | None) -> None:
        fields = {"session": self._session, "usage": {"seconds": self._now_ms / 1000}}
        self.emit("session.closed", reason=reason, client_event_id=event_id, **fields)
