"""`duplexlm turnbench`: a turn ends when the model, hearing that speaker alone, takes the floor."""

import hashlib
import io
import json
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import soundfile
import soxr

from duplexlm._audio import read_channels
from duplexlm._clock import FRAME_SAMPLES, SAMPLE_RATE, Audio
from duplexlm._errors import DuplexError, gist
from duplexlm._files import atomic, cache_folder
from duplexlm.api import Conversation
from duplexlm.bench.system import strict
from duplexlm.cli.loading import described, load_model, open_conversation
from duplexlm.cli.plan import audio_files, check_writable
from duplexlm.cli.terminal import complain, console, plain, progress_bar

SPEAKERS = ("speaker_1", "speaker_2")


def main(args: Namespace) -> int:
    source, output = Path(args.input), Path(args.output)
    if not source.exists():
        raise DuplexError(f"{source}: no such file or folder. Check the path.")
    if output.suffix.lower() != ".json" or output.is_dir():
        raise DuplexError(f"{output}: the output is a JSON file. End its name in .json.")
    check_writable(output.parent)
    paths = [source]
    if source.is_dir():
        paths = sorted(source.rglob("[!.]*.parquet")) or audio_files(source)
    predictions: dict[str, dict[str, Any]] = {}
    settings, cache, faults = described(args), cache_folder() / "turnbench-v1", 0
    with load_model(args) as model, progress_bar() as progress:
        opening = partial(open_conversation, model, args, llm_delay=args.llm_delay)
        for path in progress.track(paths, description="Listening"):
            try:
                for name, channels in read_conversations(path):
                    if name in predictions:
                        raise DuplexError(f"{path}: repeats the id {name}. Remove one.")
                    found = predict(channels, opening, settings, cache)
                    predictions[name] = {"conversation_id": name} | found
            except DuplexError as error:
                complain(str(error))
                faults += 1
    if faults:
        raise DuplexError(f"{output}: not written, since it must be whole. Mend those, and resume.")
    with atomic(output) as temporary:
        content = {"schema_version": 1, "predictions": list(predictions.values())}
        temporary.write_text(json.dumps(content), encoding="utf-8")
    console.print(plain(f"Wrote {output}, with {len(predictions)} conversations"))
    return 0


def read_conversations(path: Path) -> Iterator[tuple[str, list[Audio]]]:
    """Each one's id, and a channel for each speaker."""
    if path.suffix.lower() == ".parquet":
        yield from _rows(path)
        return
    channels = read_channels(path)
    if channels.shape[1] != len(SPEAKERS):
        raise DuplexError(f"{path}: has {channels.shape[1]} channel(s). Give one for each speaker.")
    yield path.stem, list(channels.T)


def predict(
    channels: list[Audio], open: Callable[[], Conversation], settings: dict[str, Any], cache: Path
) -> dict[str, Any]:
    prediction = {}
    for speaker, audio in zip(SPEAKERS, channels, strict=True):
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


def _onsets(conversation: Conversation, audio: Audio) -> list[float]:
    """An event's time is the end of the last frame that was heard, so there is no lookahead."""
    onsets, had_floor = [], False
    whole = audio[: (len(audio) - 1) // FRAME_SAMPLES * FRAME_SAMPLES]
    for _, event in map(strict(conversation.step), whole.reshape(-1, FRAME_SAMPLES)):
        if event.action == "speak" and not had_floor:
            onsets.append(event.time)
        had_floor = event.action == "speak"
    return onsets


def _rows(path: Path) -> Iterator[tuple[str, list[Audio]]]:
    try:
        from pyarrow import ArrowException, parquet
    except ImportError as error:
        raise DuplexError(f"{path}: Parquet needs a library. Run `pip install pyarrow`.") from error
    columns = [f"{speaker}_audio" for speaker in SPEAKERS]
    try:
        with parquet.ParquetFile(path) as file:
            for batch in file.iter_batches(1, columns=["conversation_id", *columns]):
                (row,) = batch.to_pylist()
                yield str(row["conversation_id"]), [_decoded(row[c]["bytes"]) for c in columns]
    except (OSError, ArrowException, LookupError, TypeError, soundfile.SoundFileError) as error:
        raise DuplexError(
            f"{path}: not a shard of TurnBench ({gist(error)}). Download it again."
        ) from error


def _decoded(data: bytes) -> Audio:
    audio, rate = soundfile.read(io.BytesIO(data), dtype="float32", always_2d=True)
    return soxr.resample(audio.mean(axis=1), rate, SAMPLE_RATE)
