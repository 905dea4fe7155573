"""Carry out the client's events, and turn each tick into the server's."""

import asyncio
import time
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from functools import partial
from typing import Any

from duplexlm._wire import Format, RawReader, RawWriter
from duplexlm.serve.config import LONGEST_CALL_S, TEXT_CHARS, Rejected
from duplexlm.serve.connection import FAILED
from duplexlm.serve.json_events import Append, ClientEvent, JsonConnection, handles, new_id
from duplexlm.serve.realtime import client_events
from duplexlm.serve.realtime.server_events import ItemLog, Response, StoredItem, UserTurns
from duplexlm.serve.scheduler import Tick

_HOLD_S = 2.0  # for the `response.create` that should follow a function's output


class PendingCalls:
    """Function calls that wait for the client's output. Two event loops share them."""

    def __init__(self) -> None:
        self._waiting: dict[str, Future[str]] = {}
        self._held: dict[str, str] = {}

    async def output(self, call_id: str) -> str:
        future = self._waiting[call_id] = Future()
        try:
            return await asyncio.wrap_future(future)
        finally:
            self._waiting.pop(call_id, None)

    def hold(self, call_id: str, output: str) -> bool:
        """Returns whether there is such a call."""
        if is_open := call_id in self._waiting:
            self._held[call_id] = output
        return is_open

    def release(self) -> bool:
        """Let the LLM go on with the outputs. Returns whether there were any."""
        held, self._held = self._held, {}
        for call_id, output in held.items():
            with suppress(KeyError, InvalidStateError):  # It has just timed out.
                self._waiting[call_id].set_result(output)
        return bool(held)


