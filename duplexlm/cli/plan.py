"""Decide which files `run` reads and writes, and refuse a plan that would destroy one."""

import os
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import soundfile

from duplexlm._audio import AUDIO_SUFFIXES
from duplexlm._errors import DuplexError

SAMPLE = Path(__file__).parents[1] / "samples" / "sample.flac"


@dataclass(frozen=True)
class Task:
    source: Path
    wav: Path
    plot: Path | None

    @property
    def events(self) -> Path:
        return self.wav.with_suffix(".jsonl")


def plan(source_name: str, output_name: str, plot: bool) -> list[Task]:
    source, output = Path(source_name), Path(output_name)
    if source_name in ("sample", "sample-de") and not source.exists():
        source = SAMPLE.with_stem(source_name)
    if not source.exists():
        raise DuplexError(f"{source}: no such file or folder. Check the path.")
    sources = audio_files(source) if source.is_dir() else [source]
    if (
        source.is_dir()
        or output.is_dir()
        or output_name.endswith(("/", os.sep))
        or not output.suffix
    ):
        wavs = [output / f"{path.stem}.wav" for path in sources]
    else:
        wavs = [output]
    tasks = [
        Task(path, wav, wav.with_suffix(".png") if plot else None)
        for path, wav in zip(sources, wavs, strict=True)
    ]
    _refuse_overwrites(tasks)
    if wavs[0].suffix.lower() != ".wav":
        raise DuplexError(f"{output}: the output is a WAV file. End its name in .wav.")
    check_writable(wavs[0].parent)
    return tasks


def audio_files(folder: Path) -> list[Path]:
    paths = [path for path in sorted(folder.glob("[!.]*")) if _is_audio(path)]
    if not paths:
        raise DuplexError(f"{folder}: holds no audio files. Give the folder that they are in.")
    return paths


def _is_audio(path: Path) -> bool:
    if path.suffix.lower() in AUDIO_SUFFIXES:
        return not path.is_dir()
    try:
        return path.is_file() and bool(soundfile.info(os.fsencode(path)))
    except (soundfile.SoundFileError, TypeError):  # TypeError: a .raw file has no header.
        return False


def _identity(path: Path) -> object:
    """Equal for two names of one file."""
    if path.exists():
        return path.stat().st_dev, path.stat().st_ino
    name = os.path.realpath(path)
    return name if sys.platform == "linux" else name.casefold()


def _refuse_overwrites(tasks: list[Task]) -> None:
    inputs = {_identity(task.source): task.source for task in tasks}
    written: dict[object, Path] = {}
    for task in tasks:
        for path in filter(None, (task.wav, task.events, task.plot)):
            key = _identity(path)
            if key in inputs:
                raise DuplexError(
                    f"{path}: would overwrite the input {inputs[key]}. Choose another -o."
                )
            if key in written:
                raise DuplexError(
                    f"{path}: the output for {task.source} would overwrite that for "
                    f"{written[key]}. Rename one of them."
                )
            if path.is_dir():
                raise DuplexError(f"{path}: is a folder, where a file must go. Choose another -o.")
            written[key] = task.source


def check_writable(folder: Path) -> None:
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise DuplexError(
            f"{folder}: cannot write here ({error.strerror}). Choose another -o."
        ) from error
