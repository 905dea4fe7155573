"""The inner monologue: words laid out on frames, and phrases that the model words itself."""

import torch
from sentencepiece import SentencePieceProcessor
from torch import Tensor

from duplexlm._clock import TICK_S
from duplexlm.model.lm import NOTHING, Action, DuplexLM, Inputs, State, Status

EPAD, BOS, EOS, PAD = range(4)  # Moshi's ids; EPAD comes just before a word.
_LONGEST_DRAFT = 24
_LEAST_RELATIVE_PROBABILITY = 0.2


def frame_of(seconds: float) -> int:
    return int(seconds / TICK_S + 1e-6)


def lay_out(
    words: list[tuple[str, float]], frames: int, tokenizer: SentencePieceProcessor
) -> list[int]:
    """One token a frame from each word's start. A long word pushes the next one back."""
    tokens: list[int] = []
    for word, start in words:
        if (gap := frame_of(start) - len(tokens)) > 0:
            tokens += [PAD] * (gap - 1) + [EPAD]
        tokens += tokenizer.encode(word)
    return (tokens + [PAD] * frames)[:frames]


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


def _next_token_logits(
    lm: DuplexLM, token: int, kind: Status, features: list[int], state: State | None = None
) -> Tensor:
    inputs = draft_inputs(
        lm, torch.tensor([[token]]), torch.tensor([kind]), torch.tensor([features])
    )
    return lm.text_linear(lm(inputs, state).hidden)[0, 0].float().cpu()


@torch.inference_mode()
def has_a_reply(lm: DuplexLM, features: list[int]) -> bool:
    """Whether the model has a phrase of its own for these words, rather than letting them pass."""
    return bool(_next_token_logits(lm, BOS, Status.DRAFT_REPLY, features).softmax(-1)[EOS] < 0.5)


@torch.inference_mode()
def draft(lm: DuplexLM, kind: Status, features: list[int], seed: int) -> list[int]:
    """Word a phrase ahead of time, since a synthesiser needs it whole."""
    state, tokens, generator = lm.new_state(1), [BOS], torch.Generator().manual_seed(seed)
    while len(tokens) <= _LONGEST_DRAFT:
        logits = _next_token_logits(lm, tokens[-1], kind, features, state)
        if len(tokens) == 1:
            logits[: PAD + 1] = -torch.inf
        probabilities = logits.softmax(-1)
        probabilities[probabilities < _LEAST_RELATIVE_PROBABILITY * probabilities.max()] = 0
        token = int(torch.multinomial(probabilities, 1, generator=generator))
        if token <= PAD:
            break
        tokens.append(token)
    return tokens[1:]
