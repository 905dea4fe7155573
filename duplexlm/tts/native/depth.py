"""One frame of a plan to Mimi's latent: a few codes one by one, and then the rest as a vector.

The codes commit it to one sound, where a mean of all likely ones would be muffled. Later codes are
too hard to guess, and sound rougher than the mean. One network serves every step. It reads and
scores codes through Mimi's own vectors, since learned tables would memorise a small corpus. A
frame's vector is its semantic half, then its acoustic half. Shapes: rows N, codebooks K.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from duplexlm.codec.codes import CARDINALITY, CODEBOOKS
from duplexlm.codec.mimi import Quantizer, Step, Streaming
from duplexlm.tts.native.block import Block
from duplexlm.tts.native.config import VoiceConfig

HALF = 256
PAST_FRAMES = 2
CHOSEN_CODES = 5


class Depth(Streaming, nn.Module):
    """A plan [B, 1, D] -> codes [B, 1, K] and the latent. Its one tail holds the last frames."""

    books: Tensor
    half_norms: Tensor
    mean: Tensor
    scale: Tensor
    to_latent: Tensor

    def __init__(self, config: VoiceConfig) -> None:
        super().__init__()
        width = config.depth_width
        self.register_buffer("mean", torch.zeros(2, HALF))
        self.register_buffer("scale", torch.ones(2, 1))
        self.frame = nn.Sequential(
            nn.Linear(config.plan_width + PAST_FRAMES * 2 * HALF, width), Block(width, 2 * width)
        )
        self.chosen = nn.Linear(2 * HALF, width)
        self.steps = nn.Parameter(torch.randn(CODEBOOKS, width) * 0.3)
        self.layers = nn.Sequential(
            Block(width, 3 * width // 2), Block(width, 3 * width // 2), nn.LayerNorm(width)
        )
        self.rest = nn.Linear(width, 2 * HALF)
        self.query = nn.Linear(width, HALF)
        self.sharpness = nn.Linear(width, 1)
        self.prior = nn.Parameter(torch.zeros(CODEBOOKS, CARDINALITY))
        nn.init.zeros_(self.query.weight)

    def use_codebooks(self, quantizer: Quantizer) -> None:
        """Mimi's, which the checkpoint does not repeat."""
        semantic, acoustic = quantizer.centroids[:1], quantizer.centroids[1:].clone()
        acoustic[0] -= self.mean[1]
        books = torch.cat([(semantic - self.mean[0]) / self.scale[0], acoustic / self.scale[1]])
        self.register_buffer("books", books, persistent=False)
        self.register_buffer("half_norms", books.square().sum(-1) / 2, persistent=False)
        to_latent = torch.cat([weight.T for weight in quantizer.outputs.parameters()])
        self.register_buffer("to_latent", to_latent, persistent=False)

    def forward(
        self, x: Tensor, position: Tensor, tails: list[Tensor], rings: list[Tensor]
    ) -> Step:
        past = tails[0] if tails else x.new_zeros(x.shape[0], PAST_FRAMES, 2 * HALF)
        context, codes = self.context(x, past[:, None]), []
        halves = [x.new_zeros(x.shape[0], 1, HALF)] * 2
        for k in range(CHOSEN_CODES):
            thought = self.think(context, torch.cat(halves, dim=-1), k)
            codes.append(self.logits(thought, self.rest(thought), k).argmax(-1))
            halves[min(k, 1)] = halves[min(k, 1)] + F.embedding(codes[-1], self.books[k])
        rest = self.rest(self.think(context, torch.cat(halves, dim=-1), CHOSEN_CODES))[..., HALF:]
        frame = torch.cat([halves[0], halves[1] + rest], dim=-1)
        for k in range(CHOSEN_CODES, CODEBOOKS):  # The transformer hears itself through all eight.
            codes.append((rest @ self.books[k].T - self.half_norms[k]).argmax(-1))
            rest = rest - F.embedding(codes[-1], self.books[k])
        unscaled = frame * self.scale.expand(2, HALF).flatten() + self.mean.flatten()
        past = torch.cat([past[:, 1:], frame], dim=1)
        return [torch.stack(codes, dim=-1), unscaled @ self.to_latent], [past], []

    def vector(self, codes: Tensor) -> Tensor:
        """The frame [N, 512] as far as these first codes [N, k] tell it."""
        halves = [codes.new_zeros(len(codes), HALF, dtype=self.books.dtype)] * 2
        for k in range(codes.shape[1]):
            halves[min(k, 1)] = halves[min(k, 1)] + F.embedding(codes[:, k], self.books[k])
        return torch.cat(halves, dim=-1)

    def context(self, plan: Tensor, past: Tensor) -> Tensor:
        """`past` [N, 2, 512] holds the last frames' vectors, or zeros where they are unknown."""
        return self.frame(torch.cat([plan, past.flatten(-2)], dim=-1))

    def think(self, context: Tensor, vector: Tensor, k: int | Tensor) -> Tensor:
        return self.layers(context + self.chosen(vector) + self.steps[k])

    def logits(self, thought: Tensor, rest: Tensor, k: int) -> Tensor:
        """Codes near the `rest` of the frame are likely."""
        sharpness = (self.sharpness(thought) / 4 - 1.2).sigmoid()
        query = sharpness * rest.chunk(2, dim=-1)[min(k, 1)] + self.query(thought)
        return query @ self.books[k].T - sharpness * self.half_norms[k] + self.prior[k]
