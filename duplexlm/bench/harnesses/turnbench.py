"""TurnBench: a speaker's turn ends when the model, hearing that channel alone, takes the floor."""

import hashlib
import io
import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import soundfile
import soxr

from duplexlm._audio import read_channels
from duplexlm._clock import FRAME_SAMPLES, SAMPLE_RATE, Audio
from duplexlm._errors import DuplexError, gist
from duplexlm._files import atomic

if TYPE_CHECKING:
    from duplexlm.api import Conversation

SPEAKERS = ("speaker_1", "speaker_2")


@dataclass(frozen=True)
class Dialogue:
    id: str
    channels: list[Audio]


def read_dialogues(path: Path) -> Iterator[Dialogue]:
    if path.suffix.lower() == ".parquet":
        yield from _rows(path)
        return
    channels = read_channels(path)
    if channels.shape[1] != len(SPEAKERS):
        raise DuplexError(f"{path}: has {channels.shape[1]} channel(s). Give one for each speaker.")
    yield Dialogue(path.stem, list(channels.T))


def predict(
    dialogue: Dialogue, open: Callable[[], "Conversation"], settings: dict[str, Any], cache: Path
) -> dict[str, Any]:
    prediction: dict[str, Any] = {"conversation_id": dialogue.id}
    for speaker, audio in zip(SPEAKERS, dialogue.channels, strict=True):
        key = hashlib.sha256(json.dumps(settings).encode() + audio.tobytes()).hexdigest()[:32]
        path, ends = cache / f"{key}.json", None
        with suppress(OSError, ValueError):
            ends = json.loads(path.read_bytes())
        if ends is None:
            with open() as conversation:
                ends = _onsets(conversation, audio)
            with atomic(path) as partial:
                partial.write_text(json.dumps(ends), encoding="utf-8")
        prediction[speaker] = {"eot": ends, "interruption": []}
    return prediction


def _onsets(conversation: "Conversation", audio: Audio) -> list[float]:
    """An event's time is the end of the last frame that was heard, so there is no lookahead."""
    onsets, had_floor = [], False
    for frame in audio[: (len(audio) - 1) // FRAME_SAMPLES * FRAME_SAMPLES].reshape(
        -1, FRAME_SAMPLES
    ):
        _, event = conversation.step(frame)
        if event.error:
            raise DuplexError(event.error)
        if event.action == "speak" and not had_floor:
            onsets.append(event.time)
        had_floor = event.action == "speak"
    return onsets


def _rows(path: Path) -> Iterator[Dialogue]:
    try:
        from pyarrow import ArrowException, parquet
    except ImportError as error:
        raise DuplexError(f"{path}: Parquet needs a library. Run `pip install pyarrow`.") from error
    columns = [f"{speaker}_audio" for speaker in SPEAKERS]
    try:
        with parquet.ParquetFile(path) as file:
            for batch in file.iter_batches(1, columns=["conversation_id", *columns]):
                (row,) = batch.to_pylist()
                channels = [_decoded(row[column]["bytes"]) for column in columns]
                yield Dialogue(str(row["conversation_id"]), channels)
    except (OSError, ArrowException, LookupError, TypeError, soundfile.SoundFileError) as error:
        raise DuplexError(
            f"{path}: not a shard of TurnBench ({gist(error)}). Download it again."
        ) from error


def _decoded(data: bytes) -> Audio:
    audio, rate = soundfile.read(io.BytesIO(data), dtype="float32", always_2d=True)
    return soxr.resample(audio.mean(axis=1), rate, SAMPLE_RATE)
