"""The voice stage: its losses, and its optimisers."""

import logging
from dataclasses import replace
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from duplexlm._clock import TICK_S
from duplexlm._errors import DuplexError
from duplexlm.codec.weights import load_quantizer
from duplexlm.train.muon import Muon
from duplexlm.train.run import Figures, Run
from duplexlm.train.settings import VoiceSettings
from duplexlm.train.trainer import Trainer
from duplexlm.train.voice.dataset import Aligner, VoiceBatch, VoiceDataset, batch_of, state_chain
from duplexlm.train.voice.utterances import VoiceUtterance
from duplexlm.tts.native.config import VoiceConfig
from duplexlm.tts.native.depth import CHOSEN_CODES, HALF, PAST_FRAMES
from duplexlm.tts.native.planner import Prosody
from duplexlm.tts.native.spelling import Speller, symbols_of
from duplexlm.tts.native.voice import VoiceModel

Readings = tuple[list[VoiceUtterance], list[VoiceUtterance]]  # to learn from, and held out
_log = logging.getLogger(__name__)
STAGE = "Voice"
_WARM_UP_STEPS = 30
_SMALLEST_MATRIX = 64
_VALIDATION_WINDOWS = 96
WEIGHTS = {"length": 2.0, "melody": 1.0, "codes": 1.0, "vector": 10.0}
# The share of frames on which each step is trained: the chosen codes, and then the rest.
_SHARES = (0.5, 0.45, 0.3, 0.2, 0.2, 0.45)
_FORGOTTEN = 0.2  # of past frames, so that the plan decides what is said
_PAST_NOISE = 0.8


def train_voice(
    corpus: Path,
    speakers: list[Readings],
    config: VoiceConfig,
    settings: VoiceSettings,
    parent: VoiceModel | None,
    run: Run,
    bfloat16: bool,
) -> None:
    """`parent` has the same widths."""
    device, speller = run.world.device, Speller(replace(config, symbols=""))
    chains = [
        [list(filter(None, (state_chain(each, speller) for each in half))) for half in readings]
        for readings in speakers
    ]
    if not all(learned for learned, _ in chains):
        raise DuplexError(f"{corpus}: has no speech to learn a voice from. Check --speaker.")
    symbols = symbols_of(unit for a, b in chains for chain in a + b for unit in chain.units)
    data, validation = list[VoiceDataset](), list[VoiceDataset]()
    for learned, unseen in chains:
        aligner = Aligner(learned, unseen)
        data.append(VoiceDataset(learned, aligner, symbols))
        validation.append(VoiceDataset(unseen, aligner, symbols) if unseen else data[-1])
        _log.info("Aligned %.0f minutes of the voice.", data[-1].frames * TICK_S / 60)
    torch.manual_seed(settings.seed)
    voice = _new_voice(replace(config, symbols=symbols), data[0], parent).to(device)

    def losses_on(some: list[VoiceDataset], size: int, seed: int) -> dict[str, Tensor]:
        torch.manual_seed(seed)
        with torch.autocast(device.type, torch.bfloat16, enabled=bfloat16):
            return voice_losses(voice, batch_of(some, size, device))

    def losses_at(step: int) -> dict[str, Tensor]:
        return losses_on(data, settings.batch, settings.seed * settings.steps + step)

    def learning_rate_at(step: int) -> float:
        left = 1 - step / settings.steps
        return settings.learning_rate * min((step + 1) / _WARM_UP_STEPS, 1, left / 0.7)

    @torch.no_grad()
    def validate() -> Figures:
        voice.eval()
        losses = losses_on(validation, _VALIDATION_WINDOWS, seed=0)
        voice.train()
        return {f"{name} loss": loss.item() for name, loss in losses.items()}

    optimizers, over_steps = _optimizers(voice, settings, bfloat16), settings.average_over_steps
    trainer = Trainer(voice, optimizers, losses_at, WEIGHTS, learning_rate_at, over_steps)
    run.train(STAGE, trainer, settings, validate, voice.save)


