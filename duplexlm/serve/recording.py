"""What `--record-calls` keeps of a call: both voices, and a transcript for people to read."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from duplexlm._clock import TICK_S
from duplexlm._errors import DuplexError
from duplexlm._files import atomic
from duplexlm._recorder import Recorder
from duplexlm.serve.scheduler import Tick

_log = logging.getLogger(__name__)
_NO_WORDS_S = 4  # A sound that has brought none by then was not speech.


@dataclass
class _Entry:
    start_s: float
    speaker: str
    text: str = ""

    def __str__(self) -> str:
        minutes, seconds = divmod(int(self.start_s), 60)
        return f"[{minutes:02}:{seconds:02}] {self.speaker}: {' '.join(self.text.split())}"


class CallRecord:
    """A file that cannot be written is named in the log, and the call goes on without it."""

    def __init__(self, folder: Path, name: str, caller: str = "") -> None:
        began = datetime.now(UTC)
        self._path = folder / f"{began:%Y-%m-%dT%H%M%SZ}-{name}.txt"
        self._title = f"Call{f' from {caller}' * bool(caller)} at {began:%Y-%m-%d %H:%M:%S} UTC"
        self._entries: list[_Entry] = []
        self._reply: _Entry | None = None
        self._speech_began_s: float | None = None
        self._now_s = self._speech_ended_s = 0.0
        self._recorder: Recorder | None = None
        with self._logging_failure():
            self._recorder = Recorder(self._path.with_suffix(".wav"))

    def add(self, tick: Tick) -> None:
        event, self._now_s = tick.event, tick.event.time
        if recorder := self._recorder:
            self._recorder = None
            with self._logging_failure():
                recorder.write(tick.audio, tick.frame.audio)
                self._recorder = recorder
        # Words are recognised after the reply to them has begun, so they are dated by their sound.
        if tick.hearing.user_is_speaking:
            if self._speech_began_s is None or event.time - self._speech_ended_s > _NO_WORDS_S:
                self._speech_began_s = event.time - TICK_S
            self._speech_ended_s = event.time
        if event.user_text:
            began_s = self._speech_ended_s if self._speech_began_s is None else self._speech_began_s
            self._entries.append(_Entry(began_s, "Caller", event.user_text))
            self._speech_began_s = None
        if event.text:
            if not self._reply:
                self._entries.append(_Entry(event.time, "Agent"))
                self._reply = self._entries[-1]
            self._reply.text += event.text
        if self._reply and (event.action == "silence" or event.interruption or event.tool_calls):
            self._reply.text += " [interrupted]" * bool(event.interruption)
            self._reply = None
            self._save()
        for call in event.tool_calls:
            outcome = call["result"] if "result" in call else json.dumps(call.get("arguments"))
            self.note("Tool", f"{call['name']} {call['state']}: {outcome}")

    def note(self, speaker: str, text: str) -> None:
        self._entries.append(_Entry(self._now_s, speaker, text))

    def close(self) -> None:
        self._save()
        with self._logging_failure():
            if self._recorder:
                self._recorder.close()

    def _save(self) -> None:
        lines = [f"{entry}\n" for entry in sorted(self._entries, key=lambda entry: entry.start_s)]
        with self._logging_failure(), atomic(self._path) as partial:
            partial.write_text(f"{self._title}\n\n{''.join(lines)}", "utf-8", "replace")

    @contextmanager
    def _logging_failure(self) -> Iterator[None]:
        try:
            yield
        except (OSError, DuplexError) as error:
            _log.warning("A call is not recorded in full. Check --record-calls. %s", error)
