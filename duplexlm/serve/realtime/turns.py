"""The user's turns and their transcripts."""

from duplexlm._clock import ticks
from duplexlm.serve.hub import Tick
from duplexlm.serve.json_events import new_id
from duplexlm.serve.realtime.items import Emit, Items, Kept

_SURELY_SPEECH = 2  # ticks
_SURELY_OVER = ticks(6.4)  # The model has then chosen not to answer.
_OVER_UNDER_MANUAL_RESPONSES = ticks(1.6)
_TRANSCRIPTION = "conversation.item.input_audio_transcription"


class Turns:
    """Clients stop playing at `speech_started`, so it never comes while the model has the floor."""

    def __init__(self, emit: Emit, items: Items) -> None:
        self._emit, self._items = emit, items
        self.detects = self.model_responds = True
        self._open: str | None = None
        self._awaiting_words: Kept | None = None
        self._text, self._had_floor = "", False
        self._speech = self._quiet = self._began_ms = self._ended_ms = 0

    def add(self, tick: Tick) -> None:
        event, speaking, now_ms = tick.event, tick.hearing.user_is_speaking, _ms(tick)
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
        self._awaiting_words = self._items.add(id, type="message", role="user", content=content)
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
        if not (kept := self._awaiting_words):
            return
        text, self._text, self._awaiting_words = self._text.strip(), "", None
        kept.item["content"][0]["transcript"] = text
        about = {"item_id": kept.item["id"], "content_index": 0}
        if text:
            self._emit(f"{_TRANSCRIPTION}.delta", delta=text, **about)
        usage = {"type": "duration", "seconds": 0}  # There is nothing to bill.
        self._emit(f"{_TRANSCRIPTION}.completed", transcript=text, usage=usage, **about)


def _ms(tick: Tick) -> int:
    return round(tick.event.time * 1000)
