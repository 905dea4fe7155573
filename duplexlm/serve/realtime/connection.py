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
from duplexlm.serve.realtime import client_events, edits
from duplexlm.serve.realtime.server_events import ItemLog, Response, StoredItem, UserTurns
from duplexlm.serve.scheduler import Tick
from duplexlm.tts.speech import FASTEST, SLOWEST

_HOLD_S = 2.0  # for the `response.create` that should follow a function's output


class PendingCalls:
    """Function calls that wait for the client's output. Two event loops share them."""

    def __init__(self) -> None:
        self._by_llms_id: dict[str, Future[str]] = {}
        self._by_clients_id: dict[str, Future[str]] = {}
        self.held: dict[Future[str], str] = {}

    async def output(self, llms_id: str) -> str:
        try:
            return await asyncio.wrap_future(self._by_llms_id.setdefault(llms_id, Future()))
        finally:
            self._by_llms_id.pop(llms_id, None)

    def announce(self, llms_id: str) -> str:
        """An id of our own: LiveKit hashes those over 32 characters, and Pipecat skips repeats."""
        self._by_clients_id = {k: v for k, v in self._by_clients_id.items() if not v.done()}
        self._by_clients_id[id := new_id("call")] = self._by_llms_id.setdefault(llms_id, Future())
        return id

    def hold(self, clients_id: str, output: str) -> bool:
        """Returns whether there is such a call."""
        future = self._by_clients_id.get(clients_id)
        if not future or future.done():
            return False
        self.held[future] = output
        return True

    def release(self) -> None:
        """Let the LLM go on with the outputs."""
        while self.held:
            future, output = self.held.popitem()
            with suppress(InvalidStateError):  # It has just timed out.
                future.set_result(output)


