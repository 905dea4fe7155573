"""Keep each conversation on disk, so that a run resumes and its audio can be heard."""

import hashlib
import json
from dataclasses import asdict, replace
from functools import cache
from importlib.metadata import version
from pathlib import Path

import numpy as np
import soundfile

from duplexlm._clock import SAMPLE_RATE, Audio
from duplexlm._files import atomic, sha256_of
from duplexlm.bench.player import Played, Recording, play
from duplexlm.bench.results import Outcome
from duplexlm.bench.scene import Scene
from duplexlm.bench.scoring import score
from duplexlm.bench.system import System

# Raise it when the player or a line changes, so that old recordings are not reused.
_FORMAT_VERSION = 1


def outcome_of(scene: Scene, line: str, system: System, folder: Path) -> Outcome:
    """Plays the scene, unless `folder` holds that very conversation already."""
    # The dial of a system is among its settings, and so its name need not be.
    path = recording_path(folder, system.family, system.settings, line, fingerprint(scene))
    try:
        recording = _load(path)
    except (OSError, ValueError, KeyError, TypeError, soundfile.SoundFileError):
        _save(play(scene, line, system), path)
        recording = _load(path)  # so that a resumed run scores the same samples
    return Outcome(
        system=system.name,
        line=line,
        scene=scene.id,
        set=scene.set,
        recording=path,
        trials=score(recording),
    )


def recording_path(folder: Path, *identity: object) -> Path:
    described = json.dumps([_FORMAT_VERSION, version("duplexlm"), *identity])
    return folder / f"{hashlib.sha256(described.encode()).hexdigest()[:20]}.flac"


@cache
def _audio_hash(path: Path | None) -> str | None:
    return sha256_of(path) if path else None


def fingerprint(scene: Scene) -> str:
    """Depends on what is played, and not on where its files lie."""
    steps = [(asdict(replace(step, audio=None)), _audio_hash(step.audio)) for step in scene.steps]
    return hashlib.sha256(json.dumps([scene.id, steps]).encode()).hexdigest()


def _save(recording: Recording, path: Path) -> None:
    notes = {"steps": list(map(asdict, recording.steps)), "backchannels": recording.backchannels}
    save_conversation(recording.said, recording.heard, notes, path)


def save_conversation(said: Audio, heard: Audio, notes: object, path: Path) -> None:
    both = np.stack([said, heard], axis=1).clip(-1, 1)
    with atomic(path.with_suffix(".json")) as notes_path, atomic(path) as audio_path:
        soundfile.write(audio_path, both, SAMPLE_RATE, format="FLAC")
        notes_path.write_text(json.dumps(notes), encoding="utf-8")


def _load(path: Path) -> Recording:
    notes = json.loads(path.with_suffix(".json").read_bytes())
    said, heard = soundfile.read(path, dtype="float32")[0].T
    return Recording(
        heard, said, [Played(**step) for step in notes["steps"]], notes["backchannels"]
    )
