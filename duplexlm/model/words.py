"""How the user's words reach the model: as one vector on one tick, and as how they end."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from duplexlm.model.features import BUCKETS, Ending

_WIDTH = 24


def pad_features(rows: list[list[int]]) -> Tensor:
    longest = max(map(len, rows), default=1)
    padded = [row + [0] * (longest - len(row)) for row in rows]
    return torch.tensor(padded, dtype=torch.long).reshape(len(rows), longest)


class WordEncoder(nn.Module):
    def __init__(self, dim: int) -> None:
        super().__init__()
        self.dim = dim
        self.table = nn.Parameter(torch.randn(BUCKETS, _WIDTH) * 0.01)
        self.mix = nn.Sequential(nn.Linear(2 * _WIDTH, dim), nn.GELU(), nn.Linear(dim, dim))

    def forward(self, features: Tensor) -> Tensor:
        """[N, L], padded with zeros -> [N, D]"""
        present = (features > 0)[..., None]
        vectors = F.embedding(features, self.table) * present * 10
        pooled = vectors.sum(dim=1) / present.sum(dim=1).clamp(min=1).sqrt()
        return self.mix(torch.cat([pooled, vectors.amax(dim=1)], dim=-1))


class EndingReader(nn.Module):
    """Vectors for a reading of the user's words, and a reader of hashes for where there is none.

    The reader learns from text alone, in any language, and gives a reading's first three values.
    """

    def __init__(self, dim: int, width: int = len(Ending)) -> None:
        super().__init__()
        self.table = nn.Parameter(torch.zeros(BUCKETS, len(Ending)))
        # Zeros, so that a model that was trained without endings ignores them.
        self.vectors = nn.Parameter(torch.zeros(width, dim))

    def logits(self, features: Tensor) -> Tensor:
        """[..., ENDING_FEATURES] -> [..., endings]"""
        return (F.embedding(features, self.table) * (features > 0)[..., None]).sum(dim=-2) * 3

    def forward(self, features: Tensor) -> Tensor:
        reading = self.logits(features).detach().softmax(dim=-1) * (features[..., :1] > 0)
        return self.embed(reading)

    def embed(self, reading: Tensor) -> Tensor:
        return 3 * reading @ self.vectors[: reading.shape[-1]]
