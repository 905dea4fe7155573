"""`POST /v1/realtime/calls`: the same events on a data channel, and the audio on tracks."""

import asyncio
import re
import time
from contextlib import suppress
from fractions import Fraction
from typing import Any

import av
import numpy as np
from aiortc import (
    MediaStreamTrack,
    RTCConfiguration,
    RTCDataChannel,
    RTCPeerConnection,
    RTCSessionDescription,
)
from aiortc.exceptions import InvalidStateError
from aiortc.mediastreams import MediaStreamError
from starlette.requests import Request

from duplexlm._clock import SAMPLE_RATE, samples
from duplexlm._errors import gist
from duplexlm._wire import Format, RawReader
from duplexlm.serve.config import PAST_A_LIMIT, UNSENT_BYTES, Hangup, Rejected
from duplexlm.serve.json_events import ClientEvent, handles
from duplexlm.serve.realtime.connection import RealtimeConnection
from duplexlm.serve.realtime.server_events import Response
from duplexlm.serve.scheduler import Scheduler, Tick

_PACKET_S = 0.02
_PACKET_BYTES = 2 * samples(_PACKET_S)
_CUSHION = bytes(2 * _PACKET_BYTES)  # before a reply, since some ticks take longer than others
_UNREAD_MESSAGES = 512
_LAST_WORDS_S = 1


class _Speaker(MediaStreamTrack):
    """Plays what is in `buffer` at the pace of the clock, and silence while that is empty."""

    kind = "audio"

    def __init__(self) -> None:
        super().__init__()
        self.buffer, self._sent, self._due = bytearray(), 0, 0.0

    async def recv(self) -> av.AudioFrame:
        self._due = max(self._due + _PACKET_S, time.monotonic() - 5 * _PACKET_S)
        await asyncio.sleep(self._due - time.monotonic())
        data = bytes(self.buffer[:_PACKET_BYTES]).ljust(_PACKET_BYTES, b"\0")
        del self.buffer[:_PACKET_BYTES]
        frame = av.AudioFrame.from_ndarray(np.frombuffer(data, "<i2")[None], "s16", "mono")
        frame.sample_rate, frame.time_base = SAMPLE_RATE, Fraction(1, SAMPLE_RATE)
        frame.pts, self._sent = self._sent, self._sent + frame.samples
        return frame


class Peer:
    """A peer connection whose data channel works like a WebSocket."""

    def __init__(self, request: Request) -> None:
        self.query_params, self.headers = request.query_params, request.headers
        self.speaker, self.connected = _Speaker(), asyncio.Event()
        self.microphone: MediaStreamTrack | None = None
        self._connection = RTCPeerConnection(RTCConfiguration(iceServers=[]))  # not Google's
        self._inbox = asyncio.Queue[str | bytes | Hangup | None]()
        self._channel: RTCDataChannel | None = None
        self._channel_is_open = asyncio.Event()
        self._connection.on("datachannel", self._on_channel)
        self._connection.on("connectionstatechange", self._on_state)

    async def answer(self, offer: str) -> str:
        # Without the client's candidates we only answer its checks, and so never send packets to
        # an address that it has merely named.
        offer = re.sub(r"(?m)^a=(candidate:|end-of-candidates).*\n?", "", offer)
        try:
            await self._connection.setRemoteDescription(RTCSessionDescription(offer, "offer"))
            tracks = [each.receiver.track for each in self._connection.getTransceivers()]
            if [track and track.kind for track in tracks] != ["audio"]:
                raise ValueError("it must send one audio track, and no video")
            self.microphone = tracks[0]
            self._connection.addTrack(self.speaker)
            await self._connection.setLocalDescription(await self._connection.createAnswer())
        except Exception as error:  # aiortc's parser asserts, and indexes without looking.
            message = f"The SDP offer cannot be used ({gist(error)})."
            raise Rejected("invalid_offer", message, "sdp") from error
        return self._connection.localDescription.sdp

    async def receive(self) -> dict[str, Any]:
        if isinstance(message := await self._inbox.get(), Hangup):
            raise message
        kind = "text" if isinstance(message, str) else "bytes"
        return {
            "type": f"websocket.{'disconnect' if message is None else 'receive'}",
            kind: message,
        }

    async def send(self, message: Any) -> None:
        if not self._connection.sctp:  # The client wants only the audio.
            return
        await self._channel_is_open.wait()
        assert self._channel
        while self._channel.bufferedAmount > UNSENT_BYTES:
            await asyncio.sleep(_PACKET_S)
        with suppress(InvalidStateError):  # It has just closed.
            self._channel.send(message["text"])

    async def close(self, code: int = 0, reason: str = "") -> None:
        deadline = time.monotonic() + _LAST_WORDS_S * bool(code)
        while self._channel and self._channel.bufferedAmount and time.monotonic() < deadline:
            await asyncio.sleep(_PACKET_S)
        await self._connection.close()

    def _on_channel(self, channel: RTCDataChannel) -> None:
        if not self._channel:
            self._channel = channel
            channel.on("message", self._on_message)
            channel.on("close", lambda: self._inbox.put_nowait(None))
            self._channel_is_open.set()

    def _on_message(self, message: str | bytes) -> None:
        """A data channel cannot be told to wait, so what is unread has a limit."""
        if self._inbox.qsize() < _UNREAD_MESSAGES:
            self._inbox.put_nowait(message)
        elif self._channel:
            self._channel.remove_listener("message", self._on_message)
            why = Hangup(PAST_A_LIMIT, "rate_limit_exceeded", "Messages are coming too fast.")
            self._inbox.put_nowait(why)

    def _on_state(self) -> None:
        if self._connection.connectionState in ("failed", "closed"):
            self._inbox.put_nowait(None)
        if self._connection.connectionState in ("connected", "failed", "closed"):
            self.connected.set()


