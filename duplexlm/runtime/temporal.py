"""The temporal transformer's step, with inputs of fixed shapes, and chances as its output."""

from functools import partial

import torch
from torch import Tensor

from duplexlm.model.endings import ENDING_FEATURES
from duplexlm.model.lm import LATENT_WIDTH, DuplexLM, Inputs, State
from duplexlm.runtime.graphs import accelerator_for
from duplexlm.runtime.stage import Stage


def blank_inputs(lm: DuplexLM, size: int) -> list[Tensor]:
    """What is known without listening, the words' vector, and the user's codes and latent.

    The first holds the agent's token and codes, its action, the status and the ending.
    """
    books = lm.config.codebooks
    return [
        torch.zeros(size, 3 + books + ENDING_FEATURES, dtype=torch.long),
        torch.zeros(size, lm.config.temporal.dim),
        torch.zeros(size, 1, books, dtype=torch.long),
        torch.zeros(size, 1, LATENT_WIDTH),
    ]


@torch.inference_mode()
def temporal_stage(lm: DuplexLM) -> Stage:
    """It gives the chances of speaking, of a backchannel, of user speech and of DELEGATE."""
    step = partial(_step, lm)
    step([x.to(lm.device) for x in blank_inputs(lm, 1)], lm.new_state(1).tensors)
    read = sum(weight.nbytes for weight in lm.transformer.parameters())
    return Stage(step, lm.new_state(1).tensors, accelerator_for(lm.device), weight_bytes=read)


def _step(lm: DuplexLM, inputs: list[Tensor], state: list[Tensor]) -> list[Tensor]:
    known, words, user_codes, user_latent = inputs
    agent, action, status, ending = known[:, None].split(
        [1 + lm.config.codebooks, 1, 1, ENDING_FEATURES], dim=-1
    )
    read = Inputs(
        tokens=torch.cat([agent, user_codes], dim=-1),
        user_latent=user_latent,
        last_action=action[..., 0],
        status=status[..., 0],
        word_vectors=words[:, None],
        ending=ending,
    )
    outputs = lm(read, State.of(state))
    assert outputs.action is not None and outputs.activity is not None
    others = torch.cat([outputs.activity[:, 0, :1], outputs.delegate], dim=-1)
    return [torch.cat([outputs.action[:, 0].softmax(-1)[:, 1:], others.sigmoid()], dim=-1)]
