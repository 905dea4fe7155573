"""Read a recording's transcript: moshi-finetune's alignments, or J-Moshi's list of words."""

import json
import math
import re
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

from duplexlm._errors import DuplexError, gist
from duplexlm.train.activity import Span

AGENT, USER = "SPEAKER_MAIN", "SPEAKER_OTHER"
_LARGEST_BYTES = 50_000_000
_SLACK_S = 0.05  # Recognisers round their times.
_TAG = re.compile(r"[\[<(].*[\]>)]\W*")
_NOT_SPEECH = re.compile("noise|laugh|music|cough|breath|sil", re.IGNORECASE)
_ACTIONS = ("speak", "backchannel", "aside")


@dataclass(frozen=True)
class Word:
    text: str  # empty for speech whose words are not known
    start: float
    end: float
    speaker: str


@dataclass(frozen=True)
class CallTranscript:
    words: list[Word] = field(default_factory=list)
    untimed: list[tuple[str, str]] = field(default_factory=list)  # each text and its speaker
    actions: list[Word] = field(default_factory=list)  # whose texts are among `_ACTIONS`
    delegate: list[tuple[bool, Span]] = field(default_factory=list)
    agent: str = ""  # who that is
    partials: list[tuple[str, float]] = field(default_factory=list)  # of the user's turn, by then


def transcript_path(recording: Path) -> Path | None:
    """Beside it, or as J-Moshi keeps it: `text/NAME.json` for `audio/NAME.wav`."""
    beside = [recording.with_suffix(suffix) for suffix in (".json", ".JSON")]
    apart = recording.parent.parent / "text" / beside[0].name
    return next((path for path in (*beside, apart) if path.exists()), None)


def read_transcript(path: Path, agent_channel: int = 0) -> CallTranscript:
    speakers = {AGENT: AGENT, USER: USER, "AB"[agent_channel]: AGENT, "BA"[agent_channel]: USER}

    def speaker_of(name: object) -> str:
        if not isinstance(name, str) or name not in speakers:
            raise DuplexError(
                f"{path}: unknown speaker {str(name)[:40]!r}. Use {AGENT} for the agent and {USER} "
                "for the user, or A for the left channel and B for the right."
            )
        return speakers[name]

    def span_of(text: object, times: Any) -> Span:
        start, end = map(float, times)
        if not (-_SLACK_S <= start <= end + _SLACK_S and end < math.inf):
            raise DuplexError(
                f"{path}: {str(text)[:40]!r} runs from {start} to {end}. "
                "Times are seconds from the start of the audio, in order."
            )
        return max(0.0, start), max(0.0, start, end)

    try:
        if path.stat().st_size > _LARGEST_BYTES:
            raise ValueError(f"it is over {_LARGEST_BYTES // 10**6} MB")
        saved = json.loads(path.read_bytes())
        if isinstance(saved, list):
            saved = {"alignments": list(map(_as_alignment, saved))}
        entries = [
            (_text(text), times, speaker_of(who)) for text, times, who in saved["alignments"]
        ]
        untimed = [(text, who) for text, times, who in entries if times is None]
        timed: list[Word] = []
        if len(untimed) <= len(entries) / 2:  # WhisperX gives numbers no times.
            untimed = []
            for text, times, who in entries:
                last_end = timed[-1].end if timed else 0
                timed.append(Word(text, *span_of(text, times or [last_end] * 2), who))
        actions = []
        for name, times, *who in saved.get("actions", ()):
            action = _ACTIONS[_ACTIONS.index(name)]
            actions.append(Word(action, *span_of(name, times), speaker_of([*who, AGENT][0])))
        delegate = [(_flag(yes), span_of(yes, times)) for yes, times in saved.get("delegate", ())]
        partials = [(_text(t), span_of(t, [at, at])[0]) for t, at in saved.get("partials", ())]
    except (OSError, ValueError, KeyError, TypeError, OverflowError, RecursionError) as error:
        cause = f"no {error} key" if isinstance(error, KeyError) else gist(error)
        raise DuplexError(
            f"{path}: not a transcript ({cause}). It needs `alignments`, a list of [word, [start, "
            "end], speaker]; any `actions` are [speak, backchannel or aside, [start, end]], and "
            "any `partials` [text, time]."
        ) from error
    words = sorted((word for entry in timed for word in _words(entry)), key=lambda w: w.start)
    return CallTranscript(
        words, untimed, actions, delegate, str(saved.get("agent") or ""), partials
    )


def _as_alignment(entry: Any) -> list[Any]:
    if not isinstance(entry, dict):
        return list(entry)
    times = [entry["start"], entry["end"]] if entry.get("start") is not None else None
    return [entry["word"], times, entry["speaker"]]


def _text(text: object) -> str:
    if not isinstance(text, str | int | float):
        raise TypeError(f"a word is {text!r}")
    return str(text).encode(errors="ignore").decode()


def _flag(value: object) -> bool:
    if value not in (True, False):
        raise TypeError("a label of `delegate` is not true or false")
    return bool(value)


def _words(entry: Word) -> list[Word]:
    """A phrase's time is shared out by letters. A tag such as [noise] is no word."""
    if _TAG.fullmatch(entry.text.strip()):
        is_speech = not _NOT_SPEECH.search(entry.text)
        return [Word("", entry.start, entry.end, entry.speaker)] * is_speech
    texts = entry.text.split()
    letters = list(accumulate(map(len, texts), initial=0))
    edges = [entry.start + (entry.end - entry.start) * n / max(1, letters[-1]) for n in letters]
    return [Word(t, a, b, entry.speaker) for t, (a, b) in zip(texts, pairwise(edges), strict=True)]
