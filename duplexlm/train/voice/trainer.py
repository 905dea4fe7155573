"""The voice's training loop. Step n depends on the seed and n alone, so a run resumes exactly."""

import logging
from dataclasses import replace
from pathlib import Path

import torch
from torch import nn

from duplexlm._clock import TICK_S
from duplexlm._errors import DuplexError
from duplexlm.codec.weights import load_quantizer
from duplexlm.train.muon import Muon
from duplexlm.train.progress import Progress
from duplexlm.train.settings import VoiceSettings
from duplexlm.train.stage import Workplace
from duplexlm.train.voice.aligner import Aligner, script_of
from duplexlm.train.voice.dataset import Timeline
from duplexlm.train.voice.losses import WEIGHTS, voice_losses
from duplexlm.train.voice.utterances import Utterance
from duplexlm.tts.native.config import VoiceConfig
from duplexlm.tts.native.depth import HALF
from duplexlm.tts.native.spelling import Speller, symbols_of
from duplexlm.tts.native.voice import VoiceModel

_log = logging.getLogger(__name__)
STAGE = "Voice"
_WARM_UP_STEPS = 30
_SMALLEST_MATRIX = 64
_VALIDATION_WINDOWS = 96


def train_voice(
    corpus: Path,
    utterances: tuple[list[Utterance], list[Utterance]],
    config: VoiceConfig,
    settings: VoiceSettings,
    parent: VoiceModel | None,
    place: Workplace,
) -> None:
    """`utterances` are those to learn from, and those held out. `parent` has the same widths."""
    device, speller = place.team.device, Speller(replace(config, symbols=""))
    scripts, held_out = (
        [s for each in some if (s := script_of(each, speller))] for some in utterances
    )
    if not scripts:
        raise DuplexError(f"{corpus}: has no speech to learn a voice from. Check --speaker.")
    symbols = symbols_of(unit for script in scripts + held_out for unit in script.units)
    aligner = Aligner(scripts, held_out)
    timeline = Timeline(scripts, aligner, symbols)
    validation = Timeline(held_out, aligner, symbols) if held_out else timeline
    _log.info("Aligned %.0f minutes of the voice.", timeline.frames * TICK_S / 60)
    torch.manual_seed(settings.seed)
    voice = _new_voice(replace(config, symbols=symbols), timeline, parent).to(device)
    optimizers = _optimizers(voice, settings, place.bfloat16)
    progress = Progress(
        voice, optimizers, settings.average_over_steps, place.stem(STAGE), place.team
    )

    def losses_on(some: Timeline, size: int, seed: int) -> dict[str, torch.Tensor]:
        torch.manual_seed(seed)
        with torch.autocast(device.type, torch.bfloat16, enabled=place.bfloat16):
            return voice_losses(voice, some.batch(size, device))

    def take_step() -> dict[str, float]:
        losses = losses_on(timeline, settings.batch, settings.seed * settings.steps + progress.step)
        total = torch.stack([WEIGHTS[name] * loss for name, loss in losses.items()]).sum()
        left = 1 - progress.step / settings.steps
        share = min((progress.step + 1) / _WARM_UP_STEPS, 1, left / 0.7)
        progress.learn(total, settings.learning_rate * share)
        return {name: loss.item() for name, loss in losses.items()}

    @torch.no_grad()
    def validate() -> dict[str, float]:
        voice.eval()
        losses = losses_on(validation, _VALIDATION_WINDOWS, seed=0)
        voice.train()
        return {f"{name} loss": loss.item() for name, loss in losses.items()}

    place.run(STAGE, progress, settings.steps, settings.save_every, take_step, validate, voice.save)


def _new_voice(config: VoiceConfig, timeline: Timeline, parent: VoiceModel | None) -> VoiceModel:
    voice = VoiceModel(config)
    if parent:
        _inherit(voice, parent)
    else:
        halves = timeline.vectors[:: 1 + timeline.frames // 5000].float().unflatten(1, (2, HALF))
        voice.depth.mean = halves.mean(0)
        voice.depth.scale = halves.var(0).mean(1, keepdim=True).sqrt()
    voice.depth.use_codebooks(load_quantizer().centroids)
    return voice


def _inherit(voice: VoiceModel, parent: VoiceModel) -> None:
    """Symbols that the parent did not know start afresh."""
    old, new, weights = parent.config.symbols, voice.config.symbols, parent.state_dict()
    table = voice.planner.symbols.weight.detach().clone()
    for row, symbol in enumerate(new, start=1):
        if symbol in old:
            table[row] = parent.planner.symbols.weight[old.index(symbol) + 1]
    voice.load_state_dict(weights | {"planner.symbols.weight": table})


def _optimizers(
    voice: VoiceModel, settings: VoiceSettings, bfloat16: bool
) -> list[torch.optim.Optimizer]:
    """Muon needs far fewer steps than Adam, but suits large matrices only."""
    linears = [module.weight for module in voice.modules() if isinstance(module, nn.Linear)]
    matrices = [weight for weight in linears if min(weight.shape) >= _SMALLEST_MATRIX]
    others = [weight for weight in voice.parameters() if all(weight is not m for m in matrices)]
    muon = Muon(matrices, settings.weight_decay, torch.bfloat16 if bfloat16 else torch.float32)
    return [muon, torch.optim.AdamW(others, betas=(0.9, 0.98), weight_decay=0, fused=True)]
