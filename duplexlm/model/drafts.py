"""What the model says and does of its own accord, read from its monologue run ahead."""

import gzip
import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from sentencepiece import SentencePieceProcessor
from torch import Tensor, nn

from duplexlm.codec.vectors import no_code_vectors
from duplexlm.model.checkpoint import load_checkpoint
from duplexlm.model.features import WordFeatures
from duplexlm.model.listener import Listener
from duplexlm.model.lm import DuplexLM, Inputs, Outputs, State
from duplexlm.model.monologue import BOS, EOS, EPAD, PAD
from duplexlm.model.moves import CONTROL_MOVES, SPEED_MOVES, Move
from duplexlm.model.source import EXCHANGES
from duplexlm.model.streams import NOTHING, Action, Status
from duplexlm.model.words import Words, pad_features

_LONGEST_DRAFT, _TRIES = 24, 6
_LEAST_RELATIVE_PROBABILITY = 0.2


def _move_tokens(tokenizer: SentencePieceProcessor) -> dict[Move, int]:
    tokens = {move: tokenizer.piece_to_id(move.value) for move in CONTROL_MOVES}
    return {Move.PASS: EOS} | {m: t for m, t in tokens.items() if tokenizer.is_control(t)}


def can_draft(tokenizer: SentencePieceProcessor, phrase: str) -> bool:
    return phrase not in SPEED_MOVES or phrase in _move_tokens(tokenizer)


def draft_tokens(tokenizer: SentencePieceProcessor, phrase: str) -> list[int]:
    body = [tokenizer.piece_to_id(phrase)] if phrase in CONTROL_MOVES else tokenizer.encode(phrase)
    return [BOS, *body, EOS]


def draft_inputs(lm: DuplexLM, text: Tensor, status: Tensor, words: Words) -> Inputs:
    """A draft is the monologue `text` [B, T] with no audio and no padding."""
    tokens = text.new_full((*text.shape, len(lm.config.delays)), NOTHING)
    tokens[..., 0] = text
    return Inputs(
        tokens=tokens,
        last_action=torch.full_like(text, Action.SPEAK),
        status=status[:, None].expand_as(text),
        words=words[0],
        meanings=words[1],
        words_at=torch.arange(len(text))[:, None].expand_as(text),
    ).to(lm.device)


def _step(
    lm: DuplexLM, token: int, kind: Status, words: Words, state: State | None = None
) -> Outputs:
    return lm(draft_inputs(lm, torch.tensor([[token]]), torch.tensor([kind]), words), state)


def _text_logits(lm: DuplexLM, outputs: Outputs) -> Tensor:
    return lm.text_linear(outputs.hidden)[0, 0].float().cpu()


def addressee_logits(lm: DuplexLM, meanings: Tensor) -> Tensor:
    """Sentences' [N, width] -> [N, situations]. Hashes would only let it learn them by heart."""
    text, hashes = torch.full((len(meanings), 1), BOS), torch.zeros(len(meanings), 1).long()
    status = torch.full((len(meanings),), Status.DRAFT_REPLY)
    return lm(draft_inputs(lm, text, status, (hashes, meanings))).addressed[:, 0]


class WordsReader(nn.Module):
    """A turn's features -> its words' vector, the chance of DELEGATE, and a score for each `Move`.

    The move is a draft's first token.
    """

    def __init__(self, lm: DuplexLM, tokenizer: SentencePieceProcessor) -> None:
        super().__init__()
        self.lm = lm
        # Every token that is not another move begins a reply.
        move_of = torch.zeros(lm.config.text_card, dtype=torch.long)
        for move, token in _move_tokens(tokenizer).items():
            move_of[token] = list(Move).index(move)
        self._moves = F.one_hot(move_of, len(Move)).float()

    def forward(
        self, features: Tensor, meaning: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        lm = self.lm
        if lm.side:
            vector = lm.side.words(features)
            return vector, lm.side.delegate(vector).sigmoid(), lm.side.move(vector)
        outputs = _step(lm, BOS, Status.DRAFT_REPLY, (features, meaning))
        assert lm.heads and outputs.delegate is not None
        moves = _text_logits(lm, outputs).softmax(-1) @ self._moves
        return lm.heads.words(features, meaning), outputs.delegate.sigmoid(), moves


def listener_of(lm: DuplexLM, tokenizer: SentencePieceProcessor) -> Listener:
    reader = WordsReader(lm, tokenizer)

    @torch.inference_mode()
    def read(*inputs: NDArray) -> list[NDArray]:
        return [y.float().cpu().numpy() for y in reader(*map(torch.from_numpy, inputs))]

    return Listener(lm.config, tokenizer, read)


@torch.inference_mode()
def draft(
    lm: DuplexLM, tokenizer: SentencePieceProcessor, kind: Status, features: WordFeatures, seed: int
) -> str:
    """Word a phrase ahead of time, since a synthesiser needs it whole."""
    state, tokens, generator = lm.new_state(1), [BOS], torch.Generator().manual_seed(seed)
    while len(tokens) <= _LONGEST_DRAFT:
        logits = _text_logits(lm, _step(lm, tokens[-1], kind, pad_features([features]), state))
        if len(tokens) == 1:
            logits[[EPAD, BOS, PAD, *_move_tokens(tokenizer).values()]] = -torch.inf
        probabilities = logits.softmax(-1)
        probabilities[probabilities < _LEAST_RELATIVE_PROBABILITY * probabilities.max()] = 0
        token = int(torch.multinomial(probabilities, 1, generator=generator))
        if token <= PAD:
            break
        tokens.append(token)
    return str(tokenizer.decode(tokens[1:]))


class PhraseWriter:
    """Drafts again if a phrase was said lately, or is none that the model was taught."""

    def __init__(self, folder: Path) -> None:
        self._checkpoint, self._taught = load_checkpoint(folder, no_code_vectors), set[str]()
        with suppress(OSError, EOFError, ValueError, AttributeError):  # The file is optional.
            lines = gzip.decompress((folder / EXCHANGES).read_bytes()).splitlines()
            self._taught = {json.loads(line).get("agent") for line in lines if b'"agent"' in line}

    def write(self, kind: Status, features: WordFeatures, seed: int, lately: Sequence[str]) -> str:
        """Replies may come from a corpus, whose words a checkpoint does not list."""
        if kind != Status.DRAFT_REPLY and not self._checkpoint.lm.config.unified:
            features = WordFeatures(features.hashes)  # It never had a meaning with a lead-in.
        is_checked, whole = self._taught and kind != Status.DRAFT_REPLY, ""
        for attempt in range(seed, seed + _TRIES):
            text = draft(self._checkpoint.lm, self._checkpoint.tokenizer, kind, features, attempt)
            if not is_checked or text in self._taught:
                if text not in lately:
                    return text
                whole = text
        return whole or text
