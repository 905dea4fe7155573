"""Mimi's causal layers, channels last, so that every convolution is one matrix product.

Any number of whole frames may go in at once. Sizes are constants wherever they can be, since an
exported graph would work out any other on every step.
"""

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from duplexlm.codec.state import CONTEXT, Carry

WIDTH = 512
HEADS = 8
_HEAD = WIDTH // HEADS


def elu(x: Tensor) -> Tensor:
    # Both runtimes vectorise exp, but not the expm1 inside their own ELU.
    return torch.maximum(x, x.clamp(max=0).exp() - 1)


class Conv(nn.Module):
    """A causal convolution whose kernel is a multiple of its stride."""

    def __init__(self, inputs: int, outputs: int, kernel: int, stride: int = 1, bias: bool = True):
        super().__init__()
        self.kernel, self.stride = kernel, stride
        self.linear = nn.Linear(inputs * kernel, outputs, bias=bias)
        self._narrows = outputs < inputs * stride and inputs < WIDTH

    def forward(self, x: Tensor, carry: Carry) -> Tensor:
        return self.valid(carry.extend(x, self.kernel - self.stride))

    def valid(self, window: Tensor) -> Tensor:
        taps = self.kernel // self.stride
        blocks = window.reshape(window.shape[0], -1, self.linear.in_features // taps)
        shifts = [slice(i, i + 1 - taps or None) for i in range(taps)]
        if not self._narrows:
            return self.linear(torch.cat([blocks[:, shift] for shift in shifts], dim=-1))
        # The outputs are the smaller thing to shift, and copying is most of these layers' work.
        weights = self.linear.weight.split(self.linear.in_features // taps, dim=1)
        terms = [F.linear(blocks, w)[:, shift] for w, shift in zip(weights, shifts, strict=True)]
        return sum(terms[1:], terms[0]) + self.linear.bias


class TransposedConv(nn.Module):
    """Kernel 2 x stride: each block of outputs depends on two inputs."""

    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.outputs = outputs
        self.conv = Conv(inputs, outputs * stride, kernel=2)

    def forward(self, x: Tensor, carry: Carry) -> Tensor:
        return self.conv(x, carry).reshape(x.shape[0], -1, self.outputs)


class Residual(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.narrow = Conv(channels, channels // 2, kernel=3)
        self.widen = nn.Linear(channels // 2, channels)

    def forward(self, x: Tensor, carry: Carry) -> Tensor:
        return x + self.widen(elu(self.narrow(elu(x), carry)))


class TransformerLayer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH, bias=False)
        self.out = nn.Linear(WIDTH, WIDTH, bias=False)
        self.fc1 = nn.Linear(WIDTH, 4 * WIDTH, bias=False)
        self.fc2 = nn.Linear(4 * WIDTH, WIDTH, bias=False)

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor, mask: Tensor, carry: Carry) -> Tensor:
        qkv = self.qkv(self.norm1(x)).reshape(x.shape[0], -1, 3 * HEADS, _HEAD)
        qk, v = qkv.transpose(1, 2).split([2 * HEADS, HEADS], dim=1)
        q, k = (qk * cos + qk.roll(_HEAD // 2, -1) * sin).split([HEADS, HEADS], 1)  # [B, H, T, 64]
        scores = torch.cat(
            [_times_ring(q, carry.ring_for(k), transposed=True), q @ k.transpose(2, 3)], dim=-1
        )
        weights = (scores * _HEAD**-0.5 + mask).softmax(dim=-1)
        heard = _times_ring(weights[..., :CONTEXT], carry.ring_for(v)) + weights[..., CONTEXT:] @ v
        x = x + self.out(heard.transpose(1, 2).reshape(x.shape[0], -1, WIDTH))
        return x + self.fc2(F.gelu(self.fc1(self.norm2(x))))


class MimiTransformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.ModuleList(TransformerLayer() for _ in range(8))

    def forward(self, x: Tensor, start: Tensor, carry: Carry) -> Tensor:
        """`start` [B] is the position of x's first step in each stream."""
        query_at = start[:, None] + torch.arange(x.shape[1], device=x.device)
        newest = start[:, None] - 1
        ring_at = newest - (newest + CONTEXT - torch.arange(CONTEXT, device=x.device)) % CONTEXT
        key_at = torch.cat([ring_at, query_at], dim=1)
        age = query_at[:, :, None] - key_at[:, None, :]
        visible = (age >= 0) & (age < CONTEXT) & (key_at[:, None, :] >= 0)
        mask = torch.where(visible, 0.0, -1e9)[:, None].to(x.dtype)
        half = _HEAD // 2
        frequencies = 1 / 10_000 ** (torch.arange(half, device=x.device) / half)
        angles = rearrange(query_at.float(), "b t -> b 1 t 1") * frequencies
        cos, sin = angles.cos().to(x.dtype), angles.sin().to(x.dtype)
        cos, sin = torch.cat([cos, cos], dim=-1), torch.cat([-sin, sin], dim=-1)
        for layer in self.layers:
            x = layer(x, cos, sin, mask, carry)
        return x


def _times_ring(x: Tensor, ring: Tensor, transposed: bool = False) -> Tensor:
    if not torch.jit.is_tracing():
        return x @ (ring.mT if transposed else ring)
    # ONNX Runtime repacks the whole ring for a matrix, but reads it in place for a vector.
    ring = ring[:, :, None]
    product = x[..., None, :] @ (ring.transpose(3, 4) if transposed else ring)
    return product.reshape(x.shape[0], HEADS, -1, CONTEXT if transposed else _HEAD)
