"""What the model makes of the user's words alone, which leaves a conversation's state as it is."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from sentencepiece import SentencePieceProcessor

from duplexlm.model.config import ModelConfig
from duplexlm.model.features import WordFeatures
from duplexlm.model.moves import Move


@dataclass(frozen=True)
class Listener:
    config: ModelConfig
    tokenizer: SentencePieceProcessor
    read: Callable[..., Sequence[NDArray]]  # `WordsReader`, on any runtime

    def outputs(self, features: WordFeatures) -> Sequence[NDArray]:
        inputs = [np.array([features.hashes])]
        if width := self.config.meaning_width:
            inputs.append(np.array([features.meaning or (0,) * width], np.float32))
        return self.read(*inputs)

    def vector(self, features: WordFeatures) -> NDArray:
        return self.outputs(features)[0][0]

    def would_delegate(self, features: WordFeatures) -> bool:
        return self.outputs(features)[1].item() > self.config.thresholds.delegate

    def choose_move(self, features: WordFeatures) -> Move:
        """About words that it does not delegate."""
        return list(Move)[self.outputs(features)[2].argmax()]
