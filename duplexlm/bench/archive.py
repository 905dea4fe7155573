"""Keep each conversation on disk, so that a run resumes and its audio can be heard."""

import hashlib
import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

import soundfile

from duplexlm._clock import SAMPLE_RATE, Audio
from duplexlm._files import atomic, sha256_of
from duplexlm.bench.scene import Scene

# Raise it when the player or a line changes, so that old recordings are not reused.
_FORMAT_VERSION = 2
Kept = TypeVar("Kept")


def archived(
    folder: Path,
    identity: Sequence[object],
    record: Callable[[], tuple[Audio, object]],
    read: Callable[[Path, Any], Kept],
    is_final: Callable[[Kept], bool] = lambda _: True,
) -> Kept:
    """`record` gives audio and notes, and is called unless `folder` holds them already.

    `read` always gets them from disk, so that a resumed run scores the same samples.
    """
    described = json.dumps([_FORMAT_VERSION, version("duplexlm"), *identity])
    path = folder / f"{hashlib.sha256(described.encode()).hexdigest()[:20]}.flac"
    notes_path = path.with_suffix(".json")
    with suppress(OSError, ValueError, KeyError, TypeError, soundfile.SoundFileError):
        if is_final(kept := read(path, json.loads(notes_path.read_bytes()))):
            return kept
    audio, notes = record()
    with atomic(notes_path) as new_notes, atomic(path) as new_audio:
        soundfile.write(new_audio, audio.clip(-1, 1), SAMPLE_RATE, format="FLAC")
        new_notes.write_text(json.dumps(notes), encoding="utf-8")
    return read(path, json.loads(notes_path.read_bytes()))


@cache
def _audio_hash(path: Path | None) -> str | None:
    return sha256_of(path) if path else None


def fingerprint(scene: Scene) -> str:
    """Depends on what is played, and not on where its files lie."""
    steps = [(asdict(replace(step, audio=None)), _audio_hash(step.audio)) for step in scene.steps]
    return hashlib.sha256(json.dumps([scene.id, steps]).encode()).hexdigest()