class WebRtcConnection(RealtimeConnection):
    def __init__(self, peer: Peer, scheduler: Scheduler, first_event: str | None) -> None:
        super().__init__(peer, scheduler)
        self._peer, self._first_event = peer, first_event
        self._playing: Response | None = None

    async def run(self) -> None:
        try:
            await super().run()
        finally:
            await self._peer.close()

    async def start(self) -> None:
        await self._peer.connected.wait()  # A greeting before this would be lost.
        await super().start()
        if self._first_event:
            await self.receive(self._first_event)
        self.spawn(self._hear_microphone)

    @handles("output_audio_buffer.clear")
    def _clear_output(self, event: ClientEvent) -> None:
        if self._response and self._response.message:
            self._stop_if_playing(self._response.message)
        self.steer(None, then=self._drop_unplayed)

    def play(self, tick: Tick) -> None:
        buffer, is_cut = self._peer.speaker.buffer, bool(tick.event.interruption)
        if is_cut:
            self._drop_unplayed()
        super().play(tick)
        if self._response and self._response.spoken and self._response.message and not is_cut:
            if self._playing is not self._response:
                self._report_end("stopped")
                self._playing = self._response
                self.emit("output_audio_buffer.started", response_id=self._playing.id)
                buffer += _CUSHION * (not buffer)
            buffer += Format().encode(tick.audio)
        elif not buffer:
            self._report_end("stopped")

    def _encoded(self, tick: Tick) -> bytes:
        """None of it goes into events."""
        return b""

    def _drop_unplayed(self) -> None:
        """There is no client's player to say what was heard, so the server truncates."""
        buffer = self._peer.speaker.buffer
        if self._playing and (reply := self._playing.message):
            self._cut(reply, max(0, reply.audio_ms - 1000 * len(buffer) // (2 * SAMPLE_RATE)))
        buffer.clear()
        self._report_end("cleared")

    def _report_end(self, how: str) -> None:
        if self._playing:
            self.emit(f"output_audio_buffer.{how}", response_id=self._playing.id)
        self._playing = None

    async def _hear_microphone(self) -> None:
        assert self._peer.microphone
        resampler, reader = av.AudioResampler("s16", "mono", SAMPLE_RATE), RawReader(Format())
        with suppress(MediaStreamError):
            while isinstance(heard := await self._peer.microphone.recv(), av.AudioFrame):
                self.active_at = time.monotonic()
                for frame in resampler.resample(heard):
                    self.hear(reader.frames(frame.to_ndarray().tobytes()))
        self.hang_up(None)
