"""One response, from `response.created` to `response.done`."""

import json
from typing import Any

from duplexlm._clock import TICK_S
from duplexlm.dialogue.event import Note
from duplexlm.serve.json_events import encoded, new_id
from duplexlm.serve.realtime.items import Emit, Items, Kept


class Response:
    def __init__(
        self, emit: Emit, items: Items, spoken: bool, metadata: dict[str, str] | None
    ) -> None:
        self._emit, self._items, self.spoken = emit, items, spoken
        self._id, self._metadata, self._frames = new_id("resp"), metadata, 0
        self._output: list[dict[str, Any]] = []
        self.message: Kept | None = None
        self._place: dict[str, object] = {}
        self.has_calls = False
        self.error: str | None = None
        emit("response.created", response=self._described("in_progress", None))

    def add_sound(self, audio: bytes, text: str) -> None:
        """Its audio begins with its first word."""
        if not self.message and not text:
            return
        message = self.message or self._begin_message()
        if self.spoken:
            self._emit("response.output_audio.delta", delta=encoded(audio), **self._place)
        if text:
            stream = "audio_transcript" if self.spoken else "text"
            delta = text if message.words else text.lstrip()
            self._emit(f"response.output_{stream}.delta", delta=delta, **self._place)
            message.words += [(round(self._frames * TICK_S * 1000), w) for w in text.split()]
        self._frames += 1

    def add_call(self, call: Note) -> None:
        self.has_calls, arguments = True, json.dumps(call["arguments"])
        named = {"call_id": call["id"], "name": call["name"]}
        kept, place = self._add_item(type="function_call", arguments="", **named)
        stream = "response.function_call_arguments"
        self._emit(f"{stream}.delta", delta=arguments, call_id=call["id"], **place)
        self._emit(f"{stream}.done", arguments=arguments, **named, **place)
        kept.item["arguments"] = arguments
        self._finish_item(kept, "completed")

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

    def _begin_message(self) -> Kept:
        self.message, place = self._add_item(type="message", role="assistant", content=[])
        self._place = place | {"content_index": 0}
        self._emit("response.content_part.added", part=self._part(""), **self._place)
        return self.message

    def _part(self, text: str) -> dict[str, str]:
        return (
            {"type": "audio", "transcript": text} if self.spoken else {"type": "text", "text": text}
        )

    def _add_item(self, **fields: Any) -> tuple[Kept, dict[str, object]]:
        place = {"response_id": self._id, "output_index": len(self._output)}
        kept = self._items.add(**fields)
        self._output.append(kept.item)
        self._emit("response.output_item.added", item=kept.item, **place)
        return kept, place | {"item_id": kept.item["id"]}

    def _finish_item(self, kept: Kept, status: str) -> None:
        self._items.finish(kept, status)
        place = {"response_id": self._id, "output_index": self._output.index(kept.item)}
        self._emit("response.output_item.done", item=kept.item, **place)

    def _described(self, status: str, details: dict[str, Any] | None) -> dict[str, object]:
        # There are no tokens to count, but some clients cannot do without the fields.
        usage = dict.fromkeys(["total_tokens", "input_tokens", "output_tokens"], 0)
        parts: dict[str, object] = {f"{side}_token_details": {} for side in ("input", "output")}
        return {
            "id": self._id,
            "object": "realtime.response",
            "status": status,
            "status_details": details,
            "output": self._output,
            "output_modalities": ["audio" if self.spoken else "text"],
            "metadata": self._metadata,
            "usage": usage | parts,
        }
