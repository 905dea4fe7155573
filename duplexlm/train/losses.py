"""What the model is trained to predict."""

import torch
import torch.nn.functional as F
from numpy.random import Generator
from sentencepiece import SentencePieceProcessor
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from duplexlm.model.drafts import draft_inputs, draft_tokens
from duplexlm.model.endings import EndingReader
from duplexlm.model.lm import NOTHING, DuplexLM
from duplexlm.train.dataset import Batch, Dataset, features_of
from duplexlm.train.exchanges import Exchange

WEIGHTS = {
    "action": 1.0,
    "activity": 1.0,
    "delegate": 0.05,
    "text": 0.01,
    "audio": 0.1,
    "draft": 0.2,
    "draft_delegate": 0.2,
    "ending": 0.2,
}
_WHOLE_DRAFTS = 32
_ENDINGS_PER_STEP = 256


def _choice_loss(logits: Tensor, targets: Tensor) -> Tensor:
    total = F.cross_entropy(
        logits.flatten(0, -2), targets.flatten(), ignore_index=NOTHING, reduction="sum"
    )
    return total / (targets != NOTHING).sum().clamp(min=1)


def _yes_no_loss(logits: Tensor, targets: Tensor) -> Tensor:
    total = F.binary_cross_entropy_with_logits(logits, targets, reduction="sum")
    return total / max(1, targets.numel())


def conversation_losses(lm: DuplexLM, batch: Batch) -> dict[str, Tensor]:
    inputs, device, config = batch.inputs.to(lm.device), lm.device, lm.config
    outputs = lm(inputs)
    agent = batch.agent.to(device)
    streams = F.pad(agent, (0, config.codebooks), value=NOTHING)
    upcoming = lm.delayed(streams)[:, 1:, : agent.shape[-1]]
    spoken = (inputs.tokens[:, :-1, 0] != NOTHING) & (upcoming[..., 0] != NOTHING)
    if inputs.last_action is not None and not config.depth:
        spoken &= inputs.last_action[:, 1:] != 0  # Silence is all padding, with nothing to learn.
    hidden, upcoming = outputs.hidden[:, :-1][spoken], upcoming[spoken]
    losses = {"text": _choice_loss(lm.text_linear(hidden), upcoming[:, 0])}
    if config.depth:
        codes = upcoming[:, 1:].masked_fill(upcoming[:, 1:] == config.card, NOTHING)
        losses["audio"] = _choice_loss(lm.depth_logits(hidden, upcoming), codes)
    if lm.heads:
        activity = batch.activity.to(device)
        known = ~activity.isnan()
        arrivals = inputs.words_at != NOTHING
        action = batch.action.to(device)
        losses["action"] = -(action * outputs.action.log_softmax(-1)).sum() / action.sum().clamp(1)
        losses["activity"] = _yes_no_loss(outputs.activity[known], activity[known])
        losses["delegate"] = _yes_no_loss(outputs.delegate[arrivals], batch.delegate.to(device))
    return losses


def ending_loss(reader: EndingReader, data: Dataset, rng: Generator) -> Tensor:
    rows, device = rng.integers(len(data.endings), size=_ENDINGS_PER_STEP), reader.table.device
    logits = reader.logits(torch.from_numpy(data.endings[rows]).to(device))
    labels = torch.from_numpy(data.ending_labels[rows]).to(device)
    return F.cross_entropy(logits, labels, label_smoothing=0.03)


def exchange_losses(
    lm: DuplexLM, exchanges: list[Exchange], tokenizer: SentencePieceProcessor
) -> dict[str, Tensor]:
    """The first step of a draft holds the choice, so most exchanges are run for that step only."""
    phrases = [torch.tensor(draft_tokens(tokenizer, e.agent)) for e in exchanges]
    text = pad_sequence(phrases, batch_first=True, padding_value=NOTHING)
    status, words = torch.tensor([e.status for e in exchanges]), features_of(exchanges)
    delegate = torch.tensor([e.delegate for e in exchanges])
    # A draft is read only when DELEGATE does not fire.
    targets = text[:, 1:].masked_fill(delegate[:, None], NOTHING).to(lm.device)
    lengths = (targets != NOTHING).sum(dim=1).cpu()
    few = (lengths <= 2).int().argsort(stable=True)[:_WHOLE_DRAFTS]
    first = lm(draft_inputs(lm, text[:, :1], status, words))
    whole = lm(draft_inputs(lm, text[few, :-1], status[few], words[few]))
    return {
        "draft": _choice_loss(lm.text_linear(first.hidden), targets[:, :1])
        + _choice_loss(lm.text_linear(whole.hidden), targets[few]),
        "draft_delegate": _yes_no_loss(first.delegate[:, 0], delegate.to(lm.device).float()),
    }
