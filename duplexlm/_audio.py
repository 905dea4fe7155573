"""Read audio files of any rate, depth and length as a stream on the model's clock."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import soundfile
import soxr

from duplexlm._clock import FRAME_SAMPLES, SAMPLE_RATE, Audio
from duplexlm._errors import DuplexError

_BLOCK = 65_536


@contextmanager
def _opened(path: Path) -> Iterator[soundfile.SoundFile]:
    try:
        with path.open("rb") as raw:
            if not raw.peek(1):
                raise DuplexError(f"{path}: the file is empty. Record or copy it again.")
            if path.suffix.lower() == ".raw":
                raise DuplexError(f"{path}: raw audio states no sample rate. Export it as WAV.")
            with soundfile.SoundFile(raw) as file:
                yield file
    except soundfile.LibsndfileError as error:
        raise DuplexError(
            f"{path}: not readable as audio ({error.error_string.strip(' .')}). "
            "Export it again as WAV, FLAC, Ogg or MP3."
        ) from error
    except OSError as error:
        raise DuplexError(
            f"{path}: {error.strerror}. Check the path and its permissions."
        ) from error


def _finite(block: Audio, path: Path) -> Audio:
    if not np.isfinite(block).all():
        raise DuplexError(
            f"{path}: holds non-finite samples (NaN or infinity). Export it again as 16-bit audio."
        )
    return block


def _blocks(path: Path) -> Iterator[tuple[Audio, int]]:
    with _opened(path) as file:
        while len(block := file.read(_BLOCK, dtype="float32", always_2d=True)):
            yield _finite(block, path), file.samplerate


def checked_length(path: Path) -> int:
    """Read the whole file once, so that a fault shows before any work. In samples at 24 kHz."""
    seconds = sum(len(block) / rate for block, rate in _blocks(path))
    if not seconds:
        raise DuplexError(f"{path}: the file is empty: it holds no samples. Record it again.")
    return max(1, round(seconds * SAMPLE_RATE))


def _resampled(path: Path) -> Iterator[Audio]:
    stream = None
    for block, rate in _blocks(path):
        stream = stream or soxr.ResampleStream(rate, SAMPLE_RATE, block.shape[1])
        yield stream.resample_chunk(block)
    if stream:
        yield stream.resample_chunk(block[:0], last=True)


def read_channels(path: Path) -> Audio:
    """The whole file at 24 kHz, [samples, channels]."""
    checked_length(path)
    return np.concatenate(list(_resampled(path)))


def read_excerpt(path: Path, start_s: float, end_s: float | None, longest_s: float) -> Audio:
    """Part of a file at 24 kHz, [samples, channels]."""
    with _opened(path) as file:
        rate, seconds = file.samplerate, file.frames / file.samplerate
        end_s = seconds if end_s is None else end_s
        if not seconds:
            raise DuplexError(f"{path}: the file is empty: it holds no samples. Record it again.")
        if not 0 <= start_s < min(end_s, seconds) or end_s > seconds + 0.05:
            raise DuplexError(
                f"{path}: lasts {seconds:.2f} s, so it has no part from {start_s} to {end_s} s. "
                "Correct the times."
            )
        if end_s - start_s > longest_s:
            raise DuplexError(
                f"{path}: {end_s - start_s:.0f} s is more than the limit of {longest_s:.0f} s. "
                "Use a shorter part."
            )
        file.seek(int(start_s * rate))
        block = file.read(round((end_s - start_s) * rate), dtype="float32", always_2d=True)
    return soxr.resample(_finite(block, path), rate, SAMPLE_RATE)


def read_frames(path: Path) -> Iterator[Audio]:
    """The mean of the channels, 80 ms at a time. The last frame is padded with silence."""
    pending = np.zeros(0, np.float32)
    for block in _resampled(path):
        pending = np.concatenate([pending, block.mean(axis=1)])
        whole = len(pending) // FRAME_SAMPLES * FRAME_SAMPLES
        yield from pending[:whole].reshape(-1, FRAME_SAMPLES)
        pending = pending[whole:]
    if len(pending):
        yield np.pad(pending, (0, FRAME_SAMPLES - len(pending)))
