"""Turn encoded recordings into batches, reading only the windows that each one needs."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from safetensors import safe_open
from sentencepiece import SentencePieceProcessor
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from duplexlm._errors import DuplexError
from duplexlm.model.config import ModelConfig
from duplexlm.model.features import BUCKETS, ENDING_FEATURES, Ending, ending_features
from duplexlm.model.lm import ACTIVITY_RANGES, LATENT_WIDTH, Inputs
from duplexlm.model.streams import NOTHING, Action
from duplexlm.model.words import Words, pad_features
from duplexlm.train.exchanges import FITTED, Exchange
from duplexlm.train.prepared import Prepared, flags
from duplexlm.train.rollout import Flags, Frames, UserSide, replay, roll_out, silences_of
from duplexlm.train.transcripts import AGENT

_MASK_SHARE = 0.3  # of windows; decisions must survive a change of voice or wording
_PROSODY_SHARE = 0.15  # of windows lack the latent, by which it could learn the corpus by heart
_WORDS_SHARE = 0.05  # of speaking ticks
_HASHED_SHARE = 0.1  # of windows, for callers and languages that have no completion head
# Of texts that have a meaning: those that come without it, as typed words do, and those whose
# hashes are random, as those of words never seen are.
_MEANINGLESS_SHARE, _UNSEEN_SHARE = 0.15, 0.4
_LEAD = 60  # frames
_BANK_FRAMES = 50_000
# Frames of speech that show the user's voice: those that are read, and the fewest that will do.
_EARLIER, _LEAST_EARLIER = 36, 12
_LINGERS = 6  # A short "stop" is over before the action head would yield to it.
Drawn = tuple[Exchange, int]  # with a seed for what is hidden of it, the same in any process


@dataclass(frozen=True)
class Encoded:
    prepared: Prepared
    user: Path  # the file of that channel's codes
    agent: Path | None
    teaches_voice: bool = False
    completions: Path | None = None
    prosody: Path | None = None

    def readings(self) -> NDArray[np.float16] | None:
        return np.load(self.completions, mmap_mode="r") if self.completions else None

    def heard(self, frames: Frames) -> tuple[Tensor, Tensor]:
        """The user's codes, and latents with any prosody after them."""
        codes, latents = (_rows(self.user, name, frames) for name in ("codes", "latents"))
        if self.prosody:
            latents = torch.cat([latents, _rows(self.prosody, "prosody", frames)], dim=1)
        return codes.long(), latents.float()


@dataclass(frozen=True)
class Batch:
    inputs: Inputs
    agent: Tensor  # [B, T, 1 + K]: its text and codes, unmasked
    action: Tensor  # [B, T, actions]: probabilities
    activity: Tensor  # [B, T, 2 x ranges]
    aside: Tensor  # [B, T]; NaN where nobody has just spoken
    overdue: Tensor  # [B, T, 2], as in a `Rollout`
    delegate: Tensor  # [N], for each row of inputs.words


