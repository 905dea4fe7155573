"""`/api/chat`: Moshi's protocol. A message's first byte is its kind."""

import json
from typing import Any

import numpy as np

from duplexlm._clock import FRAME_SAMPLES, Audio, samples
from duplexlm._errors import gist
from duplexlm._wire import OpusReader, OpusWriter
from duplexlm.serve.config import (
    BACKLOG_S,
    MALFORMED,
    PAST_A_LIMIT,
    TEXT_CHARS,
    UNSUPPORTED,
    Hangup,
)
from duplexlm.serve.connection import Connection
from duplexlm.serve.scheduler import Tick

HANDSHAKE, AUDIO, TEXT, METADATA, ERROR = b"\x00", b"\x01", b"\x02", b"\x04", b"\x05"
_SEED_DIGITS = 18


class MoshiConnection(Connection):
    fills_gaps = False

    async def start(self) -> None:
        """As in PersonaPlex's own server, the sampling parameters are not read."""
        query = self.socket.query_params
        role = query.get("text_prompt", "").replace("<system>", "").strip()
        if len(role) > TEXT_CHARS:
            message = f"text_prompt is over {TEXT_CHARS} characters. Shorten it."
            raise Hangup(PAST_A_LIMIT, "text_limit_exceeded", message)
        try:
            self._reader, self._writer = OpusReader(), OpusWriter()
        except ImportError as error:
            message = "This server has no Opus codec. Run `pip install sphn` on it."
            raise Hangup(UNSUPPORTED, "no_codec", message) from error
        self._pending = np.zeros(0, np.float32)
        seed = query.get("seed", "")  # PersonaPlex's clients send -1 for none.
        await self.join(int(seed) if seed.isdecimal() and len(seed) <= _SEED_DIGITS else None)
        if voice := query.get("voice_prompt", "").removesuffix(".pt"):
            self.steer(lambda steering: steering.choose_voice(voice))
        if role:
            self.steer(lambda steering: steering.instruct(role))
        self.send(HANDSHAKE)

    async def receive(self, message: str | bytes) -> None:
        if isinstance(message, str):
            raise Hangup(UNSUPPORTED, "invalid_message", "This route takes binary messages only.")
        if message[:1] != AUDIO:
            return
        try:
            audio = self._reader.decode(message[1:], samples(BACKLOG_S) + FRAME_SAMPLES)
        except ValueError as error:
            explained = f"The audio is not one Ogg/Opus stream ({gist(error)})."
            raise Hangup(MALFORMED, "invalid_audio", explained) from error
        audio = np.concatenate([self._pending, audio])
        whole, self._pending = np.split(audio, [len(audio) // FRAME_SAMPLES * FRAME_SAMPLES])
        self.hear(list(whole.reshape(-1, FRAME_SAMPLES)))

    def play(self, tick: Tick) -> None:
        self._sound(tick.audio)
        if tick.event.text:
            self.send(TEXT + tick.event.text.encode(errors="replace"))

    def on_drop(self, frames: int) -> None:
        """Clients count frames to tell the time, so even a dropped one is answered."""
        super().on_drop(frames)
        for _ in range(frames):
            self._sound(np.zeros(FRAME_SAMPLES, np.float32))

    def send_notice(self, notice: dict[str, Any]) -> None:
        self.send(METADATA + json.dumps(notice).encode())

    def explain(self, why: Hangup) -> None:
        self.send(ERROR + str(why).encode())

    def _sound(self, frame: Audio) -> None:
        self.send(AUDIO + self._writer.encode(frame))
