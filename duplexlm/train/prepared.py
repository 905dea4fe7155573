"""Labelled recordings, and their split into training and validation.

Labels stay on disk, so that memory does not grow with the corpus.
"""

import hashlib
import json
import logging
from bisect import bisect, bisect_left
from dataclasses import astuple, dataclass, field, fields
from itertools import accumulate
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from sentencepiece import SentencePieceProcessor

from duplexlm._clock import TICK_S
from duplexlm._errors import DuplexError
from duplexlm._files import atomic, cache_folder
from duplexlm.model.monologue import lay_out_whole
from duplexlm.train.activity import Span, join
from duplexlm.train.floor import Floor
from duplexlm.train.rollout import Flags, UserSide
from duplexlm.train.transcripts import AGENT, USER, Word

FORMAT_VERSION = 1
_log = logging.getLogger(__name__)
_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.05, 50
_FEW_MINUTES = 10  # of a voice


@dataclass(frozen=True)
class Labels:
    words: list[Word]
    speech: dict[str, list[Span]]  # by speaker
    floor: Floor
    delegate: list[tuple[bool, Span]]
    partials: list[tuple[str, float]] = field(default_factory=list)

    def said(self, speaker: str, span: Span = (0, np.inf)) -> list[Word]:
        """The words whose middles lie in the span."""
        first = bisect(self.words, span[0] - 30, key=lambda word: word.start)
        last = bisect(self.words, span[1] + 1, key=lambda word: word.start)
        own = (word for word in self.words[first:last] if word.speaker == speaker)
        return [w for w in own if span[0] - 0.01 <= (w.start + w.end) / 2 <= span[1] + 0.01]


@dataclass(frozen=True)
class Prepared:
    path: Path
    digest: str  # of the audio
    key: str  # of all that the labels depend on
    agent_channel: int
    frames: int
    agent: str
    agent_s: float  # of speech
    answered: int  # turns of the user's

    def labels(self) -> Labels:
        saved = json.loads(labels_path(self.key).read_bytes())
        words, speech, floor, delegate = saved["labels"]
        spans = Floor(*([(start, end) for start, end in each] for each in floor))
        return Labels(
            [Word(*word) for word in words], speech, spans, delegate, saved.get("partials", [])
        )

    def user_side(self) -> UserSide:
        rows = np.load(labels_path(self.key).with_suffix(".npy"), mmap_mode="r")
        lacking = len(fields(UserSide)) - len(rows)  # Earlier releases had no asides.
        return UserSide(*rows, *np.zeros((lacking, self.frames), bool))

    def text(self, tokenizer: SentencePieceProcessor, its_digest: str) -> NDArray[np.int32]:
        """The agent's monologue, a token for each frame."""
        path = labels_path(f"{self.key}-{its_digest[:16]}").with_suffix(".npy")
        if not path.exists():
            words = [(word.text, word.start) for word in self.labels().said(AGENT) if word.text]
            save_array(path, np.array(lay_out_whole(words, self.frames, tokenizer), np.int32))
        return np.load(path, mmap_mode="r")


def key_of(*sources: object) -> str:
    return hashlib.sha256(repr(sources).encode()).hexdigest()[:32]


def labels_path(key: str) -> Path:
    return cache_folder() / f"prepared-v{FORMAT_VERSION}" / f"{key}.json"


def save_labels(key: str, labels: Labels, frames: int, agent: str) -> None:
    side = _user_side(labels.floor, labels.speech[USER], frames)
    rows = np.stack([getattr(side, each.name) for each in fields(side)])
    save_array(labels_path(key).with_suffix(".npy"), rows)
    agent_s = sum(end - start for start, end in join(labels.speech[AGENT], 0))
    answered = len(labels.floor.answered)
    facts = {"frames": frames, "agent": agent, "agent_s": agent_s, "answered": answered}
    *rest, partials = astuple(labels)
    with atomic(labels_path(key)) as path:
        path.write_bytes(
            json.dumps({"facts": facts, "labels": rest, "partials": partials}).encode()
        )


