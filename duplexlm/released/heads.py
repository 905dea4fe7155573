"""Run and train the heads that an earlier checkpoint has beside its transformer, or drop them."""

from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from duplexlm.addressee.classifier import Judge, pooled
from duplexlm.addressee.files import read_part
from duplexlm.model.config import ModelConfig
from duplexlm.model.lm import DuplexLM, aside_head, prosody_layers
from duplexlm.model.memory import TurnMemory
from duplexlm.model.streams import Action, Status
from duplexlm.released.turns import LONG_TURN, UNACKNOWLEDGED_TURN


def judge_in(folder: Path) -> Judge | None:
    """Attention formats 1 and 2 tell whom a sentence is for by a layer on the encoder."""
    if not (layer := read_part(folder, "reader.addressed")):
        return None
    return lambda states, mask: F.linear(pooled(states, mask), layer["weight"], layer["bias"])


@torch.no_grad()
def unify(lm: DuplexLM, config: ModelConfig) -> None:
    """Give it a unified model's layers, which change nothing until it is trained further."""
    lm.patient, dim = None, config.temporal.dim
    if heads := lm.deciding_heads:
        heads.status.weight[Status.PATIENT :] = heads.status.weight[Status.NO_REPLY].clone()
    if config.has_memory:
        memory, prosody = TurnMemory(dim), prosody_layers(dim)
        lm.audio.memory, lm.audio.prosody, lm.aside = memory, prosody, aside_head(dim)
        for weight in nn.ModuleList([memory.compare[-1], memory.counts, prosody[-1]]).parameters():
            weight.zero_()


def as_taught(status: Tensor, should: Tensor, overdue: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """A rollout's status and targets as it knows them, and its patient head's; NaN for none."""
    is_patient, is_plain = status == Status.PATIENT, status < Status.PATIENT
    told = torch.where(overdue[..., 1], UNACKNOWLEDGED_TURN, LONG_TURN)
    status = torch.where(overdue[..., 0] & is_plain, told, status * is_plain)
    if_patient = should[..., Action.SPEAK].where(is_patient, torch.nan)
    return status, should * ~is_patient[..., None], if_patient