class TextDataset:
    def __init__(
        self,
        exchanges: list[Exchange],
        meanings: Mapping[str, Tensor] | None = None,
        sentences: tuple[Tensor, Tensor] | None = None,
    ) -> None:
        """`sentences` are meanings, and in which situations each is for it; NaN if unknown."""
        self._meanings, self.sentences = meanings or {}, sentences
        self.exchanges = [exchange for exchange in exchanges if exchange.ending is None]
        self._heard = [each for each in self.exchanges if each.kind != FITTED]
        rows = [ending_features(e.user) for e in exchanges if e.ending is not None]
        self.endings = np.array(rows, np.int64).reshape(-1, ENDING_FEATURES)
        self.ending_labels = np.array([e.ending for e in exchanges if e.ending is not None])
        self._endings_by_label = {kind: self.endings[self.ending_labels == kind] for kind in Ending}

    def sample(self, count: int, rng: Generator, to_draft: bool = False) -> list[Drawn]:
        pool = self.exchanges if to_draft else self._heard
        seeds = rng.integers(2**32, size=count if pool else 0).tolist()
        return [(pool[rng.integers(len(pool))], seed) for seed in seeds]

    def features(self, exchanges: Sequence[Drawn]) -> Words:
        hashes, _ = pad_features([exchange.features for exchange, _ in exchanges])
        if not self._meanings:
            return hashes, None
        meanings = torch.zeros(len(exchanges), len(next(iter(self._meanings.values()))))
        for n, (each, seed) in enumerate(exchanges):
            draw = (rng := np.random.default_rng(seed)).random()
            if each.user and each.user in self._meanings and draw > _MEANINGLESS_SHARE:
                meanings[n], first = self._meanings[each.user], int(each.kind == FITTED)
                if draw > 1 - _UNSEEN_SHARE:  # The last two tell its length and its context.
                    words = hashes[n, first : len(each.features.hashes) - 2]
                    words[:] = torch.from_numpy(rng.integers(1, BUCKETS, len(words)))
        return hashes, meanings

    def read_as(self, kinds: Frames, did: Frames, rng: Generator) -> NDArray[np.int64]:
        """One text's ending for each silence, shown until the agent takes the floor."""
        features = np.zeros((len(kinds), ENDING_FEATURES), np.int64)
        for start, end in silences_of(kinds == NOTHING):
            if len(texts := self._endings_by_label[kinds[start]]):
                features[start:end] = texts[rng.integers(len(texts))]
        return features * _until_it_speaks(kinds != NOTHING, did)[:, None]


