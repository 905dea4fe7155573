"""Read moshi-finetune's corpus layout, and work out who holds the floor when."""

import json
from dataclasses import dataclass
from pathlib import Path

from duplexlm._audio import read_channels
from duplexlm._clock import Audio
from duplexlm._errors import DuplexError, gist
from duplexlm.train.activity import Span, join

AGENT, USER = "SPEAKER_MAIN", "SPEAKER_OTHER"
_AUDIO_SUFFIXES = (".wav", ".flac", ".ogg", ".opus", ".mp3")
_LONGEST_BACKCHANNEL_S = 1.0


@dataclass(frozen=True)
class Word:
    text: str
    start: float
    end: float
    speaker: str


@dataclass(frozen=True)
class Floor:
    """Spans in seconds. A turn includes its pauses."""

    user_turns: list[Span]
    user_backchannels: list[Span]
    agent_turns: list[Span]
    agent_backchannels: list[Span]


def list_recordings(corpus: Path) -> list[Path]:
    """`corpus` is a folder of recordings or a JSONL manifest of them."""
    if corpus.is_dir():
        paths = [
            path for path in sorted(corpus.rglob("[!.]*")) if path.suffix.lower() in _AUDIO_SUFFIXES
        ]
    else:
        try:
            lines = corpus.read_bytes().splitlines()
            paths = [corpus.parent / json.loads(line)["path"] for line in lines if line.strip()]
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise DuplexError(
                f"{corpus}: not a corpus ({gist(error)}). Give a folder, or a manifest "
                'with one {"path": ...} object per line.'
            ) from error
    if not paths:
        raise DuplexError(f"{corpus}: holds no recordings. Add stereo audio with .json siblings.")
    return paths


def read_words(recording: Path) -> list[Word]:
    path = recording.with_suffix(".json")
    try:
        words = [
            Word(str(text), float(start), float(end), speaker)
            for text, (start, end), speaker in json.loads(path.read_bytes())["alignments"]
        ]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise DuplexError(
            f"{path}: not a transcript ({gist(error)}). It needs `alignments`: "
            "a list of [word, [start, end], speaker]."
        ) from error
    for word in words:
        if word.speaker not in (AGENT, USER):
            raise DuplexError(f"{path}: unknown speaker {word.speaker!r}. Use {AGENT} or {USER}.")
        if not 0 <= word.start <= word.end < float("inf"):
            raise DuplexError(
                f"{path}: {word.text!r} runs from {word.start} to {word.end}. "
                "Times are seconds from the start of the audio, in order."
            )
    return sorted(words, key=lambda word: word.start)


def read_stereo(recording: Path) -> tuple[Audio, Audio]:
    """The agent's channel and the user's."""
    audio = read_channels(recording)
    if audio.shape[1] != 2:
        raise DuplexError(
            f"{recording}: has {audio.shape[1]} channel(s). "
            "Training needs two: the agent on the left, the user on the right."
        )
    return audio[:, 0], audio[:, 1]


def find_floor(agent_speech: list[Span], user_speech: list[Span]) -> Floor:
    agent, user = join(agent_speech, 0.5), join(user_speech, 0.2)
    agent_backchannels = [
        (start, end)
        for start, end in agent
        if end - start < _LONGEST_BACKCHANNEL_S and any(a < end + 1 and b > end for a, b in user)
    ]
    agent_turns = [span for span in agent if span not in agent_backchannels]
    user_backchannels = [
        (start, end)
        for start, end in user
        if end - start < _LONGEST_BACKCHANNEL_S
        and any(a < start and end + 0.5 < b for a, b in agent_turns)
    ]
    user_turns: list[Span] = []
    for start, end in (span for span in user if span not in user_backchannels):
        if user_turns and not any(user_turns[-1][1] - 0.5 < a < start for a, _ in agent_turns):
            user_turns[-1] = (user_turns[-1][0], end)
        else:
            user_turns.append((start, end))
    return Floor(user_turns, user_backchannels, agent_turns, agent_backchannels)
