"""Audio as it travels in the protocols: PCM or G.711 at its own rate, and Ogg/Opus."""

import io
from dataclasses import dataclass

import numpy as np
import soundfile
import soxr

from duplexlm._clock import FRAME_SAMPLES, SAMPLE_RATE, Audio

_SUBTYPES = {"audio/pcm": "PCM_16", "audio/pcmu": "ULAW", "audio/pcma": "ALAW"}
_EDGE_S = 0.004
_OGG_SLICE = 256  # bytes, since sphn decodes only a few seconds in one call


@dataclass(frozen=True)
class Format:
    type: str = "audio/pcm"
    rate: int = SAMPLE_RATE

    @property
    def frame_bytes(self) -> int:
        return FRAME_SAMPLES * self.rate // SAMPLE_RATE * (2 if self.type == "audio/pcm" else 1)

    def decode(self, data: bytes) -> Audio:
        if self.type == "audio/pcm":
            return np.divide(np.frombuffer(data, "<i2"), 32768, dtype=np.float32)
        raw = {"format": "RAW", "subtype": _SUBTYPES[self.type], "channels": 1}
        return soundfile.read(io.BytesIO(data), dtype="float32", samplerate=self.rate, **raw)[0]

    def encode(self, audio: Audio) -> bytes:
        whole = (audio * 32768).round().clip(-32767, 32767).astype("<i2")
        if self.type == "audio/pcm":
            return whole.tobytes()
        soundfile.write(file := io.BytesIO(), whole, self.rate, _SUBTYPES[self.type], format="RAW")
        return file.getvalue()


class Resampler:
    """Chunk for chunk, a few milliseconds late. soxr's own stream would hold back a whole frame."""

    def __init__(self, rate: int, new_rate: int, delay_s: float = _EDGE_S) -> None:
        self._rates, self._edge = (rate, new_rate), round(delay_s * new_rate)
        self._past = np.zeros(2 * round(delay_s * rate), np.float32)

    def __call__(self, chunk: Audio) -> Audio:
        if self._rates[0] == self._rates[1]:
            return chunk
        window = np.concatenate([self._past, chunk])
        self._past = window[len(chunk) :]
        return soxr.resample(window, *self._rates)[self._edge : -self._edge]


class RawReader:
    """Bytes, cut anywhere, to the model's frames."""

    def __init__(self, format: Format) -> None:
        self.format, self._pending = format, b""
        self._resample = Resampler(format.rate, SAMPLE_RATE)

    def frames(self, data: bytes) -> list[Audio]:
        data, size = self._pending + data, self.format.frame_bytes
        whole = len(data) // size * size
        self._pending = data[whole:]
        chunks = (self.format.decode(data[n : n + size]) for n in range(0, whole, size))
        return list(map(self._resample, chunks))

    def flush(self) -> list[Audio]:
        """What is left, padded to a frame."""
        silence = self.format.encode(np.zeros(FRAME_SAMPLES, np.float32))
        return self.frames(
            silence[len(self._pending) : self.format.frame_bytes] * bool(self._pending)
        )


class RawWriter:
    def __init__(self, format: Format) -> None:
        self.format, self._resample = format, Resampler(SAMPLE_RATE, format.rate)

    def encode(self, audio: Audio) -> bytes:
        return self.format.encode(self._resample(audio))


class OpusReader:
    def __init__(self) -> None:
        import sphn  # It has no wheel for some machines, where the other formats must still work.

        self._reader = sphn.OpusStreamReader(SAMPLE_RATE)

    def decode(self, data: bytes, most_samples: int) -> Audio:
        """Stops soon after `most_samples`. Raises ValueError for a broken stream."""
        parts, count = [np.zeros(0, np.float32)], 0
        for start in range(0, len(data), _OGG_SLICE):
            parts.append(self._reader.append_bytes(data[start : start + _OGG_SLICE]))
            if (count := count + len(parts[-1])) > most_samples:
                break
        return np.nan_to_num(np.concatenate(parts)).clip(-1, 1)


class OpusWriter:
    def __init__(self) -> None:
        import sphn

        self._writer = sphn.OpusStreamWriter(SAMPLE_RATE)

    def encode(self, frame: Audio) -> bytes:
        return bytes(self._writer.append_pcm(frame))
