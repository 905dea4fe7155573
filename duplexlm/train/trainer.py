"""The training loop. Step n's batch depends on the seed and n alone, so a run resumes exactly."""

import copy
import hashlib
import io
import logging
import math
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import sentencepiece
import torch
from safetensors import safe_open
from safetensors.torch import save_file
from sentencepiece import SentencePieceProcessor

from duplexlm._errors import DuplexError
from duplexlm._files import atomic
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
from duplexlm.train.settings import Settings

_log = logging.getLogger(__name__)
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
    run.resume(out / _RESUME_FILE)
    totals: Counter[str] = Counter()
    while run.step < settings.steps:
        totals.update({"steps": 1, **run.take_step()})
        if run.step % settings.save_every == 0 or run.step == settings.steps:
            run.save(out)
            steps = totals.pop("steps")
            means = "  ".join(f"{name} {total / steps:.3f}" for name, total in totals.items())
            _log.info("step %d of %d  %s", run.step, settings.steps, means)
            totals.clear()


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
        self.average = copy.deepcopy(self.lm.to(device)).eval()
        groups: list[dict[str, Any]] = [
            {"params": [p for p in self.lm.parameters() if p.ndim == 2]},
            {"params": [p for p in self.lm.parameters() if p.ndim != 2], "weight_decay": 0.0},
        ]
        self._optimizer = torch.optim.AdamW(
            groups, betas=(0.9, 0.98), weight_decay=settings.weight_decay, fused=True
        )
        self.step = 0
        sizes = len(data.recordings), len(data.exchanges), len(tokenizer)
        described = (config, settings, *sizes, parent is None)
        self._identity = hashlib.sha256(repr(described).encode()).hexdigest()

    def take_step(self) -> dict[str, float]:
        settings = self._settings
        rng = np.random.default_rng([settings.seed, self.step])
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
        torch.stack([WEIGHTS[name] * loss for name, loss in losses.items()]).sum().backward()
        torch.nn.utils.clip_grad_norm_(self.lm.parameters(), 1.0)

        self.step += 1
        warm_up = min(1, self.step / min(60, settings.steps))
        decay = 0.525 + 0.475 * math.cos(math.pi * self.step / settings.steps)
        for group in self._optimizer.param_groups:
            group["lr"] = settings.learning_rate * warm_up * decay
        self._optimizer.step()
        self._optimizer.zero_grad()
        share = max(1 / settings.average_over_steps, 8 / (self.step + 7))
        for mean, weight in zip(self.average.parameters(), self.lm.parameters(), strict=True):
            mean.data.lerp_(weight.data, share)
        return {name: loss.item() for name, loss in losses.items()}

    def save(self, out: Path) -> None:
        tensors = {f"lm/{k}": v for k, v in self.lm.state_dict().items()}
        tensors |= {f"average/{k}": v for k, v in self.average.state_dict().items()}
        for index, state in self._optimizer.state_dict()["state"].items():
            tensors |= {f"{index}/{k}": v for k, v in state.items()}
        Checkpoint(self.average, self._tokenizer).save(out)
        with atomic(out / _RESUME_FILE) as partial:
            save_file(tensors, partial, {"step": str(self.step), "identity": self._identity})

    def resume(self, path: Path) -> None:
        if not path.exists():
            if (path.parent / "model.safetensors").exists():
                raise DuplexError(f"{path.parent}: already holds a model. Train into a new folder.")
            return
        parts: dict[str, dict[str, torch.Tensor]] = {}
        with safe_open(path, "pt") as file:
            if file.metadata()["identity"] != self._identity:
                raise DuplexError(
                    f"{path.parent}: holds a run with another config or corpus. "
                    "Train into a new folder."
                )
            self.step = int(file.metadata()["step"])
            for key in file.keys():  # noqa: SIM118
                part, name = key.split("/")
                parts.setdefault(part, {})[name] = file.get_tensor(key).clone()
        self.lm.load_state_dict(parts.pop("lm"))
        self.average.load_state_dict(parts.pop("average"))
        state = {int(index): tensors for index, tensors in parts.items()}
        self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": state})
