"""The temporal transformer's step in the codec's streaming form, so that it runs the same ways."""

from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from duplexlm.codec.mimi import Step, Streaming
from duplexlm.model import prosody
from duplexlm.model.features import ENDING_FEATURES, READING_WIDTH, Ending
from duplexlm.model.lm import LATENT_WIDTH, DuplexLM, Inputs, Outputs, State
from duplexlm.model.transformer import KVRing


@dataclass
class _UnwrittenRing(KVRing):
    """Leaves the caller's rings as they are, and collects what is to be written to them."""

    rings: list[Tensor] = field(default_factory=list)
    new: list[Tensor] = field(default_factory=list)

    def store(self, layer: int, slots: Tensor, *pair: Tensor) -> list[Tensor]:
        self.new += pair
        old = self.rings[2 * layer : 2 * layer + 2]
        is_new = torch.arange(old[0].shape[2], device=slots.device) == slots
        return [
            torch.where(is_new[:, None, :, None], *both) for both in zip(pair, old, strict=True)
        ]


def predictions_of(outputs: Outputs) -> Tensor:
    assert outputs.action is not None and outputs.activity is not None
    assert outputs.delegate is not None
    others = torch.cat([outputs.activity[..., :1], outputs.delegate[..., None]], dim=-1)
    actions = outputs.action.softmax(-1)[..., 1:]
    optional = [
        0 * outputs.delegate if logits is None else logits.sigmoid()
        for logits in (outputs.aside, outputs.patient)
    ]
    return torch.cat([actions, others.sigmoid(), torch.stack(optional, dim=-1)], dim=-1)


class Temporal(Streaming, nn.Module):
    """Gives the probabilities [B, 1, 6], in the order of the fields of `Prediction`.

    Its input [B, 1, D] holds, as floats: the agent's token and codes, its action, the status, the
    ending or its reading, the words' vector, and the user's codes, latent and any prosody.
    """

    def __init__(self, lm: DuplexLM) -> None:
        super().__init__()
        books, temporal = lm.config.codebooks, lm.config.temporal
        self.lm, self.ring_length = lm, temporal.context
        known = [1 + books, 1, 1, ENDING_FEATURES, READING_WIDTH, temporal.dim]
        self.widths = [*known, books, LATENT_WIDTH + prosody.WIDTH * lm.config.has_memory]

    def forward(
        self, x: Tensor, position: Tensor, tails: list[Tensor], rings: list[Tensor]
    ) -> Step:
        agent, action, status, ending, reading, words, codes, latent = x.split(self.widths, dim=-1)
        inputs = Inputs(
            tokens=torch.cat([agent, codes], dim=-1).long(),
            user_latent=latent,
            last_action=action[..., 0].long(),
            status=status[..., 0].long(),
            word_vectors=words,
            ending=ending.long(),
            reading=reading if self.lm.config.reads_completion else reading[..., : len(Ending)],
        )
        fresh = self.lm.new_state(x.shape[0])
        rings = rings or list(fresh.ring.entries.flatten(1, 2).unbind(1))
        ring = _UnwrittenRing(position.clone(), fresh.ring.entries, rings)
        # Tails start as zeros, so the delayed tokens are kept as differences from the initial ones.
        recent, listener = tails or (0 * fresh.recent.float(), fresh.listener[:, None])
        state = State(ring, fresh.recent + recent.long(), listener[:, 0].clone())
        probabilities = predictions_of(self.lm(inputs, state))
        tails = [(state.recent - fresh.recent).float(), state.listener[:, None]]
        return [probabilities], tails, ring.new
