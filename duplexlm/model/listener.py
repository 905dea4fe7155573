"""What the model makes of the user's words alone, which leaves a conversation's state as it is."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from sentencepiece import SentencePieceProcessor

from duplexlm.model.config import ModelConfig
from duplexlm.model.moves import Move


@dataclass(frozen=True)
class Listener:
    config: ModelConfig
    tokenizer: SentencePieceProcessor
    read: Callable[[NDArray], Sequence[NDArray]]  # `WordsReader`, on any runtime

    def vector(self, features: list[int]) -> NDArray:
        return self.read(np.array([features]))[0][0]

    def would_delegate(self, features: list[int]) -> bool:
        return self.read(np.array([features]))[1].item() > self.config.thresholds.delegate

    def choose_move(self, features: list[int]) -> Move:
        """About words that it does not delegate."""
        return list(Move)[self.read(np.array([features]))[2].argmax()]
