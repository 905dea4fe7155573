"""The conversation stage: what the transformer is trained to predict, and on which batches."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from sentencepiece import SentencePieceProcessor
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from duplexlm._clock import TICK_S
from duplexlm.model import prosody
from duplexlm.model.checkpoint import save_checkpoint
from duplexlm.model.drafts import addressee_logits, draft_inputs, draft_tokens
from duplexlm.model.lm import DuplexLM, Inputs, SideHeads
from duplexlm.model.monologue import EPAD, PAD
from duplexlm.model.moves import CONTROL_MOVES, FLOOR_MOVES, Move
from duplexlm.model.streams import NOTHING
from duplexlm.model.transformer import Transformer
from duplexlm.model.words import EndingReader, Words
from duplexlm.released.heads import as_taught
from duplexlm.train.dataset import Batch, Dataset, TextDataset
from duplexlm.train.distributed import ParallelModel, mean_losses, mean_of_all, whole
from duplexlm.train.evaluation import turn_figures
from duplexlm.train.exchanges import FITTED, Exchange
from duplexlm.train.initialization import without_lora
from duplexlm.train.muon import Muon
from duplexlm.train.run import Figures, Run
from duplexlm.train.settings import ConversationSettings
from duplexlm.train.trainer import Trainer

_log = logging.getLogger(__name__)
# Losses that are not named weigh 1.
WEIGHTS = {"delegate": 0.05, "text": 0.01, "audio": 0.1, "aside": 0.7, "speech": 0.1}
WEIGHTS |= dict.fromkeys(("draft", "draft_delegate", "ending", "addressed"), 0.2)  # on text alone
_PADDING_WEIGHT, _SEMANTIC_WEIGHT = 0.5, 100  # moshi-finetune's
_AUTOCAST_DIM = 256  # Narrower models stay in float32.
STAGE = "Conversation"
_WHOLE_DRAFTS, _ENDINGS_PER_STEP, _SENTENCES_PER_STEP, _WARM_UP_STEPS = 32, 256, 96, 60
_VALIDATION_WINDOWS = 48
_PROSODY_NOISE = 0.1  # 2 dB


def _mean(losses: Tensor, weights: Tensor) -> Tensor:
    """Over the batches of all processes."""
    return (losses * weights).sum() / mean_of_all(weights.sum().float()).clamp(min=1e-3)


def _choice_loss(
    logits: Tensor, targets: Tensor, weights: Tensor | float = 1.0, smoothing: float = 0
) -> Tensor:
    flat = logits.flatten(0, -2).float(), targets.flatten()
    losses = nn.CrossEntropyLoss(ignore_index=NOTHING, reduction="none", label_smoothing=smoothing)
    return _mean(losses(*flat).view_as(targets), weights * (targets != NOTHING))


def _yes_no_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """A target of NaN is unknown."""
    known = ~(targets := targets.to(logits.device)).isnan()
    losses = F.binary_cross_entropy_with_logits(
        logits[known].float(), targets[known], reduction="none"
    )
    return _mean(losses, torch.ones_like(losses))


def conversation_losses(
    lm: DuplexLM, batch: Batch, if_patient: Tensor | None = None
) -> dict[str, Tensor]:
    inputs, device, config = batch.inputs.to(lm.device), lm.device, lm.config
    outputs, losses = lm(inputs), {}
    if lm.deciding_heads:
        action, arrivals = batch.action.to(device), inputs.words_at != NOTHING
        surprise = -(action * outputs.action.float().log_softmax(-1)).sum(-1)
        losses["action"] = _mean(surprise, action.sum(-1))
        losses["activity"] = _yes_no_loss(outputs.activity, batch.activity)
        losses["delegate"] = _yes_no_loss(outputs.delegate[arrivals], batch.delegate)
    if config.has_memory:
        losses["aside"] = _yes_no_loss(outputs.aside, batch.aside)
        losses["speech"] = _yes_no_loss(outputs.speech, batch.activity[..., 0])
    if lm.patient and if_patient is not None:
        losses["patient"] = _yes_no_loss(lm.patient(outputs.hidden.detach())[..., 0], if_patient)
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
    weights = teaches_voice.to(hidden).repeat_interleave(tokens.shape[1] - 1)
    weights = weights[:, None].repeat(1, books).float()
    weights[:, 0] = _SEMANTIC_WEIGHT
    text_weights = torch.where((text == PAD) | (text == EPAD), _PADDING_WEIGHT, 1.0)
    logits = lm.depth_logits(hidden, upcoming)
    codes = codes.masked_fill(codes == lm.config.card, NOTHING)
    return {
        "monologue": _choice_loss(lm.text_linear(hidden), text, text_weights),
        "codes": _choice_loss(logits, codes, weights),
    }


def ending_loss(reader: EndingReader, texts: TextDataset, rows: Sequence[int]) -> Tensor:
    features = torch.from_numpy(texts.endings[rows]).to(reader.table.device)
    labels = torch.from_numpy(texts.ending_labels[rows]).to(reader.table.device)
    return _choice_loss(reader.logits(features), labels, smoothing=0.03)


def exchange_losses(
    lm: DuplexLM,
    exchanges: Sequence[Exchange],
    words: Words,
    whole: int,
    tokenizer: SentencePieceProcessor,
) -> dict[str, Tensor]:
    """The first step of a draft holds the choice, so only the first `whole` are run further."""
    delegate = torch.tensor([e.delegate for e in exchanges])
    if lm.side:
        return _side_losses(lm.side, exchanges, words[0], delegate.to(lm.device))
    phrases = [torch.tensor(draft_tokens(tokenizer, e.agent)) for e in exchanges]
    text = pad_sequence(phrases, batch_first=True, padding_value=NOTHING)
    status, (hashes, meanings) = torch.tensor([e.status for e in exchanges]), words
    # A draft is read only when DELEGATE does not fire.
    targets = text[:, 1:].masked_fill(delegate[:, None], NOTHING).to(lm.device)
    asked = torch.tensor([e.kind != FITTED for e in exchanges])  # The others are delegated already.
    first = lm(draft_inputs(lm, text[:, :1], status, words))
    fewer = hashes[:whole], None if meanings is None else meanings[:whole]
    further = lm(draft_inputs(lm, text[:whole, :-1], status[:whole], fewer))
    return {
        "draft": _choice_loss(lm.text_linear(first.hidden), targets[:, :1])
        + _choice_loss(lm.text_linear(further.hidden), targets[:whole]),
        "draft_delegate": _yes_no_loss(
            first.delegate[asked, 0], delegate[asked].float().to(lm.device)
        ),
    }


def _side_losses(
    heads: SideHeads, exchanges: Sequence[Exchange], hashes: Tensor, delegate: Tensor
) -> dict[str, Tensor]:
    chosen = [Move(e.agent) if e.agent in (*FLOOR_MOVES, "") else Move.REPLY for e in exchanges]
    moves = torch.tensor(list(map(list(Move).index, chosen)), device=delegate.device)
    words = heads.words(hashes.to(delegate.device))
    return {
        "draft": _choice_loss(heads.move(words), moves.masked_fill(delegate, NOTHING)),
        "draft_delegate": _yes_no_loss(heads.delegate(words)[:, 0], delegate.float()),
    }


@torch.no_grad()
def toward_base(batch: Batch, lm: DuplexLM, base: DuplexLM, share: float) -> Batch:
    """That share of each turn-taking target becomes what the base model does on the same input."""
    assert lm.heads and base.heads
    inputs = batch.inputs.to(lm.device)
    # The text may be in another tokenizer's pieces, and the base has learned to do without it.
    # The same goes for the meanings, which may be another encoder's.
    tokens = F.pad(inputs.tokens[..., 1:], (1, 0), value=NOTHING)
    inputs = replace(inputs, tokens=tokens, meanings=None)
    if inputs.reading is not None:  # An earlier base knows only a reading's first values.
        inputs = replace(inputs, reading=inputs.reading[..., : len(base.heads.ending.vectors)])
    base.heads.ending.table.copy_(lm.heads.ending.table)  # It cannot read new words' endings.
    its = base(inputs)
    assert its.action is not None and its.activity is not None
    is_real = ~batch.activity[..., :1].isnan()
    aside = batch.aside if its.aside is None else its.aside.float().sigmoid().cpu()
    return replace(
        batch,
        action=batch.action.lerp(its.action.float().softmax(-1).cpu() * is_real, share),
        activity=batch.activity.lerp(its.activity.float().sigmoid().cpu(), share),
        aside=batch.aside.lerp(aside, share),
    )


def train_conversation(
    lm: DuplexLM,
    base: DuplexLM | None,
    tokenizer: SentencePieceProcessor,
    data: Dataset,
    held_out: Dataset,
    settings: ConversationSettings,
    run: Run,
    bfloat16: bool,
    shards: bool,
) -> None:
    world, saved_as = run.world, lm.text_emb.weight.dtype
    reads_latents = lm.config.audio_input == "vectors"
    noise = lm.audio.scale * settings.latent_noise if reads_latents else torch.zeros(())
    noise = (
        F.pad(noise, (0, prosody.WIDTH), value=_PROSODY_NOISE) if lm.config.has_memory else noise
    )
    for module in lm.modules():
        if isinstance(module, Transformer):
            module.recomputes = settings.activation_checkpointing
    model = ParallelModel(lm, world, shards, bfloat16 and lm.config.temporal.dim >= _AUTOCAST_DIM)

    minutes = sum(each.prepared.frames for each in data.recordings) * TICK_S / 60
    base_share = settings.base_minutes / (settings.base_minutes + minutes)
    if base:
        base.to(world.device)
        _log.info("The base model's decisions make up %.0f%% of each target.", 100 * base_share)

    def losses_on(data: Dataset, seed: tuple[int, int], lm: DuplexLM) -> dict[str, Tensor]:
        """All processes draw the same batch, and each takes its share."""
        losses, rng = dict[str, Tensor](), np.random.default_rng(seed)
        rngs, length = world.share(rng.spawn(settings.batch)), settings.window_frames
        if lm.config.is_moshi:
            losses |= speech_losses(lm, *data.recorded(rngs, length))
        if lm.config.is_moshi and not lm.side:
            return losses
        batch, if_patient = data.simulated(rngs, length, noise, lm.config), None
        if not lm.config.unified and batch.inputs.status is not None:
            status, action, if_patient = as_taught(batch.inputs.status, batch.action, batch.overdue)
            batch = replace(batch, inputs=replace(batch.inputs, status=status), action=action)
        if base and data is not held_out:
            batch = toward_base(batch, lm, base, base_share)
        losses |= conversation_losses(lm, batch, if_patient)
        if (heads := lm.deciding_heads) and data.texts.exchanges:
            drawn = data.texts.sample(settings.exchanges_per_step, rng, not lm.side)
            drawn.sort(key=lambda each: each[0].delegate or each[0].agent in ("", *CONTROL_MOVES))
            drafts, its = len(world.share(range(_WHOLE_DRAFTS))), world.share(drawn)
            exchanges, words = [each for each, _ in its], data.texts.features(its)
            losses |= exchange_losses(lm, exchanges, words, drafts, tokenizer)
        if heads and len(data.texts.endings):
            rows = rng.integers(len(data.texts.endings), size=_ENDINGS_PER_STEP)
            losses["ending"] = ending_loss(heads.ending, data.texts, world.share(rows.tolist()))
        if data.texts.sentences:
            meanings, marks = data.texts.sentences
            some = world.share(rng.integers(len(marks), size=_SENTENCES_PER_STEP).tolist())
            logits = addressee_logits(lm, meanings[some])
            losses["addressed"] = _yes_no_loss(logits, 0.01 + 0.98 * marks[some])
        return losses

    def losses_at(step: int) -> dict[str, Tensor]:
        return model.train(partial(losses_on, data, (settings.seed, step + 1)))

    def learning_rate_at(step: int) -> float:
        warm_up = min(1, (step + 1) / min(_WARM_UP_STEPS, settings.steps))
        decay = 0.525 + 0.475 * math.cos(math.pi * (step + 1) / settings.steps)
        return settings.learning_rate * warm_up * decay

    def validate() -> Figures:
        seeds = [(n, 0) for n in range(np.clip(_VALIDATION_WINDOWS // settings.batch, 1, 4))]
        means = [mean_losses(model.evaluate(partial(losses_on, held_out, seed))) for seed in seeds]
        figures = {f"{name} loss": float(np.mean([m[name] for m in means])) for name in means[0]}
        if lm.deciding_heads:
            figures |= model.evaluate(
                partial(turn_figures, recordings=held_out.recordings, agent=held_out.agent)
            )
        return figures

    def save(folder: Path) -> None:
        weights = {}
        for name, weight in lm.state_dict().items():
            gathered = whole(weight)
            if world.is_main:
                is_small = name.startswith("side.") or name.endswith((".down", ".up"))
                weights[name] = gathered.to("cpu", torch.float32 if is_small else saved_as)
        if world.is_main:
            save_checkpoint(folder, lm.config, without_lora(weights), tokenizer)

    optimizers, over_steps = _optimizers(lm, settings, bfloat16), settings.average_over_steps
    trainer = Trainer(lm, optimizers, losses_at, WEIGHTS, learning_rate_at, over_steps)
    run.train(STAGE, trainer, settings, validate, save, world.size if model.is_sharded else 1)


def _optimizers(
    lm: DuplexLM, settings: ConversationSettings, bfloat16: bool
) -> list[torch.optim.Optimizer]:
    trained, hidden = list[Tensor](), list[Tensor]()
    for name, weight in lm.named_parameters():
        is_hidden = name.startswith(("transformer.", "audio.")) and min(weight.shape) > 1
        if weight.requires_grad:
            (hidden if settings.muon and is_hidden and weight.ndim == 2 else trained).append(weight)
    groups: list[dict[str, Any]] = [
        {"params": [p for p in trained if p.ndim == 2], "weight_decay": settings.weight_decay},
        {"params": [p for p in trained if p.ndim != 2], "weight_decay": 0.0},
    ]
    adam = torch.optim.AdamW(groups, betas=(0.9, 0.98), fused=True)
    dtype = torch.bfloat16 if bfloat16 else torch.float32
    return [adam, Muon(hidden, settings.weight_decay, dtype)] if hidden else [adam]
