"""Turn encoded recordings and text exchanges into batches."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from rich.progress import track
from sentencepiece import SentencePieceProcessor
from torch import Tensor

from duplexlm._clock import TICK_S
from duplexlm._errors import DuplexError
from duplexlm.model.endings import ENDING_FEATURES, Ending, ending_features
from duplexlm.model.lm import ACTIVITY_RANGES, NOTHING, Action, Inputs
from duplexlm.model.monologue import lay_out
from duplexlm.model.words import pad_features
from duplexlm.train.activity import Span, active_spans, join
from duplexlm.train.corpus import AGENT, USER, Floor, find_floor, read_stereo, read_words
from duplexlm.train.exchanges import Exchange
from duplexlm.train.prepare import Encoder
from duplexlm.train.rehearsal import rehearse
from duplexlm.train.settings import Settings
from duplexlm.train.stretching import Flags, Frames, UserSide, replay

_MASK_SHARE = 0.3  # of windows; decisions must survive a change of voice or wording
_WORDS_SHARE = 0.05  # of speaking ticks
_LEAD = 60  # frames


@dataclass(frozen=True)
class Recording:
    codes: Tensor
    latents: Tensor
    user: UserSide


@dataclass(frozen=True)
class Batch:
    inputs: Inputs
    agent: Tensor  # [B, T, 1 + K]: its text and codes, unmasked
    action: Tensor  # [B, T, actions]: probabilities
    activity: Tensor  # [B, T, 2 x ranges]
    delegate: Tensor  # [N], for each row of inputs.words


class Dataset:
    """The user's side is used as recorded. The agent's is a bank that rehearsals draw from."""

    def __init__(
        self,
        paths: list[Path],
        exchanges: list[Exchange],
        tokenizer: SentencePieceProcessor,
        encoder: Encoder,
        settings: Settings,
    ) -> None:
        self._settings = settings
        self.exchanges = [exchange for exchange in exchanges if exchange.ending is None]
        rows = [ending_features(e.user) for e in exchanges if e.ending is not None]
        self.endings = np.array(rows, np.int64).reshape(-1, ENDING_FEATURES)
        self.ending_labels = np.array([e.ending for e in exchanges if e.ending is not None])
        self._endings_by_label = {kind: self.endings[self.ending_labels == kind] for kind in Ending}
        self.recordings: list[Recording] = []
        speech, silence = [], []
        for index, path in enumerate(track(paths, "Encoding", transient=True)):
            words = read_words(path)
            agent_speech = [(w.start, w.end) for w in words if w.speaker == AGENT]
            user_speech = [(w.start, w.end) for w in words if w.speaker == USER]
            if agent_speech and not user_speech:  # moshi-finetune transcribes the agent alone
                user_speech = active_spans(read_stereo(path)[1])
            floor, encoded = find_floor(agent_speech, user_speech), encoder.user(path)
            frames = len(encoded["codes"])
            self.recordings.append(
                Recording(**encoded, user=_user_side(floor, user_speech, frames))
            )
            if index < (settings.agent_recordings or len(paths)):
                text = lay_out(
                    [(w.text, w.start) for w in words if w.speaker == AGENT], frames, tokenizer
                )
                stream = np.column_stack([text, encoder.agent(path)["codes"]])
                speech.append(stream[_flags(floor.agent_turns, frames)])
                silence.append(stream[~_flags(agent_speech, frames)])
        self._speech, self._silence = np.concatenate(speech), np.concatenate(silence)
        if not len(self._speech) or not len(self._silence):
            raise DuplexError(
                f"{paths[0].parent}: the agent never speaks, or never stops. "
                f"Mark its words, and only those, as {AGENT}."
            )
        lengths = np.array([len(recording.codes) for recording in self.recordings])
        self._shares = lengths / lengths.sum()

    def batch(self, rng: Generator) -> Batch:
        shape = (self._settings.batch, self._settings.window_frames)
        books = self._speech.shape[1] - 1
        tokens = np.full((*shape, 1 + 2 * books), NOTHING)
        latents = torch.zeros(*shape, self.recordings[0].latents.shape[1])
        did, status = np.zeros((2, *shape), np.int64)
        ending = np.zeros((*shape, ENDING_FEATURES), np.int64)
        should = np.zeros((*shape, len(Action)), np.float32)
        activity = np.full((*shape, 2 * len(ACTIVITY_RANGES)), np.nan, np.float32)
        for row, index in enumerate(rng.choice(len(self.recordings), shape[0], p=self._shares)):
            recording = self.recordings[index]
            played = replay(recording.user, _start(recording.user, rng), shape[1], rng)
            rehearsal = rehearse(played, rng)
            at = row, slice(len(rehearsal.did))
            did[at], status[at], should[at] = rehearsal.did, rehearsal.status, rehearsal.should
            ending[at] = self._endings(played.ending, rehearsal.did, rng)
            heard_codes = recording.codes[played.frames]
            tokens[at] = np.column_stack([self._agent(rehearsal.did, rng), heard_codes])
            latents[at] = recording.latents[played.frames]
            activity[at] = np.hstack([_ahead(played.user.sounding), _ahead(played.user.in_turn)])

        agent = torch.tensor(tokens[..., : 1 + books])
        tokens[rng.random(shape[0]) < _MASK_SHARE, :, 0] = NOTHING
        tokens[rng.random(shape[0]) < _MASK_SHARE, :, 1 : 1 + books] = NOTHING
        # Words come from the text exchanges, so DELEGATE cannot learn which voices ask questions.
        arrivals = (did == Action.SPEAK) & (rng.random(shape) < _WORDS_SHARE * bool(self.exchanges))
        heard = self.sample_exchanges(int(arrivals.sum()), rng)
        words_at = np.full(shape, NOTHING)
        words_at[arrivals] = np.arange(len(heard))
        inputs = Inputs(
            tokens=torch.from_numpy(tokens),
            user_latent=latents,
            last_action=torch.from_numpy(did),
            status=torch.from_numpy(status),
            words=features_of(heard),
            words_at=torch.from_numpy(words_at),
            ending=torch.from_numpy(ending),
        )
        delegate = torch.tensor([float(exchange.delegate) for exchange in heard])
        return Batch(inputs, agent, torch.from_numpy(should), torch.from_numpy(activity), delegate)

    def sample_exchanges(self, count: int, rng: Generator) -> list[Exchange]:
        return [self.exchanges[rng.integers(len(self.exchanges))] for _ in range(count)]

    def _endings(self, kinds: Frames, did: Frames, rng: Generator) -> NDArray[np.int64]:
        """One text for each silence, shown until the agent takes the floor."""
        features = np.zeros((len(kinds), ENDING_FEATURES), np.int64)
        edges = np.flatnonzero(np.diff(kinds != NOTHING, prepend=False, append=False))
        for start, end in edges.reshape(-1, 2):
            if len(texts := self._endings_by_label[kinds[start]]):
                listening = np.logical_and.accumulate(did[start:end] != Action.SPEAK)
                features[start:end][listening] = texts[rng.integers(len(texts))]
        return features

    def _agent(self, did: NDArray[np.int64], rng: Generator) -> NDArray[np.int64]:
        """Recorded speech where the agent sounds, and recorded silence elsewhere."""
        sounding = did != Action.SILENCE
        for start in rng.integers(len(did), size=3):  # It holds the floor while it waits, too.
            sounding[start : start + rng.integers(25)] = False
        stream = np.empty((len(did), self._speech.shape[1]), np.int64)
        for bank, where in ((self._speech, sounding), (self._silence, ~sounding)):
            stream[where] = bank[(rng.integers(len(bank)) + np.arange(where.sum())) % len(bank)]
        return stream


def features_of(exchanges: list[Exchange]) -> Tensor:
    return pad_features([exchange.features for exchange in exchanges])


def _start(user: UserSide, rng: Generator) -> int:
    """Anywhere, but before a turn rather than a little way into it."""
    # Overshooting shows openings, which every conversation has, often enough.
    start = max(0, int(rng.integers(-_LEAD, max(1, len(user.in_turn) - _LEAD))))
    earlier = np.flatnonzero(~(user.in_turn | user.sounding)[max(0, start - 2 * _LEAD) : start + 1])
    return max(0, start - 2 * _LEAD) + int(earlier[-1] if len(earlier) else 0)


def _flags(spans: list[Span], frames: int) -> Flags:
    """A frame counts once a quarter of it lies in a span."""
    flags = np.zeros(frames, bool)
    for start, end in spans:
        flags[int(start / TICK_S + 0.25) : int(end / TICK_S + 0.75)] = True
    return flags


def _user_side(floor: Floor, speech: list[Span], frames: int) -> UserSide:
    last_reply = max((start for start, _ in floor.agent_turns), default=-1)
    unanswered = [(end, frames * TICK_S) for start, end in floor.user_turns if start > last_reply]
    due = [(max(0, start - TICK_S / 2), start + TICK_S) for start, _ in floor.agent_backchannels]
    return UserSide(
        sounding=_flags(join(speech, 0.15), frames),
        in_turn=_flags(floor.user_turns, frames),
        acknowledging=_flags(floor.user_backchannels, frames),
        unanswered=_flags(unanswered, frames),
        backchannel_due=_flags(due, frames),
    )


def _ahead(flags: Flags) -> NDArray[np.float32]:
    """The share of each range that is flagged; NaN past the end."""
    reach = ACTIVITY_RANGES[-1][1]
    totals = np.concatenate([[0], flags.cumsum(), np.full(reach, np.nan)])
    now = np.arange(len(flags))
    return np.stack([(totals[now + b] - totals[now + a]) / (b - a) for a, b in ACTIVITY_RANGES], 1)
