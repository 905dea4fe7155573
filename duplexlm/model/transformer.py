"""The transformer that runs over time, and over codebooks. Tensor names follow Moshi's."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from duplexlm.model.config import TransformerConfig


@dataclass
class KVRing:
    """Fixed-size keys and values. Step p lives in slot p % context."""

    position: Tensor  # [B]
    entries: Tensor  # [B, layers, 2, H, context, D / H]

    def store(self, layer: int, slots: Tensor, *pair: Tensor) -> list[Tensor]:
        """Take in a step's key and value, and return all the layer's keys and values."""
        index = slots[:, None, :, None].expand_as(pair[0])
        return [self.entries[:, layer, n].scatter_(2, index, new) for n, new in enumerate(pair)]


_Store = Callable[[Tensor, Tensor], list[Tensor]]


class RMSNorm(nn.Module):
    def __init__(self, dim: int) -> None:
        super().__init__()
        self.alpha = nn.Parameter(torch.ones(1, 1, dim))

    def forward(self, x: Tensor) -> Tensor:
        return F.rms_norm(x.float(), x.shape[-1:], self.alpha[0, 0].float(), 1e-8).to(x.dtype)


class Gating(nn.Module):
    def __init__(self, dim: int, hidden: int) -> None:
        super().__init__()
        self.linear_in = nn.Linear(dim, 2 * hidden, bias=False)
        self.linear_out = nn.Linear(hidden, dim, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        gate, value = self.linear_in(x).chunk(2, dim=-1)
        return self.linear_out(F.silu(gate) * value)


@dataclass(frozen=True)
class _Place:
    """Where a call's steps sit in their sequences. The same for every layer."""

    first_step: int  # picks the weights, where each step has its own
    visible: Tensor  # [B, 1, T, keys]
    rotation: tuple[Tensor, Tensor] | None


def _per_step(modules: nn.ModuleList, x: Tensor, first_step: int) -> Tensor:
    if len(modules) == 1:
        return modules[0](x)
    return torch.stack([modules[first_step + t](x[:, t]) for t in range(x.shape[1])], dim=1)


def _rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    even, odd = x.float().unflatten(-1, (-1, 2)).unbind(-1)
    rotated = torch.stack([even * cos - odd * sin, odd * cos + even * sin], dim=-1)
    return rotated.flatten(-2).to(x.dtype)


class Attention(nn.Module):
    def __init__(self, config: TransformerConfig, steps: int) -> None:
        super().__init__()
        self.heads, dim = config.heads, config.dim
        self.in_projs = nn.ModuleList(nn.Linear(dim, 3 * dim, bias=False) for _ in range(steps))
        self.out_projs = nn.ModuleList(nn.Linear(dim, dim, bias=False) for _ in range(steps))

    def forward(self, x: Tensor, place: _Place, store: _Store | None) -> Tensor:
        qkv = _per_step(self.in_projs, x, place.first_step)
        q, k, v = rearrange(qkv, "b t (n h d) -> n b h t d", n=3, h=self.heads)
        if place.rotation:
            q, k = _rotate(q, *place.rotation), _rotate(k, *place.rotation)
        if store:
            k, v = store(k, v)
        heard = F.scaled_dot_product_attention(q, k, v, place.visible)
        return _per_step(self.out_projs, rearrange(heard, "b h t d -> b t (h d)"), place.first_step)


class Layer(nn.Module):
    def __init__(self, config: TransformerConfig, steps: int) -> None:
        super().__init__()
        self.norm1, self.norm2 = RMSNorm(config.dim), RMSNorm(config.dim)
        self.self_attn = Attention(config, steps)
        gatings = [Gating(config.dim, config.hidden) for _ in range(steps)]
        self.gating = nn.ModuleList(gatings) if steps > 1 else gatings[0]

    def forward(self, x: Tensor, place: _Place, store: _Store | None) -> Tensor:
        x = x + self.self_attn(self.norm1(x), place, store)
        if isinstance(self.gating, nn.ModuleList):
            return x + _per_step(self.gating, self.norm2(x), place.first_step)
        return x + self.gating(self.norm2(x))


class Transformer(nn.Module):
    """With `steps` above one, each of that many steps has weights of its own."""

    def __init__(self, config: TransformerConfig, steps: int = 1) -> None:
        super().__init__()
        self.config = config
        self.layers = nn.ModuleList(Layer(config, steps) for _ in range(config.layers))

    def new_ring(self, batch: int) -> KVRing:
        c, weight = self.config, next(self.parameters())
        entries = weight.new_zeros(batch, c.layers, 2, c.heads, c.context, c.dim // c.heads)
        return KVRing(torch.zeros(batch, dtype=torch.long, device=weight.device), entries)

    def forward(self, x: Tensor, ring: KVRing | None = None, first_step: int = 0) -> Tensor:
        """Whole sequences [B, T, D]; or with a ring, which it updates, their next single step."""
        context = self.config.context
        if ring is None:
            query_at = torch.arange(x.shape[1], device=x.device)[None]
            key_at = query_at
        elif x.shape[1] == 1:
            query_at = ring.position[:, None].clone()
            key_at = query_at - (query_at - torch.arange(context, device=x.device)) % context
            ring.position += 1
        else:
            raise ValueError(f"a ring takes one step at a time, not {x.shape[1]}")
        age = query_at[:, :, None] - key_at[:, None, :]
        visible = (age >= 0) & (age < context) & (key_at[:, None, :] >= 0)
        slots = query_at % context
        place = _Place(first_step, visible[:, None], self._rotation(query_at))
        for index, layer in enumerate(self.layers):
            x = layer(x, place, partial(ring.store, index, slots) if ring else None)
        return x

    def _rotation(self, positions: Tensor) -> tuple[Tensor, Tensor] | None:
        if not self.config.rotary:
            return None
        pairs = self.config.dim // self.config.heads // 2
        exponents = torch.arange(pairs, device=positions.device) / pairs
        angles = positions[:, None, :, None] * self.config.max_period**-exponents
        return angles.cos(), angles.sin()
