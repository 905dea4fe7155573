"""The training loop. Step n's batch depends on the seed and n alone, so a run resumes exactly."""

import io
import math
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import sentencepiece
import torch
from sentencepiece import SentencePieceProcessor

from duplexlm._errors import DuplexError
from duplexlm.codec.vectors import code_vectors
from duplexlm.model import monologue
from duplexlm.model.checkpoint import Checkpoint
from duplexlm.model.config import ModelConfig
from duplexlm.model.drafts import CONTROL_MOVES
from duplexlm.model.lm import DuplexLM
from duplexlm.train.corpus import AGENT, list_recordings, read_words
from duplexlm.train.dataset import Dataset
from duplexlm.train.exchanges import Exchange
from duplexlm.train.inheritance import inherit
from duplexlm.train.losses import WEIGHTS, conversation_losses, ending_loss, exchange_losses
from duplexlm.train.prepare import Encoder
from duplexlm.train.progress import Progress
from duplexlm.train.settings import Settings

_RESUME_FILE = "resume.safetensors"


def train(
    corpus: Path,
    exchanges: list[Exchange],
    out: Path,
    config: ModelConfig,
    settings: Settings,
    device: torch.device,
    bfloat16_encoding: bool = False,
    parent: Checkpoint | None = None,
) -> None:
    """Train into the checkpoint folder `out`, going on from where an earlier call stopped."""
    paths = list_recordings(corpus)
    spoken = [word.text for path in paths for word in read_words(path) if word.speaker == AGENT]
    phrases = [e.agent for e in exchanges if e.agent not in CONTROL_MOVES]
    try:
        tokenizer = _fit_tokenizer([*spoken, *phrases], config.text_card)
    except RuntimeError as error:
        if "required_chars" not in str(error):
            raise
        raise DuplexError(
            f"{corpus}: has more different characters than a text_card of {config.text_card} "
            "can hold. Raise text_card in the config."
        ) from error
    data = Dataset(paths, exchanges, tokenizer, Encoder(device, bfloat16_encoding), settings)
    run = Run(config, settings, data, tokenizer, device, parent)
    if (out / _RESUME_FILE).exists():
        run.progress.resume(out / _RESUME_FILE)
    elif (out / "model.safetensors").exists():
        raise DuplexError(f"{out}: already holds a model. Train into a new folder.")
    run.progress.run(run.take_step, settings.steps, settings.save_every, partial(run.save, out))


def _fit_tokenizer(texts: list[str], size: int) -> SentencePieceProcessor:
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([*filter(None, texts), "a"]),
        model_writer=model,
        model_type="bpe",
        vocab_size=size,
        hard_vocab_limit=False,
        byte_fallback=True,
        control_symbols=[move.value for move in CONTROL_MOVES],
        unk_id=monologue.EPAD,
        bos_id=monologue.BOS,
        eos_id=monologue.EOS,
        pad_id=monologue.PAD,
        minloglevel=2,
    )
    return SentencePieceProcessor(model_proto=model.getvalue())


class Run:
    def __init__(
        self,
        config: ModelConfig,
        settings: Settings,
        data: Dataset,
        tokenizer: SentencePieceProcessor,
        device: torch.device,
        parent: Checkpoint | None,
    ) -> None:
        self._settings, self._data, self._tokenizer = settings, data, tokenizer
        torch.manual_seed(settings.seed)
        self.lm = DuplexLM(replace(config, text_card=len(tokenizer)), code_vectors())
        latents = torch.cat([recording.latents[:400] for recording in data.recordings[:100]])
        self._spread = latents.float().std(dim=0)
        if config.audio_input == "vectors":
            self.lm.audio.mean, self.lm.audio.scale = latents.float().mean(dim=0), self._spread
        if parent:
            inherit(self.lm, tokenizer, parent)
        self.lm.to(device)
        groups: list[dict[str, Any]] = [
            {"params": [p for p in self.lm.parameters() if p.ndim == 2]},
            {"params": [p for p in self.lm.parameters() if p.ndim != 2], "weight_decay": 0.0},
        ]
        optimizer = torch.optim.AdamW(
            groups, betas=(0.9, 0.98), weight_decay=settings.weight_decay, fused=True
        )
        sizes = len(data.recordings), len(data.exchanges), len(tokenizer)
        described = (config, settings, *sizes, parent is None)
        self.progress = Progress(self.lm, [optimizer], described)

    def take_step(self) -> dict[str, float]:
        settings = self._settings
        rng = np.random.default_rng([settings.seed, self.progress.step])
        batch = self._data.batch(rng)
        latent = batch.inputs.user_latent
        assert latent is not None
        generator = torch.Generator().manual_seed(int(rng.integers(2**63)))
        noise = torch.randn(latent.shape, generator=generator)
        # The steady part stands for another microphone or voice.
        latent += (noise + noise[:, :1]) * self._spread * settings.latent_noise
        losses = conversation_losses(self.lm, batch)
        if self._data.exchanges and self.lm.heads:
            exchanges = self._data.sample_exchanges(settings.exchanges_per_step, rng)
            losses |= exchange_losses(self.lm, exchanges, self._tokenizer)
        if len(self._data.endings) and self.lm.heads:
            losses["ending"] = ending_loss(self.lm.heads.ending, self._data, rng)
        total = torch.stack([WEIGHTS[name] * loss for name, loss in losses.items()]).sum()
        step = self.progress.step + 1
        warm_up = min(1, step / min(60, settings.steps))
        decay = 0.525 + 0.475 * math.cos(math.pi * step / settings.steps)
        rate = settings.learning_rate * warm_up * decay
        self.progress.learn(total, rate, settings.average_over_steps)
        return {name: loss.item() for name, loss in losses.items()}

    def save(self, out: Path) -> None:
        Checkpoint(self.progress.average, self._tokenizer).save(out)
        self.progress.save(out / _RESUME_FILE)
