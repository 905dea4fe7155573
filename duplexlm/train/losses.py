"""What the model is trained to predict. Each loss is a mean over the batches of all processes."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from sentencepiece import SentencePieceProcessor
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from duplexlm.model.drafts import CONTROL_MOVES, Move, draft_inputs, draft_tokens
from duplexlm.model.endings import EndingReader
from duplexlm.model.lm import NOTHING, DuplexLM, Inputs, SideHeads
from duplexlm.model.monologue import EPAD, PAD
from duplexlm.train.dataset import Batch, Texts, features_of
from duplexlm.train.exchanges import Exchange
from duplexlm.train.team import mean_of_all

WEIGHTS = {
    "action": 1.0,
    "activity": 1.0,
    "patient": 1.0,
    "delegate": 0.05,
    "text": 0.01,
    "audio": 0.1,
    "draft": 0.2,
    "draft_delegate": 0.2,
    "ending": 0.2,
    "monologue": 1.0,
    "codes": 1.0,
}
_PADDING_WEIGHT, _SEMANTIC_WEIGHT = 0.5, 100  # moshi-finetune's


def _mean(losses: Tensor, weights: Tensor) -> Tensor:
    return (losses * weights).sum() / mean_of_all(weights.sum().float()).clamp(min=1e-3)


def _choice_loss(
    logits: Tensor, targets: Tensor, weights: Tensor | float = 1.0, smoothing: float = 0
) -> Tensor:
    flat = logits.flatten(0, -2).float(), targets.flatten()
    losses = F.cross_entropy(
        *flat, ignore_index=NOTHING, reduction="none", label_smoothing=smoothing
    )
    return _mean(losses.view_as(targets), weights * (targets != NOTHING))


def _yes_no_loss(logits: Tensor, targets: Tensor) -> Tensor:
    losses = F.binary_cross_entropy_with_logits(logits.float(), targets, reduction="none")
    return _mean(losses, torch.ones_like(losses))


def conversation_losses(lm: DuplexLM, batch: Batch) -> dict[str, Tensor]:
    inputs, device, config = batch.inputs.to(lm.device), lm.device, lm.config
    outputs, losses = lm(inputs), {}
    if lm.deciding_heads:
        action, activity = batch.action.to(device), batch.activity.to(device)
        known, arrivals = ~activity.isnan(), inputs.words_at != NOTHING
        surprise = -(action * outputs.action.float().log_softmax(-1)).sum(-1)
        losses["action"] = _mean(surprise, action.sum(-1))
        losses["activity"] = _yes_no_loss(outputs.activity[known], activity[known])
        losses["delegate"] = _yes_no_loss(outputs.delegate[arrivals], batch.delegate.to(device))
    if lm.patient:  # It reads the hidden state, and leaves that to the other heads to shape.
        should = batch.if_patient.to(device)
        logits = lm.patient(outputs.hidden.detach()[~should.isnan()])[:, 0]
        losses["patient"] = _yes_no_loss(logits, should[~should.isnan()])
    if config.is_moshi:  # It learns to speak from real conversations only.
        return losses
    agent = batch.agent.to(device)
    streams = F.pad(agent, (0, config.codebooks), value=NOTHING)
    upcoming = lm.delayed(streams)[:, 1:, : agent.shape[-1]]
    spoken = (inputs.tokens[:, :-1, 0] != NOTHING) & (upcoming[..., 0] != NOTHING)
    if inputs.last_action is not None and not config.depth:
        spoken &= inputs.last_action[:, 1:] != 0  # Silence is all padding, with nothing to learn.
    hidden, upcoming = outputs.hidden[:, :-1][spoken], upcoming[spoken]
    losses["text"] = _choice_loss(lm.text_linear(hidden), upcoming[:, 0])
    if config.depth:
        codes = upcoming[:, 1:].masked_fill(upcoming[:, 1:] == config.card, NOTHING)
        losses["audio"] = _choice_loss(lm.depth_logits(hidden, upcoming), codes)
    return losses


def speech_losses(lm: DuplexLM, tokens: Tensor, teaches_voice: Tensor) -> dict[str, Tensor]:
    """Moshi's own. The acoustic codebooks carry the voice, so they count only if it is taught."""
    books = lm.config.codebooks
    tokens = torch.cat([lm.initial_tokens(len(tokens))[:, :1], tokens.to(lm.device)], dim=1)
    hidden = lm(Inputs(tokens=tokens[:, :-1])).hidden.flatten(0, 1)
    upcoming = lm.delayed(tokens)[:, 1:, : 1 + books].flatten(0, 1)
    text, codes = upcoming[:, 0], upcoming[:, 1:]
    weights = (
        teaches_voice.to(hidden).repeat_interleave(tokens.shape[1] - 1)[:, None].repeat(1, books)
    )
    weights[:, 0] = _SEMANTIC_WEIGHT
    is_padding = (text == PAD) | (text == EPAD)
    logits = lm.depth_logits(hidden, upcoming)
    return {
        "monologue": _choice_loss(
            lm.text_linear(hidden), text, 1 - is_padding * (1 - _PADDING_WEIGHT)
        ),
        "codes": _choice_loss(
            logits, codes.masked_fill(codes == lm.config.card, NOTHING), weights.float()
        ),
    }


def ending_loss(reader: EndingReader, texts: Texts, rows: NDArray) -> Tensor:
    features, labels = (
        torch.from_numpy(x[rows]).to(reader.table.device)
        for x in (texts.endings, texts.ending_labels)
    )
    return _choice_loss(reader.logits(features), labels, smoothing=0.03)


def exchange_losses(
    lm: DuplexLM, exchanges: Sequence[Exchange], whole: int, tokenizer: SentencePieceProcessor
) -> dict[str, Tensor]:
    """The first step of a draft holds the choice, so only the first `whole` are run further."""
    delegate = torch.tensor([e.delegate for e in exchanges])
    if lm.side:
        return _side_losses(lm.side, exchanges, delegate.to(lm.device))
    phrases = [torch.tensor(draft_tokens(tokenizer, e.agent)) for e in exchanges]
    text = pad_sequence(phrases, batch_first=True, padding_value=NOTHING)
    status, words = torch.tensor([e.status for e in exchanges]), features_of(exchanges)
    # A draft is read only when DELEGATE does not fire.
    targets = text[:, 1:].masked_fill(delegate[:, None], NOTHING).to(lm.device)
    first = lm(draft_inputs(lm, text[:, :1], status, words))
    further = lm(draft_inputs(lm, text[:whole, :-1], status[:whole], words[:whole]))
    return {
        "draft": _choice_loss(lm.text_linear(first.hidden), targets[:, :1])
        + _choice_loss(lm.text_linear(further.hidden), targets[:whole]),
        "draft_delegate": _yes_no_loss(first.delegate[:, 0], delegate.to(lm.device).float()),
    }


def _side_losses(
    heads: SideHeads, exchanges: Sequence[Exchange], delegate: Tensor
) -> dict[str, Tensor]:
    chosen = [Move(e.agent) if e.agent in (*CONTROL_MOVES, "") else Move.REPLY for e in exchanges]
    moves = torch.tensor(list(map(list(Move).index, chosen)), device=delegate.device)
    words = heads.words(features_of(exchanges).to(delegate.device))
    return {
        "draft": _choice_loss(heads.move(words), moves.masked_fill(delegate, NOTHING)),
        "draft_delegate": _yes_no_loss(heads.delegate(words)[:, 0], delegate.float()),
    }
