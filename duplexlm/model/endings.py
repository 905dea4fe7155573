"""How the last words before a silence reach the model: as a reading of how they end."""

import re
from enum import IntEnum
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from duplexlm.model.words import BUCKETS, hashed, split_words

ENDING_FEATURES = 12
READING_WIDTH = 9  # the completion head's four chances, four kinds of last mark, and certainty
_RECENT_WORDS = 7


class Ending(IntEnum):
    FINISHED = 0
    UNFINISHED = 1
    HOLD = 2  # asks for time, as "let me check" does


def ending_features(text: str) -> list[int]:
    """Always `ENDING_FEATURES` long, and all zeros if there are no words."""
    words = split_words(re.sub(r"\d+", "0", text))
    if not words:
        return [0] * ENDING_FEATURES
    recent = ["<start>", *words][-_RECENT_WORDS:]
    features = [
        *(f"{' '.join(recent[-count:])} <end>" for count in (1, 2, 3)),
        *(f"{a} {b}" for a, b in pairwise(recent)),
        f"{recent[-2]} * <end>",
        f"*{words[-1][-2:]} <end>",
        "<any>",
    ]
    return hashed(features) + [0] * (ENDING_FEATURES - len(features))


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
