"""List a corpus's recordings, read them, and find what is wrong before any training."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from duplexlm._audio import AUDIO_SUFFIXES, read_excerpt
from duplexlm._clock import SAMPLE_RATE, Audio
from duplexlm._errors import DuplexError, gist
from duplexlm.train.activity import Span, levels_db, own_speech
from duplexlm.train.floor import spans_of
from duplexlm.train.transcripts import AGENT, USER, CallTranscript, read_transcript, transcript_path

LONGEST_S = 7200
_SHORTEST_S, _OVERRUN_S = 1.0, 1.0
_SILENT_DB = -75
_SAME_SOUND = 0.98  # correlation
# By how much a channel must be louder during its words than outside them. Users have worse lines.
_CONTRAST_DB = {AGENT: 2.0, USER: 0.0}
_MISSING_DB, _MISSING_SHARE = 40, 0.3
_NAMES = {AGENT: "agent", USER: "user"}


@dataclass(frozen=True)
class Listing:
    recordings: list[Path]
    faults: list[str]


def list_corpus(corpus: Path) -> Listing:
    """`corpus` is a folder of recordings, a JSONL manifest of them, or a single one."""
    if corpus.suffix.lower() in AUDIO_SUFFIXES and corpus.is_file():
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
    recordings = [p for p in paths if p.suffix.lower() in AUDIO_SUFFIXES]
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


@dataclass(frozen=True)
class Inspected:
    path: Path
    channels: dict[str, Audio]  # by speaker
    transcript: CallTranscript
    unworded: dict[str, list[Span]]  # the speech of each speaker who has no timed words

    @property
    def seconds(self) -> float:
        return len(self.channels[AGENT]) / SAMPLE_RATE

    def speech(self, speaker: str) -> list[Span]:
        return self.unworded.get(speaker) or spans_of(self.transcript.words, speaker)


def inspect(recording: Path, agent_channel: int) -> Inspected:
    """Raises DuplexError with the first fault of the audio, and that of the transcript."""
    source, transcript, faults = transcript_path(recording), CallTranscript(), []
    try:
        agent, user = read_stereo(recording, agent_channel)
        _check_channels(recording, agent, user, needs_both=not source)
    except DuplexError as error:
        faults.append(str(error))
    try:
        transcript = read_transcript(source, agent_channel) if source else transcript
    except DuplexError as error:
        faults.append(str(error))
    if faults:
        raise DuplexError("\n".join(faults))
    channels = {AGENT: agent, USER: user}
    unworded = {
        speaker: own_speech(channels[speaker], channels[other])
        for speaker, other in ((AGENT, USER), (USER, AGENT))
        if not spans_of(transcript.words, speaker)
    }
    if source and not transcript.untimed:
        _check_agreement(source, Inspected(recording, channels, transcript, unworded))
        unworded = unworded if transcript.words else {}  # No words at all: a recording of noise.
    return Inspected(recording, channels, transcript, unworded)


def _check_channels(path: Path, agent: Audio, user: Audio, needs_both: bool) -> None:
    if len(agent) < _SHORTEST_S * SAMPLE_RATE / (1 if needs_both else 4):
        seconds = len(agent) / SAMPLE_RATE
        raise DuplexError(f"{path}: lasts only {seconds:.2f} s. Use a whole conversation.")
    silent = [levels_db(channel).max() < _SILENT_DB for channel in (agent, user)]
    if all(silent):
        raise DuplexError(f"{path}: is silent. Record or export it again.")
    if any(silent) and needs_both:
        raise DuplexError(
            f"{path}: the {'agent' if silent[0] else 'user'}'s channel is silent. Export each "
            "speaker to a channel of their own; a monologue needs a transcript."
        )
    if not any(silent) and abs(np.corrcoef(agent[::7], user[::7])[0, 1]) > _SAME_SOUND:
        raise DuplexError(
            f"{path}: has the same sound on both channels, as a mono recording does. "
            "Export each speaker to a channel of their own."
        )


def _check_agreement(source: Path, inspected: Inspected) -> None:
    recording, channels, transcript = inspected.path, inspected.channels, inspected.transcript
    seconds = inspected.seconds
    if (end := max((word.end for word in transcript.words), default=0)) > seconds + _OVERRUN_S:
        raise DuplexError(
            f"{source}: its words run to {end:.1f} s, but {recording.name} ends at "
            f"{seconds:.1f} s. Check that the two belong together, and that times are in seconds."
        )
    levels = {speaker: levels_db(channel) for speaker, channel in channels.items()}
    for speaker, other in ((AGENT, USER), (USER, AGENT)):
        spans = spans_of(transcript.words, speaker)
        own, others = (_contrast_db(levels[side], spans) for side in (speaker, other))
        if not spans or (own >= _CONTRAST_DB[speaker] and not _are_missing(levels[speaker], spans)):
            continue
        if others > max(own + 6, 3):
            raise DuplexError(
                f"{source}: the {_NAMES[speaker]}'s words fall on the other channel of "
                f"{recording.name}. Swap the channels, or change --agent-channel."
            )
        raise DuplexError(
            f"{source}: the {_NAMES[speaker]}'s words do not match the sound of {recording.name}. "
            "Check that the two belong together, or remove the transcript to have one made."
        )
    if sum(end - start for start, end in inspected.unworded.get(AGENT, [])) > _SHORTEST_S:
        raise DuplexError(
            f"{source}: has no words of the agent's, who speaks in {recording.name}. Mark them "
            f"as {AGENT}, or remove the transcript to have one made."
        )


def _steps(span: Span, slack_s: float) -> slice:
    return slice(max(0, int((span[0] - slack_s) * 100)), int((span[1] + slack_s) * 100) + 1)


def _contrast_db(levels: NDArray[np.floating], spans: list[Span]) -> float:
    inside, near = np.zeros((2, len(levels)), bool)
    for span in spans:
        inside[_steps(span, 0)] = near[_steps(span, 0.15)] = True
    if not inside.any():
        return 0.0
    if (~near).sum() < 100:  # There is too little else to compare with.
        return float(levels[inside].max() - _SILENT_DB)
    # A bang must not outweigh the speech.
    power = 10 ** (levels.clip(max=np.percentile(levels, 90 + 10 * (1 - inside.mean()))) / 10)
    return float(10 * np.log10(power[inside].mean() / power[~near].mean()))


def _are_missing(levels: NDArray[np.floating], spans: list[Span]) -> bool:
    """Whether many of the words lie over silence."""
    peaks = np.array([levels[_steps(span, 0.2)].max(initial=-100) for span in spans])
    return bool((peaks < max(peaks.max() - _MISSING_DB, _SILENT_DB)).mean() > _MISSING_SHARE)
