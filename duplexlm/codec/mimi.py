"""Mimi's encoder and decoder. Modules hold weights only; the caller holds the state."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from duplexlm.codec.codes import CARDINALITY, CODEBOOKS
from duplexlm.codec.layers import WIDTH, Conv, MimiTransformer, Residual, TransposedConv, elu
from duplexlm.codec.state import CONTEXT, Carry, StreamState

STRIDES = (4, 5, 6, 8)
_CODE_WIDTH = 256

# What a step returns: its outputs, the convolutions' new tails, and new keys and values.
Step = tuple[list[Tensor], list[Tensor], list[Tensor]]


class Streaming:
    """Feeds a stream piece by piece through `forward`, whichever runtime provides that."""

    ring_length = CONTEXT

    def forward(
        self, x: Tensor, position: Tensor, tails: list[Tensor], rings: list[Tensor]
    ) -> Step:
        raise NotImplementedError

    def step(self, x: Tensor, state: StreamState | None = None) -> tuple[list[Tensor], StreamState]:
        """Continue `state` in place, or start a stream without one."""
        if state is None:
            start = torch.zeros(len(x), dtype=torch.long, device=x.device)
            outputs, tails, entries = self.forward(x, start, [], [])
            rings = [e.new_zeros(*e.shape[:2], self.ring_length, e.shape[3]) for e in entries]
            state = StreamState(start, [tail.new_zeros(tail.shape) for tail in tails], rings)
        else:
            outputs, tails, entries = self.forward(x, state.position, state.tails, state.rings)
        state.advance(tails, entries)
        return outputs, state


class Quantizer(nn.Module):
    """One semantic codebook and a chain of acoustic ones, both applied to the same latent."""

    def __init__(self, codebooks: int = CODEBOOKS) -> None:
        super().__init__()
        self.centroids = nn.Parameter(torch.empty(codebooks, CARDINALITY, _CODE_WIDTH))
        self.half_norms = nn.Parameter(torch.empty(codebooks, CARDINALITY))
        self.inputs = nn.ModuleList(nn.Linear(WIDTH, _CODE_WIDTH, bias=False) for _ in range(2))
        self.outputs = nn.ModuleList(nn.Linear(_CODE_WIDTH, WIDTH, bias=False) for _ in range(2))

    def encode(self, latent: Tensor) -> Tensor:
        codes = []
        for k in range(len(self.centroids)):
            if k < len(self.inputs):
                residual = self.inputs[k](latent)
            code = (residual @ self.centroids[k].T - self.half_norms[k]).argmax(dim=-1)
            residual = residual - F.embedding(code, self.centroids[k])
            codes.append(code)
        return torch.stack(codes, dim=-1)  # [B, T, K]

    def decode(self, codes: Tensor) -> Tensor:
        semantic, *acoustic = (
            F.embedding(codes[..., k], self.centroids[k]) for k in range(codes.shape[-1])
        )
        return self.outputs[0](semantic) + self.outputs[1](torch.stack(acoustic).sum(dim=0))


class Encoder(Streaming, nn.Module):
    """Whole frames [B, 1920 T] -> codes [B, T, K] and unquantised latents [B, T, D]."""

    def __init__(self) -> None:
        super().__init__()
        self.first = Conv(1, 64, kernel=7)
        self.blocks = nn.ModuleList(Residual(64 << i) for i in range(len(STRIDES)))
        self.strided = nn.ModuleList(
            Conv(64 << i, 128 << i, 2 * stride, stride) for i, stride in enumerate(STRIDES)
        )
        self.last = Conv(1024, WIDTH, kernel=3)
        self.transformer = MimiTransformer()
        self.downsample = Conv(WIDTH, WIDTH, kernel=4, stride=2, bias=False)
        self.quantizer = Quantizer()

    def forward(
        self, x: Tensor, position: Tensor, tails: list[Tensor], rings: list[Tensor]
    ) -> Step:
        carry = Carry(tails, rings)
        x = self.half_frames(x, position, carry)
        # Unlike every other layer, this one starts from copies of its first input.
        past = torch.where(position[:, None, None] == 0, x[:, :1], carry.extend(x, 2)[:, :2])
        latent = self.downsample.valid(torch.cat([past, x], dim=1)).float()
        return [self.quantizer.encode(latent), latent], carry.tails, carry.entries

    def half_frames(self, x: Tensor, position: Tensor, carry: Carry) -> Tensor:
        """[B, 2 T, D]: a frame's latent is made from its own two and the two before."""
        x = self.first(x[..., None].to(self.first.linear.weight.dtype), carry)
        for block, strided in zip(self.blocks, self.strided, strict=True):
            x = strided(elu(block(x, carry)), carry)
        return self.transformer(self.last(elu(x), carry), position, carry)


class Decoder(Streaming, nn.Module):
    """Codes [B, T, K], or the vectors [B, T, D] that they stand for, -> audio [B, 1920 T]."""

    def __init__(self, codebooks: int = CODEBOOKS) -> None:
        super().__init__()
        self.quantizer = Quantizer(codebooks)
        self.upsample = nn.Parameter(torch.empty(4, WIDTH))
        self.transformer = MimiTransformer()
        self.first = Conv(WIDTH, 1024, kernel=7)
        self.strided = nn.ModuleList(
            TransposedConv(1024 >> i, 512 >> i, stride) for i, stride in enumerate(STRIDES[::-1])
        )
        self.blocks = nn.ModuleList(Residual(512 >> i) for i in range(len(STRIDES)))
        self.last = Conv(64, 1, kernel=3)

    def forward(
        self, x: Tensor, position: Tensor, tails: list[Tensor], rings: list[Tensor]
    ) -> Step:
        carry = Carry(tails, rings)
        latent = x if x.is_floating_point() else self.quantizer.decode(x)
        window = carry.extend(latent.to(self.upsample.dtype), 1)[:, :, None]
        x = (window[:, 1:] * self.upsample[:2] + window[:, :-1] * self.upsample[2:]).flatten(1, 2)
        x = self.first(self.transformer(x, position, carry), carry)
        for strided, block in zip(self.strided, self.blocks, strict=True):
            x = block(strided(elu(x), carry), carry)
        return [self.last(elu(x), carry)[..., 0].float()], carry.tails, carry.entries
