"""Read audio files of any rate, depth and length as a stream on the model's clock."""

from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import BinaryIO

import numpy as np
import soundfile
import soxr

from duplexlm._clock import FRAME_SAMPLES, SAMPLE_RATE, Audio
from duplexlm._errors import DuplexError

_MEDIA_SUFFIXES = (".m4a", ".mp4", ".mov", ".3gp", ".aac", ".webm", ".mka", ".mkv", ".amr", ".wma")
# Files named like this count as audio even when unreadable, so they are reported, not skipped.
AUDIO_SUFFIXES = (
    ".wav", ".wave", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff", ".aifc", ".au",
    ".caf", ".w64", ".rf64", ".sph", *_MEDIA_SUFFIXES,
)  # fmt: skip
_DEMUXERS = "mov,matroska,amr,aac,asf"  # Others, such as playlists, open further files and URLs.
_UNRECOGNISED = 1  # libsndfile's code
_BLOCK = 65_536
_SLACK_S, _LONGEST_GAP_S = 0.1, 3600
_AMR_PAUSE_BYTES = 6  # Frames up to this size stand for silence, and FFmpeg cannot decode them.


class _MediaFile:
    """A file that FFmpeg decodes, with as much of `SoundFile` as this module uses."""

    def __init__(self, raw: BinaryIO, path: Path) -> None:
        self._raw, self._path, self.samplerate = raw, path, 1
        self._blocks = self._decode()
        self._pending = next(self._blocks, np.zeros((0, 1), np.float32))

    @cached_property
    def frames(self) -> int:
        """Counted, since browsers write no duration. `seek` must follow."""
        return len(self._pending) + sum(map(len, self._blocks))

    def seek(self, frame: int) -> None:
        self._blocks.close()
        self._blocks, self._pending = self._decode(), self._pending[:0]
        for done in range(0, frame, _BLOCK):
            self.read(min(_BLOCK, frame - done))

    def read(self, frames: int, **_: object) -> Audio:
        parts, count = [self._pending], len(self._pending)
        while count < frames and (block := next(self._blocks, None)) is not None:
            parts.append(block)
            count += len(block)
        joined = np.concatenate(parts)
        self._pending = joined[frames:].copy()
        return joined[:frames]

    def close(self) -> None:
        self._blocks.close()

    def _decode(self) -> Generator[Audio, None, None]:
        """A gap in the timestamps becomes silence, so that a transcript's times still hold."""
        import av

        self._raw.seek(0)
        options = {"format_whitelist": _DEMUXERS}
        try:
            with av.open(self._raw, "r", options=options, metadata_errors="ignore") as container:
                if (count := len(container.streams.audio)) != 1:
                    fix = "Export it with one, in stereo if it is a call."
                    raise DuplexError(f"{self._path}: has {count} audio tracks. {fix}")
                stream, floats = container.streams.audio[0], av.AudioResampler("flt")
                is_amr, done = stream.codec_context.name.startswith("amr"), 0
                origin: float | None = None
                for packet in container.demux(stream):
                    if is_amr and 0 < packet.size <= _AMR_PAUSE_BYTES:
                        self.samplerate = stream.rate
                        done, origin = done + stream.rate // 50, origin or 0
                        yield np.zeros((stream.rate // 50, 1), np.float32)
                        continue
                    for frame in (out for raw in packet.decode() for out in floats.resample(raw)):
                        self.samplerate, time = frame.sample_rate, frame.time or 0
                        block: Audio = np.asarray(frame.to_ndarray(), np.float32)
                        block = block.reshape(frame.samples, -1)
                        origin = time if origin is None else origin
                        gap_s = time - origin - done / self.samplerate
                        if gap_s > _LONGEST_GAP_S:
                            raise ValueError(f"its clock jumps by {gap_s:.0f} s")
                        if gap_s > _SLACK_S:
                            block = np.pad(block, [(round(gap_s * self.samplerate), 0), (0, 0)])
                        done += len(block)
                        yield block
                # Only MP4 and its kin list their packets, and so can be seen to lack some.
                listed_s = float((stream.duration or 0) * (stream.time_base or 0))
                if stream.frames and done / self.samplerate < listed_s - 5 * _SLACK_S:
                    raise ValueError(f"it ends at {done / self.samplerate:.1f} s of {listed_s:.1f}")
        except (av.FFmpegError, ValueError) as error:
            raise _unreadable(self._path, getattr(error, "strerror", str(error))) from error


def _unreadable(path: Path, cause: str) -> DuplexError:
    return DuplexError(
        f"{path}: not readable as audio ({cause.strip(' .')}). "
        "Export it again as WAV, FLAC, Ogg or MP3."
    )


def _open(raw: BinaryIO, path: Path) -> soundfile.SoundFile | _MediaFile:
    """By its content, since browsers and phones often name a file wrongly."""
    try:
        return soundfile.SoundFile(raw)
    except soundfile.LibsndfileError as error:
        if error.code == _UNRECOGNISED and find_spec("av"):
            return _MediaFile(raw, path)
        if error.code == _UNRECOGNISED and path.suffix.lower() in _MEDIA_SUFFIXES:
            fix = 'Run `pip install "duplexlm[media]"`, or export it as WAV.'
            raise DuplexError(f"{path}: this kind of file needs PyAV. {fix}") from error
        raise


@contextmanager
def _opened(path: Path) -> Iterator[soundfile.SoundFile | _MediaFile]:
    try:
        with path.open("rb") as raw:
            if not raw.peek(1):
                raise DuplexError(f"{path}: the file is empty. Record or copy it again.")
            if path.suffix.lower() == ".raw":
                raise DuplexError(f"{path}: raw audio states no sample rate. Export it as WAV.")
            with closing(_open(raw, path)) as file:
                yield file
    except soundfile.LibsndfileError as error:
        raise _unreadable(path, error.error_string) from error
    except OSError as error:
        raise DuplexError(
            f"{path}: {error.strerror}. Check the path and its permissions."
        ) from error


def sample_rate(path: Path) -> int:
    with _opened(path) as file:
        return file.samplerate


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
