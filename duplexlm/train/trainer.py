"""The training loop. Step n's batch depends on the seed and n alone, so a run resumes exactly."""

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sentencepiece import SentencePieceProcessor
from torch import Tensor

from duplexlm.model.checkpoint import save_checkpoint
from duplexlm.model.drafts import CONTROL_MOVES
from duplexlm.model.lm import DuplexLM
from duplexlm.model.transformer import Transformer
from duplexlm.train import losses
from duplexlm.train.dataset import Dataset
from duplexlm.train.listening import turn_figures
from duplexlm.train.lora import merged
from duplexlm.train.progress import Progress
from duplexlm.train.settings import Settings
from duplexlm.train.stage import Workplace
from duplexlm.train.team import Spread, mean_of_all, whole

STAGE = "Conversation"
_WHOLE_DRAFTS, _ENDINGS_PER_STEP, _WARM_UP_STEPS = 32, 256, 60
_VALIDATION_WINDOWS, _VALIDATION_TURNS = 48, 100


class Run:
    def __init__(
        self,
        lm: DuplexLM,
        tokenizer: SentencePieceProcessor,
        data: tuple[Dataset, Dataset],
        settings: Settings,
        place: Workplace,
        shards: bool,
    ) -> None:
        """`data` is what it learns from, and what it is validated on."""
        self._lm, self._tokenizer, self._settings, self._place = lm, tokenizer, settings, place
        self._data, self._held_out = data
        reads_latents = lm.config.audio_input == "vectors"
        self._noise = lm.audio.scale * settings.latent_noise if reads_latents else torch.zeros(())
        self._saved_as = lm.text_emb.weight.dtype
        for module in lm.modules():
            if isinstance(module, Transformer):
                module.recomputes = settings.activation_checkpointing
        self._spread = Spread(
            lm, place.team, shards, place.bfloat16 and lm.config.temporal.dim >= 256
        )
        trained = [weight for weight in lm.parameters() if weight.requires_grad]
        groups: list[dict[str, Any]] = [
            {"params": [p for p in trained if p.ndim == 2]},
            {"params": [p for p in trained if p.ndim != 2], "weight_decay": 0.0},
        ]
        optimizer = torch.optim.AdamW(
            groups, betas=(0.9, 0.98), weight_decay=settings.weight_decay, fused=True
        )
        self.progress = Progress(
            lm,
            [optimizer],
            settings.average_over_steps,
            place.stem(STAGE),
            place.team,
            self._spread.is_sharded,
        )

    def train(self) -> None:
        steps, save_every = self._settings.steps, self._settings.save_every
        self._place.run(
            STAGE, self.progress, steps, save_every, self.take_step, self._validate, self._save
        )

    def take_step(self) -> dict[str, float]:
        settings, step = self._settings, self.progress.step + 1
        work = partial(self._losses, self._data, (settings.seed, step), self._place.team.share)
        named = self._spread.train(work)
        total = torch.stack([losses.WEIGHTS[name] * loss for name, loss in named.items()]).sum()
        warm_up = min(1, step / min(_WARM_UP_STEPS, settings.steps))
        decay = 0.525 + 0.475 * math.cos(math.pi * step / settings.steps)
        self.progress.learn(total, settings.learning_rate * warm_up * decay)
        return _means(named)

    def _losses(
        self, data: Dataset, seed: tuple[int, int], share: Callable[[Any], Any], lm: DuplexLM
    ) -> dict[str, Tensor]:
        """`share` picks this process's part of a batch that all of them draw alike."""
        settings, named = self._settings, dict[str, Tensor]()
        rng = np.random.default_rng(seed)
        rngs, length = share(rng.spawn(settings.batch)), settings.window_frames
        if lm.config.is_moshi:
            named |= losses.speech_losses(lm, *data.recorded(rngs, length))
        if lm.config.is_moshi and not lm.side:
            return named
        batch = data.rehearsed(rngs, length, self._noise, masks=not lm.side)
        named |= losses.conversation_losses(lm, batch)
        if (heads := lm.deciding_heads) and data.texts.exchanges:
            exchanges = data.texts.sample(settings.exchanges_per_step, rng)
            exchanges.sort(key=lambda each: each.delegate or each.agent in ("", *CONTROL_MOVES))
            drafts = len(share(range(_WHOLE_DRAFTS)))
            named |= losses.exchange_losses(lm, share(exchanges), drafts, self._tokenizer)
        if heads and len(data.texts.endings):
            rows = share(rng.integers(len(data.texts.endings), size=_ENDINGS_PER_STEP))
            named["ending"] = losses.ending_loss(heads.ending, data.texts, rows)
        return named

    def _validate(self) -> dict[str, float]:
        share, count = self._place.team.share, max(1, _VALIDATION_WINDOWS // self._settings.batch)
        work = (partial(self._losses, self._held_out, (n, 0), share) for n in range(min(count, 4)))
        batches = [_means(self._spread.evaluate(each)) for each in work]
        figures = {
            f"{name} loss": float(np.mean([b[name] for b in batches])) for name in batches[0]
        }
        if self._lm.deciding_heads:
            figures |= self._spread.evaluate(
                partial(turn_figures, data=self._held_out, most=_VALIDATION_TURNS)
            )
        return figures

    def _save(self, out: Path) -> None:
        weights = {}
        for name, weight in self._lm.state_dict().items():
            gathered = whole(weight)
            if self._place.team.leads:
                is_small = name.startswith("side.") or name.endswith((".down", ".up"))
                weights[name] = gathered.to("cpu", torch.float32 if is_small else self._saved_as)
        if self._place.team.leads:
            save_checkpoint(out, self._lm.config, merged(weights), self._tokenizer)


def _means(named: dict[str, Tensor]) -> dict[str, float]:
    return dict(zip(named, mean_of_all(torch.stack(list(named.values()))).tolist(), strict=True))
