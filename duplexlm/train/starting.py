"""The model as it stands before the first step."""

from dataclasses import replace

import numpy as np
import torch
from sentencepiece import SentencePieceProcessor

from duplexlm.codec.vectors import code_vectors
from duplexlm.model.checkpoint import Checkpoint, load_checkpoint, load_moshi, locate
from duplexlm.model.lm import DuplexLM
from duplexlm.train.dataset import Recording
from duplexlm.train.inheritance import inherit
from duplexlm.train.lora import add_lora
from duplexlm.train.plan import Plan

_LARGE = 2048  # From this width on, frozen and saved weights are bfloat16, as Kyutai's are.


def starting_model(
    plan: Plan, tokenizer: SentencePieceProcessor, recordings: list[Recording], bfloat16: bool
) -> DuplexLM:
    torch.manual_seed(plan.settings.seed)
    keeps = plan.tokenizer == "keep"
    config = replace(
        plan.model, text_card=plan.parent.config.text_card if keeps else len(tokenizer)
    )
    if not plan.inherits:
        lm = DuplexLM(config, code_vectors())
        if config.audio_input == "vectors":
            starts = (
                each.heard(np.arange(min(400, each.prepared.frames)))[1]
                for each in recordings[:100]
            )
            latents = torch.cat(list(starts))
            lm.audio.mean, lm.audio.scale = latents.mean(dim=0), latents.std(dim=0).clamp(min=1e-4)
        return lm
    if config.is_moshi:
        is_large = bfloat16 and config.temporal.dim >= _LARGE
        parent = load_moshi(
            plan.parent, torch.device("cpu"), torch.bfloat16 if is_large else torch.float32
        )
    else:
        parent = load_checkpoint(locate(plan.parent.folder or plan.parent.name), code_vectors)
    lm = inherit(Checkpoint(parent.lm, tokenizer) if keeps else parent, config, tokenizer)
    if plan.settings.lora_rank:
        add_lora(lm, plan.settings.lora_rank, has_new_text_layers=not keeps)
    return lm.train()
