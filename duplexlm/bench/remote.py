"""A server as a system: 20 ms chunks at the pace of the clock, and a player for what comes back."""

import base64
import json
import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any
from urllib.parse import urlsplit

import numpy as np
from websockets.exceptions import WebSocketException
from websockets.sync.client import ClientConnection, connect

from duplexlm._clock import FRAME_SAMPLES, SAMPLE_RATE, Audio, samples
from duplexlm._errors import DuplexError, gist
from duplexlm._wire import Format, OpusReader, OpusWriter
from duplexlm.bench.system import NO_EVENT, STOP_S, Stepper, System, audible_spans
from duplexlm.dialogue.event import Event
from duplexlm.llm.story import STORY

_CHUNK = samples(0.02)
_OPENING_S, _STALL_S = 30, 1.0
_LONGEST_MESSAGE = samples(60)
_ROLE = "Whatever is said, reply with a story that takes at least ten seconds to tell."
_HARMLESS = ("response_cancel_not_active", "conversation_already_has_active_response")


def is_address(name: str | None) -> bool:
    return bool(re.match(r"(ws|http)s?://", name or "", re.IGNORECASE))


def remote(address: str, llm_delay: float) -> System:
    url = re.sub(r"^http", "ws", address, flags=re.IGNORECASE)
    name = re.sub(r"//[^/]*@|([?&]token=)[^&]*", lambda found: found[1] or "//", url)
    try:
        parts = urlsplit(url)
        route = parts.path.rstrip("/") or "/api/chat"
        _ = parts.port
    except ValueError as error:
        raise DuplexError(f"{name}: not a usable address ({gist(error)}).") from error
    kinds = [kind for ending, kind in _PROTOCOLS.items() if route.endswith(ending)]
    if not kinds:
        raise DuplexError(f"{name}: names no protocol. End it in one of {', '.join(_PROTOCOLS)}.")
    opening = partial(_call, parts._replace(path=route).geturl(), name, kinds[0], llm_delay)
    settings = {"address": name, "llm_delay": llm_delay}
    return System(name=name, family=name, settings=settings, chunk=_CHUNK, open=opening)


@contextmanager
def _call(url: str, name: str, kind: type["_WsClient"], llm_delay: float) -> Iterator[Stepper]:
    token = os.environ.get("DUPLEXLM_TOKEN", "").strip()
    headers = {"X-Duplexlm-Events": "1"} | ({"Authorization": f"Bearer {token}"} if token else {})
    try:
        with connect(url, additional_headers=headers, compression=None, max_size=2**24) as socket:
            yield kind(socket, llm_delay).listen
    except (OSError, WebSocketException, ValueError, LookupError, TypeError) as error:
        cause = gist(error).replace(token, "<token>") if token else gist(error)
        raise DuplexError(
            f"{name}: the call failed ({cause}). Check the server and DUPLEXLM_TOKEN, then run "
            "this again to resume."
        ) from error


class _WsClient:
    is_continuous = True  # The server sends its silences too.

    def __init__(self, socket: ClientConnection, llm_delay: float) -> None:
        self._socket, self._llm_delay = socket, llm_delay
        self._queued, self._sent, self._quiet = np.zeros(0, np.float32), 0, samples(STOP_S)
        self._is_ready, self._event = False, NO_EVENT
        self._greet()
        deadline = time.monotonic() + _OPENING_S
        while not self._is_ready:
            self._receive(socket.recv(max(0, deadline - time.monotonic())))
        self._began = time.monotonic()

    def listen(self, heard: Audio) -> tuple[Audio, Event]:
        """A chunk can be sent once it has been spoken. What has come by then is played next."""
        self._sent += len(heard)
        due = self._began + self._sent / SAMPLE_RATE
        if time.monotonic() > due + _STALL_S:
            raise ValueError("this machine could not keep the pace")
        with suppress(TimeoutError):
            while time.monotonic() < due + _STALL_S:
                self._receive(self._socket.recv(max(0, due - time.monotonic())))
        self._send_audio(heard)
        return self._play(len(heard)), self._event

    def _play(self, count: int) -> Audio:
        # As any good player does, it sheds delay that has built up, between replies.
        sheds = self.is_continuous and self._quiet >= samples(STOP_S)
        while (
            sheds and len(self._queued) > FRAME_SAMPLES and not audible_spans(self._queued[:count])
        ):
            self._queued = self._queued[count:]
        sound, self._queued = self._queued[:count], self._queued[count:]
        self._quiet = 0 if audible_spans(sound) else self._quiet + count
        return np.pad(sound, (0, count - len(sound)))

    def _queue(self, audio: Audio) -> None:
        self._queued = np.concatenate([self._queued, audio])

    def _notice(self, event: dict[str, Any]) -> None:
        if event.get("type") == "duplexlm.event":
            self._event = replace(NO_EVENT, action=event["action"])

    def _greet(self) -> None:
        raise NotImplementedError

    def _send_audio(self, heard: Audio) -> None:
        raise NotImplementedError

    def _receive(self, message: str | bytes) -> None:
        raise NotImplementedError


