"""How the user's recognised words reach the model: one vector, on one tick."""

import re
import zlib
from itertools import pairwise
from typing import Literal

import regex
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from duplexlm._language import UNSPACED

BUCKETS = 32_768
_WIDTH = 24
_MOST_WORDS = 40

# When the words were said: in the user's own turn, making the model stop, or while it talked on.
Context = Literal["turn", "interruption", "overlap"]


def split_words(text: str) -> list[str]:
    """In a script without spaces, each letter counts as one."""
    spaced = regex.sub(rf"{UNSPACED}\p{{M}}*", r" \g<0> ", re.sub("['’]", "", text.casefold()))
    return regex.findall(r"[\p{L}\p{N}_][\p{L}\p{N}\p{M}_]*", spaced)[-_MOST_WORDS:]


def hashed(features: list[str]) -> list[int]:
    return [1 + zlib.crc32(feature.encode()) % (BUCKETS - 1) for feature in features]


def word_features(text: str, context: Context = "turn") -> list[int]:
    """Hashed words and pairs of words, which need no vocabulary in any language."""
    words = split_words(text)
    pairs = [f"{a} {b}" for a, b in pairwise(["<start>", *words, "<end>"])]
    return hashed([*words, *pairs, f"<length {len(words).bit_length()}>", f"<{context}>"])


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