def flags(spans: list[Span], frames: int) -> Flags:
    """A frame counts once a quarter of it lies in a span."""
    flagged = np.zeros(frames, bool)
    for start, end in spans:
        flagged[int(start / TICK_S + 0.25) : int(end / TICK_S + 0.75)] = True
    return flagged


def save_array(path: Path, array: NDArray[np.generic]) -> None:
    with atomic(path) as partial, partial.open("wb") as file:
        np.save(file, array)


def _user_side(floor: Floor, speech: list[Span], frames: int) -> UserSide:
    last_reply = max((start for start, _ in floor.agent_turns), default=-1)
    unanswered = [(end, frames * TICK_S) for start, end in floor.user_turns if start > last_reply]
    due = [(max(0, start - TICK_S / 2), start + TICK_S) for start, _ in floor.agent_backchannels]
    return UserSide(
        sounding=flags(join(speech, 0.15), frames),
        in_turn=flags(floor.user_turns, frames),
        acknowledging=flags(floor.user_backchannels, frames),
        unanswered=flags(unanswered, frames),
        backchannel_due=flags(due, frames),
        aside=flags(floor.asides, frames),
    )


@dataclass(frozen=True)
class Selection:
    training: list[Prepared]
    held_out: list[Prepared]
    voices: dict[str, list[Prepared]]  # by speaker


def select(
    recordings: list[Prepared], corpus: Path, speakers: list[str], voice_hours: float
) -> Selection:
    """By the audio's hash, so that no name or copy can move a conversation across the split."""
    if not recordings:
        fix = "Correct those named above."
        raise DuplexError(f"{corpus}: has no recording that can be used. {fix}")
    ordered = [each for _, each in sorted({each.digest: each for each in recordings}.items())]
    count = min(len(ordered) - 1, _MOST_HELD_OUT, max(1, round(_HELD_OUT_SHARE * len(ordered))))
    held_out, training = ordered[:count], ordered[count:]
    if not any(each.answered for each in training) and any(each.answered for each in held_out):
        held_out, training = [], ordered
    hours = sum(each.frames for each in ordered) * TICK_S / 3600
    sizes = len(ordered), hours, len(held_out)
    _log.info("Recordings: %d, %.2f hours; %d held out to validate.", *sizes)
    if not held_out:
        _log.warning("With none held out, the closing figures are for what it trained on.")
    voices = {s: _of_speaker(ordered, corpus, s, voice_hours / len(speakers)) for s in speakers}
    return Selection(training, held_out, voices)


def _of_speaker(
    recordings: list[Prepared], corpus: Path, speaker: str, most_hours: float
) -> list[Prepared]:
    def is_theirs(each: Prepared) -> bool:
        inside = each.path.relative_to(corpus) if each.path.is_relative_to(corpus) else each.path
        names = "all", each.agent, inside.stem, *inside.parts[:-1]
        return speaker in names or inside.match(speaker)

    theirs = [each for each in recordings if is_theirs(each) and each.agent_s]
    if not theirs:
        named = ", ".join(sorted({each.agent for each in recordings} - {""})[:20]) or "none"
        raise DuplexError(
            f"{corpus}: has no speech of a speaker {speaker!r}. Give `all`, a folder's name, "
            f"a pattern such as 'anna_*', or a transcript's `agent` (here: {named})."
        )
    totals = list(accumulate((each.agent_s for each in theirs), initial=0.0))
    if (minutes := totals[-1] / 60) < _FEW_MINUTES:
        advice = "It takes 30 or more."
        _log.warning("%.1f minutes of speech are too few for a clear voice. %s", minutes, advice)
    if speaker == "all" and len({each.agent for each in theirs}) > 1:
        _log.warning(
            "The corpus names several agents, whose voices will blur into one. Give each a "
            "--speaker of its own."
        )
    return theirs[: bisect_left(totals, 3600 * most_hours)]
