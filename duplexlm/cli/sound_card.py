"""A microphone and a speaker, each at its own rate. The audio callbacks only copy."""

import contextlib
import queue
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np
import soxr

from duplexlm._clock import FRAME_SAMPLES, SAMPLE_RATE, TICK_S, Audio
from duplexlm._errors import DuplexError, gist

_BLOCK_S = 0.02
_GONE_AFTER_S = 3.0
_MOST_BACKLOG_S = 1.0
_CUSHION_S = 0.06  # covers the difference between a quick tick and a slow one
_KINDS = {"input": "microphone", "output": "speaker"}


def _sounddevice() -> Any:
    try:
        import sounddevice
    except OSError as error:
        raise DuplexError(
            "`talk` needs the PortAudio library, which is missing. "
            "On Debian or Ubuntu: sudo apt install libportaudio2."
        ) from error
    return sounddevice


def device_list() -> str:
    return str(_sounddevice().query_devices()) or "There are no sound devices."


class _Device:
    """Opened at once, so that a wrong choice is reported early, but idle until `start`."""

    def __init__(self, kind: str, choice: str | None) -> None:
        self._kind, self._choice, sounddevice = kind, choice, _sounddevice()
        with self._explained():
            device = int(choice) if choice and choice.isdecimal() else choice
            info = sounddevice.query_devices(device, kind)
            self.name, self.rate = info["name"], info["default_samplerate"]
            self._stream = (
                sounddevice.InputStream if kind == "input" else sounddevice.OutputStream
            )(
                device=info["index"],
                samplerate=self.rate,
                channels=min(2, info[f"max_{kind}_channels"]),
                blocksize=round(self.rate * _BLOCK_S),
                latency=2 * _BLOCK_S,
                dtype="float32",
                callback=self._on_block,
            )
        rates = (self.rate, SAMPLE_RATE) if kind == "input" else (SAMPLE_RATE, self.rate)
        # Higher qualities hold samples back for longer.
        self._resampler = soxr.ResampleStream(*rates, 1, quality="LQ")
        self._pending = np.zeros(0, np.float32)

    def start(self) -> None:
        with self._explained():
            self._stream.start()

    def close(self) -> None:
        self._stream.abort()
        self._stream.close()
        del self._resampler  # The callback keeps this object alive, and soxr reports that on exit.

    def _on_block(self, block: Audio, length: int, *_: object) -> None:
        raise NotImplementedError

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        kind, sounddevice = self._kind, _sounddevice()
        try:
            yield
        except (ValueError, OverflowError, sounddevice.PortAudioError) as error:
            others = ", ".join(
                f"{info['index']} ({info['name']})"
                for info in sounddevice.query_devices()
                if info[f"max_{kind}_channels"]
            )
            remedy = f"Choose one with --{kind}-device: {others}" if others else "Connect one"
            permission = ". This terminal may also need permission to use the microphone"
            raise DuplexError(
                f"{_KINDS[kind]} '{self._choice or 'default'}' did not open ({gist(error)}). "
                f"{remedy}{permission if kind == 'input' else ''}."
            ) from error


class Microphone(_Device):
    def __init__(self, choice: str | None) -> None:
        self._blocks: queue.Queue[Audio] = queue.Queue(round(_MOST_BACKLOG_S / _BLOCK_S))
        super().__init__("input", choice)
        self.dropped_s = 0.0

    def read(self) -> Audio:
        """Wait for the next frame. If the reader has fallen far behind, skip to the present."""
        if self._blocks.full():
            self.dropped_s += self.discard()
        while len(self._pending) < FRAME_SAMPLES:
            try:
                block = self._blocks.get(timeout=_GONE_AFTER_S)
            except queue.Empty:
                raise DuplexError(
                    f"microphone '{self.name}' stopped sending audio. Plug it in and start again."
                ) from None
            mono = np.nan_to_num(block.mean(axis=1))
            self._pending = np.concatenate([self._pending, self._resampler.resample_chunk(mono)])
        frame, self._pending = np.split(self._pending, [FRAME_SAMPLES])
        return frame

    def discard(self) -> float:
        """Drop what has been captured but not read; returns its length in seconds."""
        count = self._blocks.qsize()
        for _ in range(count):
            self._blocks.get_nowait()
        return count * _BLOCK_S

    def _on_block(self, block: Audio, length: int, *_: object) -> None:
        with contextlib.suppress(queue.Full):
            self._blocks.put_nowait(block.copy())


class Speaker(_Device):
    def __init__(self, choice: str | None) -> None:
        super().__init__("output", choice)
        self._ran_dry = True
        self._lock = threading.Lock()

    def write(self, frame: Audio) -> None:
        if not self._stream.active:
            raise DuplexError(f"speaker '{self.name}' has stopped. Plug it in and start again.")
        # A backlog, from a slow tick or a drifting clock, is worked off during silence.
        if len(self._pending) > (_CUSHION_S + 1.5 * TICK_S) * self.rate and not frame.any():
            return
        samples = self._resampler.resample_chunk(frame)
        with self._lock:
            if self._ran_dry:
                self._pending = np.zeros(int(_CUSHION_S * self.rate), np.float32)
            most, self._ran_dry = int(_MOST_BACKLOG_S * self.rate), False
            self._pending = np.concatenate([self._pending, samples])[-most:]

    def _on_block(self, block: Audio, length: int, *_: object) -> None:
        with self._lock:
            samples, self._pending = self._pending[:length], self._pending[length:]
            self._ran_dry |= len(samples) < length
        block[: len(samples)] = samples[:, None]
        block[len(samples) :] = 0
