"""How the user's words reach the model: as one vector on one tick, and as how they end."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from duplexlm.model.features import BUCKETS, Ending, WordFeatures

Words = tuple[Tensor, Tensor | None]  # hashes [N, L], and meanings [N, width] if there are any
_WIDTH = 24
_MEANING_GAIN = 8  # A vector of length 1 has small values.


def pad_features(rows: Sequence[WordFeatures]) -> Words:
    """Zeros stand for what a row lacks."""
    longest = max((len(row.hashes) for row in rows), default=1)
    padded = [row.hashes + (0,) * (longest - len(row.hashes)) for row in rows]
    hashes = torch.tensor(padded, dtype=torch.long).reshape(len(rows), longest)
    if not (width := max((len(row.meaning) for row in rows), default=0)):
        return hashes, None
    return hashes, torch.tensor([row.meaning or (0.0,) * width for row in rows])


def meaning_layers(width: int, dim: int) -> nn.Module:
    """They give zeros at first, and so can be added to a trained model."""
    layers = nn.Linear(width, dim, bias=False), nn.GELU(), nn.Linear(dim, dim, bias=False)
    nn.init.zeros_(layers[-1].weight)
    return nn.Sequential(*layers)


class WordEncoder(nn.Module):
    def __init__(self, dim: int, meaning_width: int = 0) -> None:
        super().__init__()
        self.dim = dim
        self.table = nn.Parameter(torch.randn(BUCKETS, _WIDTH) * 0.01)
        self.mix = nn.Sequential(nn.Linear(2 * _WIDTH, dim), nn.GELU(), nn.Linear(dim, dim))
        self.meaning = meaning_layers(meaning_width, dim) if meaning_width else None

    def forward(self, features: Tensor, meanings: Tensor | None = None) -> Tensor:
        """What `pad_features` gives -> [N, D]"""
        present = (features > 0)[..., None]
        vectors = F.embedding(features, self.table) * present * 10
        pooled = vectors.sum(dim=1) / present.sum(dim=1).clamp(min=1).sqrt()
        highest = vectors.masked_fill(~present, -torch.inf).amax(dim=1).nan_to_num(neginf=0)
        mixed = self.mix(torch.cat([pooled, highest], dim=-1))
        if self.meaning is None or meanings is None:
            return mixed
        return mixed + self.meaning(_MEANING_GAIN * meanings)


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
