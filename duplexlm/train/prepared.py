"""A recording with its labels. They stay on disk, so that memory does not grow with the corpus."""

import hashlib
import json
from bisect import bisect
from dataclasses import astuple, dataclass, fields
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from sentencepiece import SentencePieceProcessor

from duplexlm._clock import TICK_S
from duplexlm._files import atomic, cache_folder
from duplexlm.model.monologue import lay_out_whole
from duplexlm.train.activity import Span, join
from duplexlm.train.floor import Floor, find_floor
from duplexlm.train.stretching import Flags, UserSide
from duplexlm.train.transcripts import AGENT, USER, Word

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Labels:
    words: list[Word]
    speech: dict[str, list[Span]]  # by speaker
    floor: Floor
    delegate: list[tuple[bool, Span]]

    @classmethod
    def found(
        cls,
        words: list[Word],
        speech: dict[str, list[Span]],
        actions: list[Word],
        delegate: list[tuple[bool, Span]],
    ) -> "Labels":
        return cls(words, speech, find_floor(speech[AGENT], speech[USER], actions), delegate)

    def said(self, speaker: str, span: Span = (0, np.inf)) -> list[Word]:
        """The words whose middles lie in the span."""
        first, last = (
            bisect(self.words, t, key=lambda w: w.start) for t in (span[0] - 30, span[1] + 1)
        )
        own = (word for word in self.words[first:last] if word.speaker == speaker)
        return [w for w in own if span[0] - 0.01 <= (w.start + w.end) / 2 <= span[1] + 0.01]


@dataclass(frozen=True, kw_only=True)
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
        saved = json.loads(labels_path(self.key).read_bytes())["labels"]
        words, speech, floor, delegate = saved
        spans = Floor(*([(start, end) for start, end in each] for each in floor))
        return Labels([Word(*word) for word in words], speech, spans, delegate)

    def user_side(self) -> UserSide:
        return UserSide(*np.load(labels_path(self.key).with_suffix(".npy"), mmap_mode="r"))

    def text(self, tokenizer: SentencePieceProcessor, its_digest: str) -> NDArray[np.int32]:
        """The agent's monologue, a token for each frame."""
        path = labels_path(f"{self.key}-{its_digest[:16]}").with_suffix(".npy")
        if not path.exists():
            words = [(word.text, word.start) for word in self.labels().said(AGENT) if word.text]
            _save_array(path, np.array(lay_out_whole(words, self.frames, tokenizer), np.int32))
        return np.load(path, mmap_mode="r")


def key_of(*sources: object) -> str:
    return hashlib.sha256(repr(sources).encode()).hexdigest()[:32]


def labels_path(key: str) -> Path:
    return cache_folder() / f"prepared-v{FORMAT_VERSION}" / f"{key}.json"


def save_labels(key: str, labels: Labels, frames: int, agent: str) -> None:
    side = _user_side(labels.floor, labels.speech[USER], frames)
    rows = np.stack([getattr(side, field.name) for field in fields(side)])
    _save_array(labels_path(key).with_suffix(".npy"), rows)
    agent_s = sum(end - start for start, end in join(labels.speech[AGENT], 0))
    facts = {
        "frames": frames,
        "agent": agent,
        "agent_s": agent_s,
        "answered": len(labels.floor.answered),
    }
    with atomic(labels_path(key)) as partial:
        partial.write_text(
            json.dumps({"facts": facts, "labels": astuple(labels)}), encoding="utf-8"
        )


def flags(spans: list[Span], frames: int) -> Flags:
    """A frame counts once a quarter of it lies in a span."""
    flagged = np.zeros(frames, bool)
    for start, end in spans:
        flagged[int(start / TICK_S + 0.25) : int(end / TICK_S + 0.75)] = True
    return flagged


def _save_array(path: Path, array: NDArray[np.generic]) -> None:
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
    )
