"""List a corpus's recordings, and read their two channels."""

import json
from dataclasses import dataclass
from pathlib import Path

from duplexlm._audio import read_excerpt
from duplexlm._clock import Audio
from duplexlm._errors import DuplexError, gist

LONGEST_S = 7200
_AUDIO_SUFFIXES = (".wav", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aiff", ".aif", ".sph", ".au")
_UNREAD_SUFFIXES = (".m4a", ".aac", ".wma", ".webm", ".amr")  # listed, so that they get named


@dataclass(frozen=True)
class Listing:
    recordings: list[Path]
    faults: list[str]


def list_corpus(corpus: Path) -> Listing:
    """`corpus` is a folder of recordings, a JSONL manifest of them, or a single one."""
    if corpus.suffix.lower() in _AUDIO_SUFFIXES and corpus.is_file():
        return Listing([corpus], [])
    listing = _list_folder(corpus) if corpus.is_dir() else _list_manifest(corpus)
    if not listing.recordings and not listing.faults:
        raise DuplexError(f"{corpus}: holds no recordings. Add stereo audio, such as WAV or FLAC.")
    return listing


def _list_folder(folder: Path) -> Listing:
    paths = [
        path
        for path in sorted(folder.rglob("*"))
        if not any(part.startswith((".", "__MACOSX")) for part in path.relative_to(folder).parts)
        and not path.is_dir()
    ]
    # A model that was trained into its own corpus keeps its samples there.
    outputs = [path.parents[1] for path in paths if path.match("training/run.json")]
    paths = [path for path in paths if not any(map(path.is_relative_to, outputs))]
    recordings = [p for p in paths if p.suffix.lower() in _AUDIO_SUFFIXES + _UNREAD_SUFFIXES]
    stems = {path.stem for path in recordings}
    orphans = [p for p in paths if p.suffix == ".json" and p.stem not in stems and _has_words(p)]
    fix = "has no recording of the same name. Add the audio, or remove this transcript."
    return Listing(recordings, [f"{path}: {fix}" for path in orphans])


def _has_words(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return any(key in file.peek(4096) for key in (b'"alignments"', b'"word"'))
    except OSError:
        return False


def _list_manifest(manifest: Path) -> Listing:
    try:
        lines = manifest.read_text(encoding="utf-8-sig").splitlines()
    except (OSError, ValueError) as error:
        raise DuplexError(
            f"{manifest}: not a corpus ({getattr(error, 'strerror', None) or gist(error)}). "
            'Give a folder, or a UTF-8 manifest with one {"path": ...} object per line.'
        ) from error
    recordings, faults = [], []
    for number, line in enumerate(lines, start=1):
        try:
            if line.strip():
                path = Path(json.loads(line)["path"])
                # moshi-finetune's own script writes them relative to where it is run.
                is_elsewhere = path.exists() and not (manifest.parent / path).exists()
                recordings.append(path if is_elsewhere else manifest.parent / path)
        except (OSError, ValueError, KeyError, TypeError, RecursionError):
            faults.append(f'{manifest}:{number}: not an entry. Write it as {{"path": "call.wav"}}.')
    return Listing(list(dict.fromkeys(recordings)), faults)


def read_stereo(recording: Path, agent_channel: int = 0) -> tuple[Audio, Audio]:
    """The agent's channel and the user's."""
    audio = read_excerpt(recording, 0, None, LONGEST_S)
    if audio.shape[1] != 2:
        raise DuplexError(
            f"{recording}: has {audio.shape[1]} channel(s). Export it in stereo, with the agent "
            "on the left and the user on the right."
        )
    return audio[:, agent_channel], audio[:, 1 - agent_channel]
