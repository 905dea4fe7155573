"""Items, responses and the user's turns, as the events that report them."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from duplexlm._clock import TICK_S, ticks
from duplexlm.dialogue.event import Note
from duplexlm.serve.json_events import encoded, new_id
from duplexlm.serve.realtime.edits import CONTEXT_WORDS, Passage
from duplexlm.serve.scheduler import Tick

Emit = Callable[..., None]
_KEPT, _ANCHORS = 1000, 4  # items
_SPEAKERS = ("user", "assistant")
_SURELY_SPEECH = 2  # ticks
_SURELY_OVER = ticks(6.4)  # The model has then chosen not to answer.
_OVER_UNDER_MANUAL_RESPONSES = ticks(1.6)
_TRANSCRIPTION = "conversation.item.input_audio_transcription"


@dataclass(eq=False)
class StoredItem:
    item: dict[str, Any]
    previous: str | None = None
    words: list[tuple[int, str]] = field(default_factory=list)  # with their times in ms
    audio_ms: int = 0
    note: str = ""  # what it added to the LLM's instructions
    llm_call_id: str = ""

    @property
    def text(self) -> str:
        parts = (p.get("text") or p.get("transcript") for p in self.item.get("content", ()))
        return " ".join(filter(None, parts)) or " ".join(word for _, word in self.words)


class ItemLog:
    """A client's item can be named at once, but joins the chain after the audio before it."""

    def __init__(self, emit: Emit) -> None:
        self._emit = emit
        self.by_id: dict[str, StoredItem] = {}
        self._chain: list[StoredItem] = []

    @property
    def latest(self) -> str | None:
        return self._chain[-1].item["id"] if self._chain else None

    def store(self, id: str | None = None, **fields: object) -> StoredItem:
        id = id or new_id("item")
        item = {"id": id, "object": "realtime.item", "status": "in_progress", **fields}
        stored = self.by_id[id] = StoredItem(item)
        if len(self.by_id) > _KEPT:
            del self.by_id[next(iter(self.by_id))]
        return stored

    def add(self, stored: StoredItem, after: str | None = None) -> StoredItem:
        at = _place_after(after, self._chain)
        stored.previous = self._chain[at - 1].item["id"] if at else None
        self._chain.insert(at, stored)
        del self._chain[:-_KEPT]
        self._emit("conversation.item.added", previous_item_id=stored.previous, item=stored.item)
        return stored

    def finish(self, stored: StoredItem, status: str = "completed") -> None:
        stored.item["status"] = status
        self._emit("conversation.item.done", previous_item_id=stored.previous, item=stored.item)

    def remove(self, stored: StoredItem) -> None:
        self._chain = [each for each in self._chain if each is not stored]
        self._emit("conversation.item.deleted", item_id=stored.item["id"])

    def passage(self, stored: StoredItem) -> Passage:
        own = [each for each in self._all if each.item.get("role") == stored.item["role"]]
        at = own.index(stored) if stored in own else len(own)
        before = " ".join(each.text for each in own[:at][-CONTEXT_WORDS:]).split()
        after = " ".join(each.text for each in own[at + 1 :][:CONTEXT_WORDS]).split()
        words = stored.text.split()
        return Passage(stored.item["role"], before[-CONTEXT_WORDS:], words, after[:CONTEXT_WORDS])

    def passages_up_to(self, id: str | None) -> list[Passage] | None:
        """The last few, or None if nothing was said after that item."""
        items = self._all
        at = _place_after(id, items)
        if not any(each.item.get("role") in _SPEAKERS for each in items[at:]):
            return None
        earlier = [each for each in items[:at] if each.item.get("role") in _SPEAKERS]
        return list(map(self.passage, earlier[-_ANCHORS:]))

    @property
    def _all(self) -> list[StoredItem]:
        named = set(self.by_id.values())
        return [
            each for each in dict.fromkeys([*self._chain, *self.by_id.values()]) if each in named
        ]


def _place_after(id: str | None, items: list[StoredItem]) -> int:
    places = (n + 1 for n, each in enumerate(items) if each.item["id"] == id)
    return 0 if id == "root" else next(places, len(items))