def _new_voice(config: VoiceConfig, data: VoiceDataset, parent: VoiceModel | None) -> VoiceModel:
    voice = VoiceModel(config)
    if parent:
        _inherit(voice, parent)
    else:
        halves = data.vectors[:: 1 + data.frames // 5000].float().unflatten(1, (2, HALF))
        voice.depth.mean = halves.mean(0)
        voice.depth.scale = halves.var(0).mean(1, keepdim=True).sqrt()
    voice.depth.use_codebooks(load_quantizer())
    return voice


def _inherit(voice: VoiceModel, parent: VoiceModel) -> None:
    """Symbols and speakers that the parent did not know start afresh."""
    old, new, weights = parent.config.symbols, voice.config.symbols, parent.state_dict()
    table = voice.planner.symbols.weight.detach().clone()
    for row, symbol in enumerate(new, start=1):
        if symbol in old:
            table[row] = parent.planner.symbols.weight[old.index(symbol) + 1]
    weights.pop("planner.speakers.weight", None)
    voice.load_state_dict(voice.state_dict() | weights | {"planner.symbols.weight": table})
    theirs = parent.config.speakers
    for row, name in enumerate(voice.config.speakers):
        if row and name in theirs[1:]:  # The first speaker is the network itself.
            voice.planner.speakers.weight.data[row] = parent.planner.speakers.weight[
                theirs.index(name)
            ]


def _optimizers(
    voice: VoiceModel, settings: VoiceSettings, bfloat16: bool
) -> list[torch.optim.Optimizer]:
    """Muon suits large matrices only."""
    linears = [module.weight for module in voice.modules() if isinstance(module, nn.Linear)]
    matrices = [weight for weight in linears if min(weight.shape) >= _SMALLEST_MATRIX]
    others = [weight for weight in voice.parameters() if all(weight is not m for m in matrices)]
    muon = Muon(matrices, settings.weight_decay, torch.bfloat16 if bfloat16 else torch.float32)
    return [muon, torch.optim.AdamW(others, betas=(0.9, 0.98), weight_decay=0, fused=True)]


def voice_losses(voice: VoiceModel, batch: VoiceBatch) -> dict[str, Tensor]:
    depth, device = voice.depth, batch.ids.device
    prosody = Prosody(batch.prosody[..., 0], batch.prosody[..., 1], batch.prosody[..., 2:])
    read, guessed = voice.planner.read(batch.ids, batch.speakers)
    errors = (guessed - prosody.packed()).square()
    plan = voice.planner(read, batch.speakers, prosody, batch.times, batch.pitch)[batch.inside]

    heard = depth.vector(batch.codes.flatten(0, 1)).unflatten(0, batch.codes.shape[:2])
    heard += torch.randn_like(heard) * torch.rand(len(heard), 1, 1, device=device) * _PAST_NOISE
    past = heard[:, :-1].unfold(1, PAST_FRAMES, 1).mT[batch.inside]
    remembered = torch.rand(len(past), 1, device=device) - _FORGOTTEN
    # Of the frames that remember anything, some remember the last frame only.
    past *= (remembered > torch.tensor([0.1, 0.0], device=device))[..., None]
    context = depth.context(plan, past)

    codes = batch.codes[:, PAST_FRAMES:][batch.inside]
    wanted = (batch.vectors[batch.inside].unflatten(-1, (2, HALF)) - depth.mean) / depth.scale
    # A fixed number of rows keeps the matrix products' shapes the same from step to step.
    sizes = [max(1, round(share * batch.inside.numel())) for share in _SHARES]
    rows = (torch.arange(sum(sizes), device=device) % len(codes)).split(sizes)
    so_far = torch.cat([depth.vector(codes[some, :k]) for k, some in enumerate(rows)])
    books = torch.cat([torch.full_like(some, k) for k, some in enumerate(rows)])
    thoughts = depth.think(context[torch.cat(rows)], so_far, books)
    rests = depth.rest(thoughts)
    missed = (so_far + rests - wanted.flatten(1)[torch.cat(rows)]).square().unflatten(1, (2, HALF))
    surprise = [
        F.cross_entropy(depth.logits(thought, rest, k).float(), codes[some, k], reduction="none")
        for k, (thought, rest, some) in enumerate(
            zip(thoughts.split(sizes), rests.split(sizes), rows[:CHOSEN_CODES], strict=False)
        )
    ]
    return {
        "length": errors[..., 0].mean(),
        "melody": errors[..., 1:].mean(),
        "codes": torch.cat(surprise).mean(),
        "vector": missed[:, 1].mean() + missed[: sizes[0], 0].mean() / 4,
    }
