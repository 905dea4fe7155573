"""The voice's training loop. Step n depends on the seed and n alone, so a run resumes exactly."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import nn

from duplexlm._checked import Checked
from duplexlm._clock import TICK_S
from duplexlm._errors import DuplexError
from duplexlm.codec.weights import load_quantizer
from duplexlm.native.config import VoiceConfig
from duplexlm.native.depth import HALF
from duplexlm.native.spelling import Speller, symbols_of
from duplexlm.native.voice import Voice, has_voice
from duplexlm.train.corpus import AGENT, list_recordings
from duplexlm.train.muon import Muon
from duplexlm.train.progress import Progress
from duplexlm.train.voice.aligner import Aligner, script_of
from duplexlm.train.voice.dataset import Timeline
from duplexlm.train.voice.losses import WEIGHTS, voice_losses
from duplexlm.train.voice.utterances import Utterances

_log = logging.getLogger(__name__)
_RESUME_FILE = "voice-resume.safetensors"
_WARM_UP_STEPS = 30
_SMALLEST_MATRIX = 64


@dataclass(frozen=True, kw_only=True)
class VoiceSettings(Checked):
    steps: int = 3000
    batch: int = 64  # windows of four seconds
    learning_rate: float = 3e-3
    weight_decay: float = 0.1
    average_over_steps: int = 100
    save_every: int = 100
    seed: int = 0


def train_voice(
    corpus: Path,
    out: Path,
    config: VoiceConfig,
    settings: VoiceSettings,
    device: torch.device,
    bfloat16: bool = False,
    parent: Voice | None = None,
) -> None:
    """Learn the voice of the corpus's agent into the checkpoint folder `out`, or go on doing so.

    A `parent` to start from has the config's widths.
    """
    resume = out / _RESUME_FILE
    if has_voice(out) and not resume.exists():
        raise DuplexError(f"{out}: already holds a voice. Train into a new folder.")
    timeline, symbols = read_timeline(corpus, config, Utterances(device, bfloat16))
    torch.manual_seed(settings.seed)
    voice = _new_voice(replace(config, symbols=symbols), timeline, parent).to(device)
    described = voice.config, settings, timeline.frames, parent is None
    progress = Progress(voice, _optimizers(voice, settings, bfloat16), described)
    if resume.exists():
        progress.resume(resume)

    def take_step() -> dict[str, float]:
        torch.manual_seed(settings.seed * settings.steps + progress.step)
        batch = timeline.batch(settings.batch, device)
        with torch.autocast(device.type, torch.bfloat16, enabled=bfloat16):
            losses = voice_losses(voice, batch)
        total = torch.stack([WEIGHTS[name] * loss for name, loss in losses.items()]).sum()
        left = 1 - progress.step / settings.steps
        share = min((progress.step + 1) / _WARM_UP_STEPS, 1, left / 0.7)
        progress.learn(total, settings.learning_rate * share, settings.average_over_steps)
        return {name: loss.item() for name, loss in losses.items()}

    def save() -> None:
        progress.save(resume)
        progress.average.save(out)

    progress.run(take_step, settings.steps, settings.save_every, save)
    progress.average.save(out)  # An earlier call may have been killed between its two files.


def read_timeline(corpus: Path, config: VoiceConfig, reader: Utterances) -> tuple[Timeline, str]:
    """Also returns the symbols that the corpus is spelled with."""
    speller = Speller(replace(config, symbols=""))
    utterances = [each for path in list_recordings(corpus) for each in reader.of(path)]
    scripts = [script for each in utterances if (script := script_of(each, speller))]
    if not scripts:
        raise DuplexError(
            f"{corpus}: has no speech to learn a voice from. The agent goes on the left channel, "
            f"with its words marked {AGENT}."
        )
    symbols = symbols_of(unit for script in scripts for unit in script.units)
    timeline = Timeline(scripts, Aligner(scripts), symbols)
    minutes, unused = timeline.frames * TICK_S / 60, len(utterances) - len(scripts)
    _log.info("Aligned %.0f minutes of the voice; left out %d utterances.", minutes, unused)
    return timeline, symbols


def _new_voice(config: VoiceConfig, timeline: Timeline, parent: Voice | None) -> Voice:
    voice = Voice(config)
    if parent:
        _inherit(voice, parent)
    else:
        halves = timeline.vectors[:: 1 + timeline.frames // 5000].float().unflatten(1, (2, HALF))
        voice.depth.mean = halves.mean(0)
        voice.depth.scale = halves.var(0).mean(1, keepdim=True).sqrt()
    voice.depth.use_codebooks(load_quantizer().centroids)
    return voice


def _inherit(voice: Voice, parent: Voice) -> None:
    """Symbols that the parent did not know start afresh."""
    old, new, weights = parent.config.symbols, voice.config.symbols, parent.state_dict()
    table = voice.planner.symbols.weight.detach().clone()
    for row, symbol in enumerate(new, start=1):
        if symbol in old:
            table[row] = parent.planner.symbols.weight[old.index(symbol) + 1]
    voice.load_state_dict(weights | {"planner.symbols.weight": table})


def _optimizers(
    voice: Voice, settings: VoiceSettings, bfloat16: bool
) -> list[torch.optim.Optimizer]:
    """Muon needs far fewer steps than Adam, but suits large matrices only."""
    linears = [module.weight for module in voice.modules() if isinstance(module, nn.Linear)]
    matrices = [weight for weight in linears if min(weight.shape) >= _SMALLEST_MATRIX]
    others = [weight for weight in voice.parameters() if all(weight is not m for m in matrices)]
    muon = Muon(matrices, settings.weight_decay, torch.bfloat16 if bfloat16 else torch.float32)
    return [muon, torch.optim.AdamW(others, betas=(0.9, 0.98), weight_decay=0, fused=True)]