class Response:
    def __init__(
        self, emit: Emit, items: ItemLog, spoken: bool, metadata: dict[str, str] | None
    ) -> None:
        self._emit, self._items, self.spoken = emit, items, spoken
        self.id, self._metadata = new_id("resp"), metadata
        self._output: list[dict[str, Any]] = []
        self.message: StoredItem | None = None
        self._place: dict[str, object] = {}
        self.has_calls = False
        self.error: str | None = None
        emit("response.created", response=self._described("in_progress", None))

    def add_sound(self, audio: bytes, text: str) -> None:
        """Its audio begins with its first word."""
        if not self.message and not text:
            return
        message = self.message or self._begin_message()
        if self.spoken and audio:
            self._emit("response.output_audio.delta", delta=encoded(audio), **self._place)
        if text:
            stream = "audio_transcript" if self.spoken else "text"
            delta = text if message.words else text.lstrip()
            self._emit(f"response.output_{stream}.delta", delta=delta, **self._place)
            message.words += [(message.audio_ms, word) for word in text.split()]
        message.audio_ms += round(TICK_S * 1000)

    def add_call(self, call: Note, call_id: str) -> None:
        self.has_calls, arguments = True, json.dumps(call["arguments"])
        named = {"call_id": call_id, "name": call["name"]}
        stored, place = self._add_item(type="function_call", arguments="", **named)
        stream = "response.function_call_arguments"
        self._emit(f"{stream}.delta", delta=arguments, call_id=call_id, **place)
        self._emit(f"{stream}.done", arguments=arguments, **named, **place)
        stored.item["arguments"], stored.llm_call_id = arguments, call["id"]
        self._finish_item(stored, "completed")

    def finish(self, cancelled_for: str | None = None) -> None:
        if self.message:
            text = " ".join(word for _, word in self.message.words)
            if self.spoken:
                self._emit("response.output_audio.done", **self._place)
                self._emit("response.output_audio_transcript.done", transcript=text, **self._place)
            else:
                self._emit("response.output_text.done", text=text, **self._place)
            part = self._part(text)
            self._emit("response.content_part.done", part=part, **self._place)
            self.message.item["content"] = [part | {"type": f"output_{part['type']}"}]
            self._finish_item(self.message, "incomplete" if cancelled_for else "completed")
        details: dict[str, Any] = {"type": "completed"}
        if cancelled_for:
            details = {"type": "cancelled", "reason": cancelled_for}
        elif self.error:
            details = {"type": "failed", "error": {"type": "server_error", "message": self.error}}
        self._emit("response.done", response=self._described(details["type"], details))

    def _begin_message(self) -> StoredItem:
        self.message, place = self._add_item(type="message", role="assistant", content=[])
        self._place = place | {"content_index": 0}
        self._emit("response.content_part.added", part=self._part(""), **self._place)
        return self.message

    def _part(self, text: str) -> dict[str, str]:
        return (
            {"type": "audio", "transcript": text} if self.spoken else {"type": "text", "text": text}
        )

    def _add_item(self, **fields: Any) -> tuple[StoredItem, dict[str, object]]:
        place = {"response_id": self.id, "output_index": len(self._output)}
        stored = self._items.add(self._items.store(**fields))
        self._output.append(stored.item)
        self._emit("response.output_item.added", item=stored.item, **place)
        return stored, place | {"item_id": stored.item["id"]}

    def _finish_item(self, stored: StoredItem, status: str) -> None:
        self._items.finish(stored, status)
        place = {"response_id": self.id, "output_index": self._output.index(stored.item)}
        self._emit("response.output_item.done", item=stored.item, **place)

    def _described(self, status: str, details: dict[str, Any] | None) -> dict[str, object]:
        # There are no tokens to count, but some clients cannot do without the fields.
        usage = dict.fromkeys(["total_tokens", "input_tokens", "output_tokens"], 0)
        parts: dict[str, object] = {f"{side}_token_details": {} for side in ("input", "output")}
        return {
            "id": self.id,
            "object": "realtime.response",
            "status": status,
            "status_details": details,
            "output": self._output,
            "output_modalities": ["audio" if self.spoken else "text"],
            "metadata": self._metadata,
            "usage": usage | parts,
        }


class UserTurns:
    """Clients stop playing at `speech_started`, so it never comes while the model has the floor."""

    def __init__(self, emit: Emit, items: ItemLog) -> None:
        self._emit, self._items = emit, items
        self.detects = self.model_responds = True
        self._open: str | None = None
        self._awaiting_words: StoredItem | None = None
        self._text, self._had_floor = "", False
        self._speech = self._quiet = self._began_ms = self._ended_ms = 0

    def add(self, tick: Tick) -> None:
        event, speaking = tick.event, tick.hearing.user_is_speaking
        now_ms = round(event.time * 1000)
        has_floor = event.action == "speak"
        was_cut = self._had_floor and not has_floor and event.interruption is not None
        self._had_floor = has_floor
        if speaking:
            self._began_ms = self._began_ms if self._speech else now_ms - 80
            self._ended_ms = now_ms
        self._speech, self._quiet = (self._speech + 1, 0) if speaking else (0, self._quiet + 1)
        self._text += event.user_text
        is_speech = self._speech >= _SURELY_SPEECH or (was_cut and self._quiet < _SURELY_SPEECH)
        longest = _SURELY_OVER if self.model_responds else _OVER_UNDER_MANUAL_RESPONSES
        if self._open and (has_floor or self._quiet >= longest):
            self.commit()
        elif not self._open and self.detects and not has_floor and is_speech:
            self._open = new_id("item")
            times = {"audio_start_ms": self._began_ms, "item_id": self._open}
            self._emit("input_audio_buffer.speech_started", **times)
        if self._text and self.detects and not self._open and not self._awaiting_words:
            self.commit()  # words that the model talked through
        if not tick.hearing.words_are_coming:
            self._transcribe()

    def commit(self) -> None:
        if self._awaiting_words:  # Its words now count with this turn's.
            text, self._text = self._text, ""
            self._transcribe()
            self._text = text
        id = self._stop() or new_id("item")
        self._emit("input_audio_buffer.committed", item_id=id, previous_item_id=self._items.latest)
        content = [{"type": "input_audio", "transcript": None}]
        stored = self._items.store(id, type="message", role="user", content=content)
        self._awaiting_words = self._items.add(stored)
        self._items.finish(self._awaiting_words)

    def clear(self) -> None:
        self._stop()
        self._text = ""
        self._emit("input_audio_buffer.cleared")

    def _stop(self) -> str | None:
        id, self._open = self._open, None
        if id:
            self._emit("input_audio_buffer.speech_stopped", audio_end_ms=self._ended_ms, item_id=id)
        return id

    def _transcribe(self) -> None:
        if not (stored := self._awaiting_words):
            return
        text, self._text, self._awaiting_words = self._text.strip(), "", None
        stored.item["content"][0]["transcript"] = text
        about = {"item_id": stored.item["id"], "content_index": 0}
        if text:
            self._emit(f"{_TRANSCRIPTION}.delta", delta=text, **about)
        usage = {"type": "duration", "seconds": 0}  # There is nothing to bill.
        self._emit(f"{_TRANSCRIPTION}.completed", transcript=text, usage=usage, **about)