class RealtimeConnection(JsonConnection):
    async def start(self) -> None:
        await super().start()
        self._items, self._calls = ItemLog(self.emit), PendingCalls()
        self._turns = UserTurns(self.emit, self._items)
        self._reader, self._writer = RawReader(Format()), RawWriter(Format())
        self._response: Response | None = None
        self._detection: client_events.TurnDetection | None = client_events.TurnDetection()
        self._tools: dict[str, client_events.FunctionTool] = {}
        self._options = self._override = client_events.ResponseOptions()
        self._is_backchannel, self._speed = False, 1.0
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
        self._voices = self.call.steering.voices if self.call else []
        self._voice = {"voice": self._voices[0]} if self._voices else {}
        self._describe("session.created")

    @handles("session.update")
    def _update(self, event: client_events.Update) -> None:
        asked, sides = event.session, event.session.audio or client_events.AudioConfig()
        if sides.input and (heard := sides.input.format) and heard.wire != self._reader.format:
            self._reader = RawReader(heard.wire)
        if sides.output and (said := sides.output.format) and said.wire != self._writer.format:
            self._writer = RawWriter(said.wire)
        if sides.output and sides.output.speed:
            # A multiple of the operator's, since some clients always send 1.
            self._speed = sides.output.speed
            speed = min(max(self._speed * self.config.options.get("speed", 1), SLOWEST), FASTEST)
            self.steer(lambda steering: steering.set_speed(speed))
        if sides.output and isinstance(voice := sides.output.voice, str):
            self.steer(lambda steering: steering.prefer_voice(voice))
            self._voice = {"voice": voice} if voice in self._voices else self._voice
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
        self._offer_tools()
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
        item, after = event.item, event.previous_item_id
        if item.type == "message":
            stored = self._add_message(item, after)
        elif item.type == "function_call":
            call = {"name": item.name or "", "arguments": self.keep(item.arguments or "")}
            stored = self._items.store(item.id, type=item.type, call_id=item.call_id or "", **call)
        else:
            stored = self._add_output(item)
        self.steer(None, then=lambda: self._items.finish(self._items.add(stored, after)))

    @handles("conversation.item.delete")
    def _delete(self, event: client_events.AboutItem) -> None:
        stored = self._item(event, "item_delete_invalid_item_id")
        self._stop_if_playing(stored)
        if stored.note:
            self._instructions.remove(stored.note)
            self.instruct()
        elif call_id := stored.llm_call_id:
            self.steer(lambda s: s.edit_history(lambda said: edits.without_call(said, call_id)))
        elif stored.item.get("role") in ("user", "assistant"):
            passage = self._items.passage(stored)
            self.steer(lambda s: s.edit_history(lambda said: edits.without(said, passage)))
        del self._items.by_id[event.item_id]
        self.steer(None, then=partial(self._items.remove, stored))

    @handles("conversation.item.truncate")
    def _truncate(self, event: client_events.Truncate) -> None:
        stored = self._item(event, "item_truncate_invalid_item_id")
        self._stop_if_playing(stored)
        self.steer(None, then=partial(self._cut, stored, event.audio_end_ms))

    @handles("conversation.item.retrieve")
    def _retrieve(self, event: client_events.AboutItem) -> None:
        kept = self._item(event, "item_retrieve_invalid_item_id")
        self.emit("conversation.item.retrieved", item=kept.item)

    @handles("response.create")
    def _create_response(self, event: client_events.CreateResponse) -> None:
        options = event.response or client_events.ResponseOptions()
        goes_on = bool(self._calls.held)
        self.hear(self._reader.flush(), is_last=True)
        self._override_session(options)

        def begin() -> None:
            self._calls.release()
            if goes_on or self._is_backchannel:
                self._finish()
            if self._response:
                why = Rejected("conversation_already_has_active_response", "A response is active.")
                self.reject(why, event.event_id)
                self._end_override(options)
            else:
                self._begin(options)

        self.steer(lambda steering: steering.answer(), then=begin)

    @handles("response.cancel")
    def _cancel(self, event: ClientEvent) -> None:
        def end() -> None:
            if not self._response:  # LiveKit knows by the first two words that this is harmless.
                message = "Cancellation failed: no response is active."
                self.reject(Rejected("response_cancel_not_active", message), event.event_id)
            self._finish("client_cancelled")

        self.steer(lambda steering: steering.conversation.stop(), then=end)

    def play(self, tick: Tick) -> None:
        event, audio = tick.event, self._encoded(tick)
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
        names = {*self._tools, *(tool.name for tool in self._override.tools or ())}
        calls = [c for c in event.tool_calls if c["state"] == "started" and c["name"] in names]
        if not self._response and (event.text or calls):
            marked = {"duplexlm": "backchannel"} if is_backchannel else None
            self._begin(client_events.ResponseOptions(metadata=marked), is_backchannel)
        if not (response := self._response):
            return
        if any(note["state"] == "failed" for note in event.requests):
            response.error = FAILED
        response.add_sound(audio, event.text)
        for call in calls:
            response.add_call(call, self._calls.announce(call["id"]))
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
            "output": {"format": _format(self._writer.format), "speed": self._speed} | self._voice,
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

    def _encoded(self, tick: Tick) -> bytes:
        return self._writer.encode(tick.audio)

    def _offer_tools(self) -> None:
        tools = self._tools.values() if self._override.tools is None else self._override.tools
        is_allowed = (self._override.tool_choice or self._session["tool_choice"]) != "none"
        schemas = [tool.as_chat for tool in tools if is_allowed]
        self.steer(lambda steering: steering.offer(schemas, self._calls.output))

    def _override_session(self, options: client_events.ResponseOptions) -> None:
        old, self._override = self._override, options
        if options.instructions or old.instructions:
            text = self._instructions.text(options.instructions)
            self.steer(lambda steering: steering.instruct_llm(text))
        self._offer_tools()

    def _end_override(self, options: client_events.ResponseOptions) -> None:
        if options is self._override:
            self._override_session(client_events.ResponseOptions())

    def _add_message(self, item: client_events.Item, after: str | None) -> StoredItem:
        if any(part.type == "input_image" for part in item.content):
            raise Rejected("invalid_value", "This model cannot see images.", "item.content")
        for part in item.content:
            if part.audio and not part.transcript and item.role == "user":
                self._append(Append(type="", audio=part.audio))
                self.hear(self._reader.flush(), is_last=True)
        role = item.role.replace("developer", "system")
        if role == "system" or (earlier := self._items.passages_up_to(after)) is None:
            self.remember(item)
        else:
            new = {"role": role, "content": self.keep(item.text)}
            self.steer(
                lambda s: s.edit_history(lambda said: edits.with_message(said, new, earlier))
            )
        content = [part.model_dump(exclude={"audio"}, exclude_none=True) for part in item.content]
        stored = self._items.store(item.id, type=item.type, role=role, content=content)
        stored.note = item.text if role == "system" else ""
        return stored

    def _add_output(self, item: client_events.Item) -> StoredItem:
        call_id, output = item.call_id or "", self.keep((item.output or "")[:TEXT_CHARS])
        calls = (each for each in self._items.by_id.values() if "arguments" in each.item)
        call = next((each for each in calls if each.item["call_id"] == call_id), None)
        stored = self._items.store(item.id, type=item.type, call_id=call_id, output=output)
        if self._calls.hold(call_id, output):
            stored.llm_call_id = call.llm_call_id if call else ""
            self.loop.call_later(_HOLD_S, self._calls.release)
        else:  # from an earlier session, or too late
            named = "{name}({arguments})".format_map(call.item) if call else "A function"
            stored.note = f"{named} returned: {output}"
            self.instruct(stored.note)
        return stored

    def _item(self, event: client_events.AboutItem, code: str) -> StoredItem:
        if event.item_id not in self._items.by_id:
            raise Rejected(code, f"There is no recent item {event.item_id!r}.", "item_id")
        return self._items.by_id[event.item_id]

    def _stop_if_playing(self, stored: StoredItem) -> None:
        def cancel() -> None:
            if self._response and self._response.message is stored:
                self._finish("client_cancelled")

        if self._response and self._response.message is stored and not self._is_backchannel:
            self.steer(lambda steering: steering.conversation.stop(), then=cancel)

    def _cut(self, stored: StoredItem, end_ms: int) -> None:
        unheard = [word for at, word in stored.words if at >= end_ms]
        del stored.words[len(stored.words) - len(unheard) :]
        for part in stored.item["content"] if unheard else ():
            key = "text" if "text" in part else "transcript"
            part[key] = " ".join(word for _, word in stored.words)
        if stored is self._latest_reply:
            self.steer(lambda steering: steering.forget(unheard))
        place = {"item_id": stored.item["id"], "content_index": 0, "audio_end_ms": end_ms}
        self.emit("conversation.item.truncated", **place)

    def _begin(self, options: client_events.ResponseOptions, is_backchannel: bool = False) -> None:
        spoken = "audio" in (options.output_modalities or self._session["output_modalities"])
        self._response = Response(self.emit, self._items, spoken, options.metadata)
        self._options, self._is_backchannel = options, is_backchannel

    def _finish(self, cancelled_for: str | None = None) -> None:
        if self._response:
            self._response.finish(cancelled_for)
            self._end_override(self._options)
        self._response, self._is_backchannel = None, False


def _format(wire: Format) -> dict[str, object]:
    return vars(wire) if wire.type == "audio/pcm" else {"type": wire.type}
