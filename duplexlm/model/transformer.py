"""The transformer that runs over time, and over codebooks. Tensor names follow Moshi's."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from duplexlm.model.config import TransformerConfig


@dataclass
class KVRing:
    """Fixed-size keys and values. The first `pinned` steps stay; later ones share the rest."""

    position: Tensor  # [B]
    entries: Tensor  # [B, layers, 2, H, context, D / H]
    pinned: Tensor | None = field(default=None, kw_only=True)  # [B]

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
        if torch.jit.is_tracing():  # The export has no such operator.
            return x * (x.square().mean(-1, keepdim=True) + 1e-8).rsqrt() * self.alpha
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
class _Positions:
    """Where a call's steps sit in their sequences. The same for every layer."""

    first_step: int  # picks the weights, where each step has its own
    visible: Tensor  # [B, 1, T, keys]
    rotation: tuple[Tensor, Tensor] | None
    # Which keys are pinned, and the rotation of the queries that read those.
    pins: tuple[Tensor, tuple[Tensor, Tensor]] | None = None


def _per_step(modules: nn.ModuleList, x: Tensor, first_step: int) -> Tensor:
    if len(modules) == 1:
        return modules[0](x)
    return torch.stack([modules[first_step + t](x[:, t]) for t in range(x.shape[1])], dim=1)


def _rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    even, odd = x.float().unflatten(-1, (-1, 2)).unbind(-1)
    rotated = torch.stack([even * cos - odd * sin, odd * cos + even * sin], dim=-1)
    return rotated.flatten(-2).to(x.dtype)


class SelfAttention(nn.Module):
    def __init__(self, config: TransformerConfig, steps: int) -> None:
        super().__init__()
        self.heads, dim = config.heads, config.dim
        self.in_projs = nn.ModuleList(nn.Linear(dim, 3 * dim, bias=False) for _ in range(steps))
        self.out_projs = nn.ModuleList(nn.Linear(dim, dim, bias=False) for _ in range(steps))

    def forward(self, x: Tensor, positions: _Positions, store: _Store | None) -> Tensor:
        qkv = _per_step(self.in_projs, x, positions.first_step)
        q, k, v = rearrange(qkv, "b t (n h d) -> n b h t d", n=3, h=self.heads)
        unrotated = q
        if positions.rotation:
            q, k = _rotate(q, *positions.rotation), _rotate(k, *positions.rotation)
        if store:
            k, v = store(k, v)
        if positions.pins:
            is_pinned, rotation = positions.pins
            both = torch.cat([q, _rotate(unrotated, *rotation)], dim=2) * q.shape[-1] ** -0.5
            rolling, pinned = (both @ k.mT).float().chunk(2, dim=2)
            scores = torch.where(is_pinned, pinned, rolling).where(positions.visible, -torch.inf)
            attended = scores.softmax(-1).to(v.dtype) @ v
        else:
            attended = F.scaled_dot_product_attention(q, k, v, positions.visible)
        attended = rearrange(attended, "b h t d -> b t (h d)")
        return _per_step(self.out_projs, attended, positions.first_step)


class Layer(nn.Module):
    def __init__(self, config: TransformerConfig, steps: int) -> None:
        super().__init__()
        self.norm1, self.norm2 = RMSNorm(config.dim), RMSNorm(config.dim)
        self.self_attn = SelfAttention(config, steps)
        gatings = [Gating(config.dim, config.hidden) for _ in range(steps)]
        self.gating = nn.ModuleList(gatings) if steps > 1 else gatings[0]

    def forward(self, x: Tensor, positions: _Positions, store: _Store | None) -> Tensor:
        x = x + self.self_attn(self.norm1(x), positions, store)
        if isinstance(self.gating, nn.ModuleList):
            return x + _per_step(self.gating, self.norm2(x), positions.first_step)
        return x + self.gating(self.norm2(x))


class Transformer(nn.Module):
    """With `steps` above one, each of that many steps has weights of its own."""

    def __init__(self, config: TransformerConfig, steps: int = 1) -> None:
        super().__init__()
        self.config, self.recomputes = config, False  # to save memory in training
        self.layers = nn.ModuleList(Layer(config, steps) for _ in range(config.layers))

    def new_ring(self, batch: int) -> KVRing:
        c, weight = self.config, next(self.parameters())
        entries = weight.new_zeros(batch, c.layers, 2, c.heads, c.context, c.dim // c.heads)
        return KVRing(torch.zeros(batch, dtype=torch.long, device=weight.device), entries)

    def forward(self, x: Tensor, ring: KVRing | None = None, first_step: int = 0) -> Tensor:
        """Whole sequences [B, T, D]; or with a ring, which it updates, their next single step."""
        context, pins = self.config.context, None
        if ring is None:
            query_at = key_at = slots = torch.arange(x.shape[1], device=x.device)[None]
        elif x.shape[1] == 1:
            query_at, every = ring.position[:, None].clone(), torch.arange(context, device=x.device)
            kept = 0 if ring.pinned is None else ring.pinned[:, None]
            key_at = query_at - (query_at - every) % (context - kept)
            key_at = key_at.where(key_at >= kept, -1)
            slots = kept + (query_at - kept) % (context - kept)
            if ring.pinned is not None:  # A prompt's last step is read here, not in the prefix.
                slots = slots.where(query_at >= kept, query_at)
            ring.position += 1
            # To the pinned steps it stays one context on, since it never learned to look further.
            if ring.pinned is not None and (
                rotation := self._rotation(query_at.clamp(max=context - 1))
            ):
                key_at = key_at.where(every >= kept, query_at)
                pins = (every < kept)[:, None, None], rotation
        else:
            raise ValueError(f"a ring takes one step at a time, not {x.shape[1]}")
        age = query_at[:, :, None] - key_at[:, None, :]
        visible = (age >= 0) & (age < context) & (key_at[:, None, :] >= 0)
        positions = _Positions(first_step, visible[:, None], self._rotation(query_at), pins)
        for index, layer in enumerate(self.layers):
            if self.recomputes and torch.is_grad_enabled():
                x = checkpoint(layer, x, positions, None, use_reentrant=False)
            else:
                x = layer(x, positions, partial(ring.store, index, slots) if ring else None)
        return x

    def read_prefix(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """A whole sequence's outputs, and the entries that it would leave in a ring."""
        at, entries = torch.arange(x.shape[1], device=x.device), list[Tensor]()

        def keep(*pair: Tensor) -> list[Tensor]:
            entries.append(torch.stack(pair, dim=1))
            return list(pair)

        positions = _Positions(0, (at[:, None] >= at)[None, None], self._rotation(at[None]))
        for layer in self.layers:
            x = layer(x, positions, keep)
        return x, torch.stack(entries, dim=1)

    def _rotation(self, positions: Tensor) -> tuple[Tensor, Tensor] | None:
        if not self.config.rotary:
            return None
        pairs = self.config.dim // self.config.heads // 2
        exponents = torch.arange(pairs, device=positions.device) / pairs
        angles = positions[:, None, :, None] * self.config.max_period**-exponents
        return angles.cos(), angles.sin()