class AgentStreams:
    """The recorded agent's text and codes, and a bank of them that rollouts draw from."""

    def __init__(self, recordings: list[Encoded], tokenizer: SentencePieceProcessor) -> None:
        self._tokenizer = tokenizer
        self._digest = hashlib.sha256(tokenizer.serialized_model_proto()).hexdigest()
        speech, silence = [], []
        for recording in (each for each in recordings if each.agent):
            frames, labels = recording.prepared.frames, recording.prepared.labels()
            stream = self.recorded(recording, np.arange(frames))
            speech.append(stream[flags(labels.floor.agent_turns, frames)])
            silence.append(stream[~flags(labels.speech[AGENT], frames)][: _BANK_FRAMES // 10])
            if sum(map(len, speech)) > _BANK_FRAMES:
                break
        if not sum(map(len, speech)) or not sum(map(len, silence)):
            raise DuplexError(
                f"{recordings[0].prepared.path.parent}: the agent never takes a turn, or never "
                f"stops. Mark its words, and only those, as {AGENT}."
            )
        self.speech, self.silence = np.concatenate(speech), np.concatenate(silence)

    def recorded(self, recording: Encoded, frames: Frames) -> NDArray[np.int64]:
        assert recording.agent
        text = recording.prepared.text(self._tokenizer, self._digest)[frames]
        return np.column_stack([text, _rows(recording.agent, "codes", frames)]).astype(np.int64)

    def simulated(self, did: Frames, rng: Generator) -> NDArray[np.int64]:
        """Recorded speech where the agent sounds, and recorded silence elsewhere."""
        sounding = did != Action.SILENCE
        for start in rng.integers(len(did), size=3):  # It holds the floor while it waits, too.
            sounding[start : start + rng.integers(25)] = False
        stream = np.empty((len(did), self.speech.shape[1]), np.int64)
        for bank, where in ((self.speech, sounding), (self.silence, ~sounding)):
            stream[where] = bank[(rng.integers(len(bank)) + np.arange(where.sum())) % len(bank)]
        return stream


class Dataset:
    """A window depends on its own generator alone, so any process can make any of a batch's."""

    def __init__(self, recordings: list[Encoded], agent: AgentStreams, texts: TextDataset) -> None:
        self.recordings, self.agent, self.texts = recordings, agent, texts
        self._ends = np.cumsum([recording.prepared.frames for recording in recordings])

    def recorded(self, rngs: Sequence[Generator], length: int) -> tuple[Tensor, Tensor]:
        """Conversations as they were, [B, T, 1 + 2K], and whether each teaches its voice."""
        rows, teaches = [], []
        for rng in rngs:
            recording = self._pick(rng)
            total = recording.prepared.frames
            start = int(rng.integers(-length // 4, max(1, total - length // 2)))
            frames = np.arange(total)[max(0, start) :][:length]
            agent = torch.from_numpy(self.agent.recorded(recording, frames))
            rows.append(torch.cat([agent, _rows(recording.user, "codes", frames).long()], dim=1))
            teaches.append(recording.teaches_voice)
        return pad_sequence(rows, batch_first=True, padding_value=NOTHING), torch.tensor(teaches)

    def simulated(
        self, rngs: Sequence[Generator], length: int, noise: Tensor, config: ModelConfig
    ) -> Batch:
        """The user's side as recorded, with `noise` of that size, against an imperfect agent."""
        heard: list[Drawn] = []
        rows = [self._window(rng, length, noise, config, heard) for rng in rngs]
        padding: dict[str, float] = {"tokens": NOTHING, "agent": NOTHING, "words_at": NOTHING}
        padding |= {"activity": torch.nan, "aside": torch.nan}
        columns = {name: [torch.as_tensor(row[name]) for row in rows] for name in rows[0]}
        parts = {k: pad_sequence(column, True, padding.get(k, 0)) for k, column in columns.items()}
        if not parts["reading"].any():  # Only some models can read one.
            del parts["reading"]
        targets = [parts.pop(name) for name in ("agent", "action", "activity", "aside", "overdue")]
        delegate = torch.tensor([float(exchange.delegate) for exchange, _ in heard])
        words, meanings = self.texts.features(heard)
        return Batch(Inputs(**parts, words=words, meanings=meanings), *targets, delegate)  # type: ignore[call-arg]

    def _pick(self, rng: Generator) -> Encoded:
        return self.recordings[np.searchsorted(self._ends, rng.integers(self._ends[-1]), "right")]

    def _window(
        self, rng: Generator, length: int, noise: Tensor, config: ModelConfig, heard: list[Drawn]
    ) -> dict[str, Tensor | NDArray[np.generic]]:
        recording = self._pick(rng)
        side = recording.prepared.user_side()
        readings = recording.readings()
        is_read = readings is not None and rng.random() > _HASHED_SHARE
        played = replay(side, _start(side, rng), length, rng, readings if is_read else None)
        rollout = roll_out(played, rng, counts=config.has_memory or not config.unified)
        before = _earlier(side, played.frames[0] * (config.has_memory and rng.random() < 0.9))
        codes, latents = recording.heard(np.r_[played.frames, before])
        frames = len(played.frames)
        agent = self.agent.simulated(rollout.did, rng)
        tokens = np.column_stack([agent, codes[:frames]])
        for streams in (slice(1), slice(1, agent.shape[1])):
            if not config.side_heads and rng.random() < _MASK_SHARE:
                tokens[:, streams] = NOTHING
        draws = torch.from_numpy(rng.standard_normal(latents.shape, np.float32))
        latents += (draws + draws[:1]) * noise  # The steady part stands for another microphone.
        if config.has_memory and rng.random() < _PROSODY_SHARE:
            latents[:, :LATENT_WIDTH] = 0
        # Words come from the text exchanges, so DELEGATE cannot learn which voices ask questions.
        arrivals = (rollout.did == Action.SPEAK) & (rng.random(len(agent)) < _WORDS_SHARE)
        words_at, arrived = np.full(len(agent), NOTHING), self.texts.sample(arrivals.sum(), rng)
        words_at[np.flatnonzero(arrivals)[: len(arrived)]] = len(heard) + np.arange(len(arrived))
        heard += arrived
        is_shown = _until_it_speaks(played.reading.sum(axis=1) > 0, rollout.did)
        endings = self.texts.read_as(played.ending, rollout.did, rng)
        known, listens = lingering(played.user.sounding, rng), rollout.did[:, None] != Action.SPEAK
        ahead = np.hstack([_ahead(played.user.sounding), _ahead(played.user.in_turn)])
        return {
            "tokens": tokens,
            "user_latent": latents[:frames],
            "earlier": latents[frames:],
            "talked": rollout.talked,
            "last_action": rollout.did,
            "status": rollout.status,
            "words_at": words_at,
            "ending": endings[known] * listens,
            "reading": (played.reading * is_shown[:, None])[known] * listens,
            "agent": agent,
            "action": rollout.should,
            "aside": asides_in(played.user, rollout.did, len(before)),
            "overdue": rollout.overdue,
            "activity": ahead.astype(np.float32),
        }


def _earlier(user: UserSide, frame: int) -> Frames:
    near = np.arange(max(0, frame - 5 * _LEAD), frame)
    return near[user.sounding[near] & user.in_turn[near] & ~user.aside[near]][-_EARLIER:]


def asides_in(user: UserSide, did: Frames, earlier: int) -> NDArray[np.float32]:
    """Speech is only an aside beside that of a user whom it has answered."""
    speech, now = user.sounding & user.in_turn, np.arange(len(did))
    heard = earlier + (speech & ~user.aside & (did != Action.SPEAK)).cumsum()
    answered = np.maximum.accumulate(np.where(did == Action.SPEAK, heard, earlier))
    latest = np.maximum.accumulate(np.where(speech, now, -_LINGERS - 1))
    has_begun = np.r_[False, False, user.in_turn[:-2]][: len(did)]
    is_labelled = (now - latest <= _LINGERS) & has_begun[latest.clip(0)]
    is_aside = user.aside[latest.clip(0)] & (answered >= _LEAST_EARLIER)
    return np.where(is_labelled, is_aside, np.nan).astype(np.float32)


def lingering(sounding: Flags, rng: Generator) -> Frames:
    """The frame whose words each is shown. Those before a silence stay until it hears more speech.

    If they went with the silence, it would take them for proof of one, and be deaf while they last.
    """
    frames = np.arange(len(sounding))
    for start, end in silences_of(~sounding):
        frames[start:end][: rng.integers(1, 6 if rng.random() < 0.8 else 30)] = max(0, start - 1)
    return frames


def _until_it_speaks(known: Flags, did: Frames) -> Flags:
    shown = known.copy()
    for start, end in silences_of(~known):
        shown[start:end] = np.logical_and.accumulate(did[start:end] != Action.SPEAK)
    return shown


def _rows(path: Path, name: str, frames: Frames) -> Tensor:
    first, last = int(frames.min()), int(frames.max())
    with safe_open(path, "pt") as file:
        return file.get_slice(name)[first : last + 1][frames - first]


def _start(user: UserSide, rng: Generator) -> int:
    """Anywhere, but before a turn rather than a little way into it."""
    # Overshooting shows openings, which every conversation has, often enough.
    start = max(0, int(rng.integers(-_LEAD, max(1, len(user.in_turn) - _LEAD))))
    near = slice(max(0, start - 2 * _LEAD), start + 1)
    earlier = np.flatnonzero(~(user.in_turn[near] | user.sounding[near]))
    return near.start + int(earlier[-1] if len(earlier) else 0)


def _ahead(flagged: Flags) -> NDArray[np.float32]:
    """The share of each range that is flagged; NaN past the end."""
    reach = ACTIVITY_RANGES[-1][1]
    totals = np.concatenate([[0], flagged.cumsum(), np.full(reach, np.nan)])
    now = np.arange(len(flagged))
    return np.stack([(totals[now + b] - totals[now + a]) / (b - a) for a, b in ACTIVITY_RANGES], 1)