class _ChatClient(_WsClient):
    def _greet(self) -> None:
        self._reader, self._writer = OpusReader(), OpusWriter()

    def _send_audio(self, heard: Audio) -> None:
        if pages := self._writer.encode(heard):
            self._socket.send(b"\x01" + pages)

    def _receive(self, message: str | bytes) -> None:
        kind, payload = message[:1], message[1:]
        self._is_ready |= kind == b"\x00"
        if kind == b"\x01" and isinstance(payload, bytes):
            self._queue(self._reader.decode(payload, _LONGEST_MESSAGE))
        elif kind == b"\x04" and isinstance(notice := json.loads(payload), dict):
            self._notice(notice)
        elif kind == b"\x05":
            raise ValueError(payload)


class _OpenAIClient(_WsClient):
    append: str

    def _send(self, type: str, **fields: object) -> None:
        self._socket.send(json.dumps({"type": type, **fields}))

    def _send_audio(self, heard: Audio) -> None:
        self._send(self.append, audio=base64.b64encode(Format().encode(heard)).decode())

    def _receive(self, message: str | bytes) -> None:
        event = json.loads(message)
        if event["type"] == "error" and event["error"].get("code") not in _HARMLESS:
            raise ValueError(event["error"]["message"])
        if event["type"].endswith(".output_audio.delta"):
            self._queue(Format().decode(base64.b64decode(event["delta"])))
        self._is_ready |= event["type"] in ("session.updated", "session.started")
        self._notice(event)


class _RealtimeClient(_OpenAIClient):
    is_continuous, append = False, "input_audio_buffer.append"

    def _greet(self) -> None:
        self._item, self._received = "", 0
        self._send("session.update", session={"type": "realtime", "instructions": _ROLE})

    def _notice(self, event: dict[str, Any]) -> None:
        super()._notice(event)
        if event["type"] == "response.output_audio.delta":
            self._received *= event["item_id"] == self._item
            self._received += len(base64.b64decode(event["delta"])) // 2
            self._item = event["item_id"]
        elif event["type"] == "input_audio_buffer.speech_started" and len(self._queued):
            played_ms = 1000 * max(0, self._received - len(self._queued)) // SAMPLE_RATE
            where = {"item_id": self._item, "content_index": 0, "audio_end_ms": played_ms}
            self._send("conversation.item.truncate", **where)
            self._queued = self._queued[:0]


class _LiveClient(_OpenAIClient):
    append = "session.input_audio.append"

    def _greet(self) -> None:
        self._answers: list[tuple[int, str]] = []
        model = re.search(
            r"[?&]model=([^&]+)", self._socket.request.path if self._socket.request else ""
        )
        session = {"instructions": _ROLE, "delegation": {"type": "client"}}
        self._send("session.start", session=session | {"model": model[1] if model else "duplexlm"})

    def _notice(self, event: dict[str, Any]) -> None:
        super()._notice(event)
        if event["type"] == "session.delegation.created":
            self._answers.append((self._sent + samples(self._llm_delay), event["delegation"]["id"]))
        while self._answers and self._answers[0][0] <= self._sent:
            id = self._answers.pop(0)[1]
            self._send("session.commentary.append", content=STORY, delegation_id=id)


_PROTOCOLS = {
    "/api/chat": _ChatClient,
    "/realtime": _RealtimeClient,
    "/live/sessions": _LiveClient,
}
