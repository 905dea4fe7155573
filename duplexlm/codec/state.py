"""What a Mimi stream remembers between steps."""

from dataclasses import dataclass

import torch
from torch import Tensor

CONTEXT = 250  # Transformer steps at 25 Hz: ten seconds.


@dataclass
class StreamState:
    """Batch first, and all zeros at the start, so zeroing a slot's rows resets that stream."""

    position: Tensor  # [B], in transformer steps
    tails: list[Tensor]  # each convolution's last inputs, [B, T, D]
    rings: list[Tensor]  # keys and values, [B, H, CONTEXT, 64]; step p is at p % CONTEXT

    def advance(self, tails: list[Tensor], entries: list[Tensor]) -> None:
        """Take in one step's results, in place. Only the new keys and values are copied."""
        torch._foreach_copy_(self.tails, tails)
        if not entries:
            return
        steps, context = entries[0].shape[2], self.rings[0].shape[2]
        if steps > context:
            entries = [entry[:, :, -context:] for entry in entries]
        kept = torch.arange(max(0, steps - context), steps, device=self.position.device)
        index = ((self.position[:, None] + kept) % context)[:, None, :, None].expand_as(entries[0])
        for ring, entry in zip(self.rings, entries, strict=True):
            ring.scatter_(2, index, entry)
        self.position += steps


class Carry:
    """Hands each layer its part of the old state, in call order, and collects what is new.

    With empty lists it stands for the start of a stream.
    """

    def __init__(self, tails: list[Tensor], rings: list[Tensor]) -> None:
        self._tails, self._rings = tails, rings
        self.tails: list[Tensor] = []
        self.entries: list[Tensor] = []

    def extend(self, x: Tensor, length: int) -> Tensor:
        """Put the previous `length` steps before `x` [B, T, D]."""
        if self._tails:
            past = self._tails[len(self.tails)]
        else:
            past = x.new_zeros(x.shape[0], length, x.shape[2])
        window = torch.cat([past, x], dim=1)
        self.tails.append(window[:, -length:])
        return window

    def ring_for(self, entry: Tensor) -> Tensor:
        """The ring that `entry` [B, H, T, 64] will be written to after this step."""
        self.entries.append(entry)
        if self._rings:
            return self._rings[len(self.entries) - 1]
        return entry.new_zeros(*entry.shape[:2], CONTEXT, entry.shape[3])
