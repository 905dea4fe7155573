"""Read the data pack, and split its speakers into train, dev and test."""

import gzip
import json
import zlib
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import soxr

from duplexlm._clock import SAMPLE_RATE, Audio, samples

Row = dict[str, Any]

TEST_AMBIENCE = ("city", "fireplace", "train")
# Four speakers are too few to leave to a hash.
_FSDD_SPLITS = {
    "fsdd_george": "dev", "fsdd_lucas": "test", "fsdd_nicolas": "train", "fsdd_yweweler": "train",
}  # fmt: skip


def read_rows(path: Path) -> list[Row]:
    opener = gzip.open if path.suffix == ".gz" else open
    with opener(path, "rt", encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def read_audio(path: Path, channel: int = 0) -> Audio:
    audio, rate = soundfile.read(path, dtype="float32", always_2d=True)
    return soxr.resample(np.ascontiguousarray(audio[:, channel]), rate, SAMPLE_RATE)


def split_of(name: str) -> str:
    """Eight in ten names train; the choice depends on the name alone."""
    return {0: "test", 1: "dev"}.get(zlib.crc32(name.encode()) % 10, "train")


def speech_rows(pack: Path, split: str) -> list[Row]:
    """Picovoice names no speakers, so its clips are split one by one and never count as test."""
    rows = read_rows(pack / "speech/manifest.jsonl")
    named = [row for row in rows if row["speaker"] and split_of(row["speaker"]) == split]
    unnamed = [
        row
        for row in rows
        if not row["speaker"] and split == ("dev" if split_of(row["path"]) == "dev" else "train")
    ]
    return named + unnamed


def cut_clips(pack: Path, rows: Iterable[Row]) -> list[tuple[Row, Audio]]:
    """Of files that each hold many clips."""
    read = cache(read_audio)
    return [
        (row, read(pack / row["path"])[samples(row["start"]) : samples(row["end"])]) for row in rows
    ]


def packed_clips(pack: Path, folder: str, split: str) -> list[tuple[Row, Audio]]:
    """A folder's clips, split by speaker."""
    rows = read_rows(pack / folder / "manifest.jsonl")
    own = (r for r in rows if _FSDD_SPLITS.get(r["speaker"], split_of(r["speaker"])) == split)
    return cut_clips(pack, own)


def sample_turns(pack: Path, split: str, count: int) -> list[Audio]:
    """Real sentences, evenly spread over the speakers of speechocean."""
    paths = sorted(
        row["path"] for row in speech_rows(pack, split) if row["source"] == "speechocean"
    )
    return [read_audio(pack / paths[n * len(paths) // count]) for n in range(count)]