class RealtimeConnection(JsonConnection):
    async def start(self) -> None:
        await super().start()
        self._items, self._calls = ItemLog(self.emit), PendingCalls()
        self._turns = UserTurns(self.emit, self._items)
        self._reader, self._writer = RawReader(Format()), RawWriter(Format())
        self._response: Response | None = None
        self._detection: client_events.TurnDetection | None = client_events.TurnDetection()
        self._tools: dict[str, client_events.FunctionTool] = {}
        self._is_backchannel = False
        self._latest_reply: StoredItem | None = None
        self._session: dict[str, Any] = {
            "type": "realtime",
            "object": "realtime.session",
            "id": new_id("sess"),
            "model": self.socket.query_params.get("model") or self.config.name,
            "expires_at": int(time.time()) + LONGEST_CALL_S,
            "instructions": "",
            "output_modalities": ["audio"],
            "tool_choice": "auto",
        }
        await self.join()
        self._describe("session.created")

    @handles("session.update")
    def _update(self, event: client_events.Update) -> None:
        asked, sides = event.session, event.session.audio or client_events.AudioConfig()
        if sides.input and (heard := sides.input.format) and heard.wire != self._reader.format:
            self._reader = RawReader(heard.wire)
        if sides.output and (said := sides.output.format) and said.wire != self._writer.format:
            self._writer = RawWriter(said.wire)
        if sides.input and "turn_detection" in sides.input.model_fields_set:
            self._detect_turns(sides.input.turn_detection)
        if asked.instructions is not None:
            self._session["instructions"] = asked.instructions
            self._instructions.base = asked.instructions or self.config.options.get("instructions")
            self.instruct()
        if asked.output_modalities:
            self._session["output_modalities"] = [min(asked.output_modalities)]
        if asked.tool_choice:
            self._session["tool_choice"] = "none" if asked.tool_choice == "none" else "auto"
        if asked.tools is not None:
            self._tools = {tool.name: tool for tool in asked.tools}
        offered = self._tools.values() if self._session["tool_choice"] == "auto" else ()
        tools = [tool.as_chat for tool in offered]
        self.steer(lambda steering: steering.offer(tools, self._calls.output))
        self._describe("session.updated")

    @handles("input_audio_buffer.append")
    def _append(self, event: Append) -> None:
        self.hear(self._reader.frames(event.decoded()))

    @handles("input_audio_buffer.commit")
    def _commit(self, event: ClientEvent) -> None:
        self.hear(self._reader.flush(), is_last=True)
        self.steer(lambda steering: steering.end_turn(), then=self._turns.commit)

    @handles("input_audio_buffer.clear")
    def _clear(self, event: ClientEvent) -> None:
        self._reader.flush()
        self.steer(lambda steering: steering.drop_turn(), then=self._turns.clear)

    @handles("conversation.item.create")
    def _create_item(self, event: client_events.CreateItem) -> None:
        item = event.item
        fields: dict[str, Any] = item.model_dump(include={"type", "call_id"}, exclude_none=True)
        if item.type == "function_call_output":
            fields["output"] = output = self.keep((item.output or "")[:TEXT_CHARS])
            if self._calls.hold(item.call_id or "", output):
                self.loop.call_later(_HOLD_S, self._calls.release)
            else:  # from an earlier call, or too late
                self.instruct(f"A function returned: {output}")
        elif item.type == "function_call":
            fields |= {"name": item.name or "", "arguments": item.arguments or ""}
        else:
            fields |= self._add_message(item)
        self.steer(None, then=lambda: self._items.finish(self._items.add(item.id, **fields)))

    @handles("conversation.item.truncate")
    def _truncate(self, event: client_events.Truncate) -> None:
        kept = self._item(event, "item_truncate_invalid_item_id")
        if self._response and self._response.message is kept and not self._is_backchannel:
            self.steer(
                lambda steering: steering.conversation.stop(),
                then=partial(self._cancel_if_playing, kept),
            )
        self.steer(None, then=partial(self._cut, kept, event))

    @handles("conversation.item.retrieve")
    def _retrieve(self, event: client_events.AboutItem) -> None:
        kept = self._item(event, "item_retrieve_invalid_item_id")
        self.emit("conversation.item.retrieved", item=kept.item)

    @handles("response.create")
    def _create_response(self, event: client_events.CreateResponse) -> None:
        options, goes_on = event.response or client_events.ResponseOptions(), self._calls.release()
        self.hear(self._reader.flush(), is_last=True)
        if wish := self.keep(options.instructions or ""):
            self.steer(lambda steering: steering.remember("user", f"({wish})"))

        def begin() -> None:
            if goes_on or self._is_backchannel:
                self._finish()
            if self._response:
                why = Rejected("conversation_already_has_active_response", "A response is active.")
                self.reject(why, event.event_id)
            else:
                self._begin(options)

        self.steer(lambda steering: steering.answer(), then=begin)

    @handles("response.cancel")
    def _cancel(self, event: ClientEvent) -> None:
        def end() -> None:
            if not self._response:
                why = Rejected("response_cancel_not_active", "No response is active.")
                self.reject(why, event.event_id)
            self._finish("client_cancelled")

        self.steer(lambda steering: steering.conversation.stop(), then=end)

    def play(self, tick: Tick) -> None:
        event, audio = tick.event, self._writer.encode(tick.audio)
        is_backchannel = event.action == "backchannel"
        if self._response and (event.action == "silence" or event.interruption):
            if event.interruption:
                self._response.add_sound(audio, "")  # It fades out.
            self._finish("turn_detected" if event.interruption else None)
        elif self._response and is_backchannel != self._is_backchannel:
            self._finish()
        self._turns.add(tick)
        if event.delegate:
            self._calls.release()
        calls = [
            c for c in event.tool_calls if c["state"] == "started" and c["name"] in self._tools
        ]
        if not self._response and (event.text or calls):
            marked = {"duplexlm": "backchannel"} if is_backchannel else None
            self._begin(client_events.ResponseOptions(metadata=marked), is_backchannel)
        if not (response := self._response):
            return
        if any(note["state"] == "failed" for note in event.requests):
            response.error = FAILED
        response.add_sound(audio, event.text)
        for call in calls:
            response.add_call(call)
        if response.message and not is_backchannel:
            self._latest_reply = response.message
        if response.has_calls and not tick.audio.any():
            self._finish()  # Many clients run a function only once its response is done.

    def emit_error(self, error: dict[str, Any], event_id: str | None) -> None:
        self.emit("error", error=error | {"event_id": event_id})

    def _describe(self, kind: str) -> None:
        detection = self._detection.model_dump(exclude_none=True) if self._detection else None
        audio = {
            "input": {"format": _format(self._reader.format), "turn_detection": detection},
            "output": {"format": _format(self._writer.format)},
        }
        tools = [tool.model_dump(exclude_none=True) for tool in self._tools.values()]
        self.emit(kind, session=self._session | {"audio": audio, "tools": tools})

    def _detect_turns(self, detection: client_events.TurnDetection | None) -> None:
        responds = detection is not None and detection.create_response is not False
        yields = detection is not None and detection.interrupt_response is not False
        patience = self.config.patience_for(detection.eagerness if detection else None)
        self._detection = detection
        self._turns.detects, self._turns.model_responds = bool(detection), responds
        self.steer(lambda steering: steering.set_manner(patience, responds, yields))

    def _add_message(self, item: client_events.Item) -> dict[str, Any]:
        if any(part.type == "input_image" for part in item.content):
            raise Rejected("invalid_value", "This model cannot see images.", "item.content")
        for part in item.content:
            if part.audio and not part.transcript and item.role == "user":
                self._append(Append(type="", audio=part.audio))
                self.hear(self._reader.flush(), is_last=True)
        self.remember(item)
        content = [part.model_dump(exclude={"audio"}, exclude_none=True) for part in item.content]
        return {"role": item.role.replace("developer", "system"), "content": content}

    def _item(self, event: client_events.AboutItem, code: str) -> StoredItem:
        if event.item_id not in self._items.kept:
            raise Rejected(code, f"There is no recent item {event.item_id!r}.", "item_id")
        return self._items.kept[event.item_id]

    def _cancel_if_playing(self, kept: StoredItem) -> None:
        if self._response and self._response.message is kept:
            self._finish("client_cancelled")

    def _cut(self, kept: StoredItem, event: client_events.Truncate) -> None:
        unheard = [word for at, word in kept.words if at >= event.audio_end_ms]
        del kept.words[len(kept.words) - len(unheard) :]
        for part in kept.item["content"] if unheard else ():
            part["transcript"] = " ".join(word for _, word in kept.words)
        if kept is self._latest_reply:
            self.steer(lambda steering: steering.forget(unheard))
        fields = event.model_dump(include={"item_id", "content_index", "audio_end_ms"})
        self.emit("conversation.item.truncated", **fields)

    def _begin(self, options: client_events.ResponseOptions, is_backchannel: bool = False) -> None:
        spoken = "audio" in (options.output_modalities or self._session["output_modalities"])
        self._response = Response(self.emit, self._items, spoken, options.metadata)
        self._is_backchannel = is_backchannel

    def _finish(self, cancelled_for: str | None = None) -> None:
        if self._response:
            self._response.finish(cancelled_for)
        self._response, self._is_backchannel = None, False


def _format(wire: Format) -> dict[str, object]:
    return vars(wire) if wire.type == "audio/pcm" else {"type": wire.type}
