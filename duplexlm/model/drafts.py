"""What the model says and does of its own accord, read from its monologue run ahead."""

from enum import StrEnum
from typing import Literal

import torch
from sentencepiece import SentencePieceProcessor
from torch import Tensor

from duplexlm.model.lm import NOTHING, Action, DuplexLM, Inputs, Outputs, State, Status
from duplexlm.model.monologue import BOS, EOS, EPAD, PAD
from duplexlm.model.words import hashed, word_features

_LONGEST_DRAFT = 24
_LEAST_RELATIVE_PROBABILITY = 0.2

# Phrases that suit any words of the user's, and so can be made beforehand.
StockKind = Literal["opener", "backchannel", "lead-in", "filler"]


class Move(StrEnum):
    """The values in angle brackets are control tokens of the monologue."""

    REPLY = "reply"  # with a phrase of its own
    PASS = ""  # Go on with the reply that it had.
    REPEAT = "<repeat>"
    RESUME = "<resume>"
    STOP = "<stop>"
    SLOWER = "<slower>"
    FASTER = "<faster>"
    USUAL_SPEED = "<usual-speed>"


FLOOR_MOVES = (Move.REPEAT, Move.RESUME, Move.STOP)
SPEED_MOVES = (Move.SLOWER, Move.FASTER, Move.USUAL_SPEED)  # Only a model taught them has these.
CONTROL_MOVES = FLOOR_MOVES + SPEED_MOVES
OVERLAP_MOVES = (Move.STOP, *SPEED_MOVES)  # They count even if the agent talked through them.


def _move_tokens(tokenizer: SentencePieceProcessor) -> dict[Move, int]:
    tokens = {move: tokenizer.piece_to_id(move.value) for move in CONTROL_MOVES}
    return {Move.PASS: EOS} | {m: t for m, t in tokens.items() if tokenizer.is_control(t)}


def can_draft(tokenizer: SentencePieceProcessor, phrase: str) -> bool:
    return phrase not in SPEED_MOVES or phrase in _move_tokens(tokenizer)


def draft_tokens(tokenizer: SentencePieceProcessor, phrase: str) -> list[int]:
    body = [tokenizer.piece_to_id(phrase)] if phrase in CONTROL_MOVES else tokenizer.encode(phrase)
    return [BOS, *body, EOS]


def stock_prompt(kind: StockKind) -> tuple[Status, list[int]]:
    if kind == "backchannel":
        return Status.DRAFT_BACKCHANNEL, word_features("")
    return Status.DRAFT_OPENER, word_features("") if kind == "opener" else hashed([f"<{kind}>"])


def draft_inputs(lm: DuplexLM, text: Tensor, status: Tensor, words: Tensor) -> Inputs:
    """A draft is the monologue `text` [B, T] with no audio and no padding."""
    tokens = text.new_full((*text.shape, len(lm.config.delays)), NOTHING)
    tokens[..., 0] = text
    return Inputs(
        tokens=tokens,
        last_action=torch.full_like(text, Action.SPEAK),
        status=status[:, None].expand_as(text),
        words=words,
        words_at=torch.arange(len(text))[:, None].expand_as(text),
    ).to(lm.device)


def _step(
    lm: DuplexLM, token: int, kind: Status, features: list[int], state: State | None = None
) -> Outputs:
    text, status, words = torch.tensor([[token]]), torch.tensor([kind]), torch.tensor([features])
    return lm(draft_inputs(lm, text, status, words), state)


def _text_logits(lm: DuplexLM, outputs: Outputs) -> Tensor:
    return lm.text_linear(outputs.hidden)[0, 0].float().cpu()


@torch.inference_mode()
def would_delegate(lm: DuplexLM, features: list[int]) -> bool:
    """DELEGATE on the words alone, which leaves a conversation's state as it is."""
    if lm.side:
        logit = lm.side.delegate(lm.side.words(torch.tensor([features])))
    else:
        logit = _step(lm, BOS, Status.DRAFT_REPLY, features).delegate
    assert logit is not None
    return logit.sigmoid().item() > lm.config.thresholds.delegate


@torch.inference_mode()
def choose_move(lm: DuplexLM, tokenizer: SentencePieceProcessor, features: list[int]) -> Move:
    """What the model does about words that it does not delegate: a draft's first token."""
    if lm.side:
        return list(Move)[lm.side.move(lm.side.words(torch.tensor([features]))).argmax()]
    probabilities = _text_logits(lm, _step(lm, BOS, Status.DRAFT_REPLY, features)).softmax(-1)
    moves = {move: probabilities[token].item() for move, token in _move_tokens(tokenizer).items()}
    moves[Move.REPLY] = 1 - sum(moves.values())
    return max(moves, key=moves.__getitem__)


@torch.inference_mode()
def draft(
    lm: DuplexLM, tokenizer: SentencePieceProcessor, kind: Status, features: list[int], seed: int
) -> str:
    """Word a phrase ahead of time, since a synthesiser needs it whole."""
    state, tokens, generator = lm.new_state(1), [BOS], torch.Generator().manual_seed(seed)
    while len(tokens) <= _LONGEST_DRAFT:
        logits = _text_logits(lm, _step(lm, tokens[-1], kind, features, state))
        if len(tokens) == 1:
            logits[[EPAD, BOS, PAD, *_move_tokens(tokenizer).values()]] = -torch.inf
        probabilities = logits.softmax(-1)
        probabilities[probabilities < _LEAST_RELATIVE_PROBABILITY * probabilities.max()] = 0
        token = int(torch.multinomial(probabilities, 1, generator=generator))
        if token <= PAD:
            break
        tokens.append(token)
    return str(tokenizer.decode(tokens[1:]))
