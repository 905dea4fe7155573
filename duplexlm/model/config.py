"""A model's shape and decision thresholds, as saved beside its weights."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal

from duplexlm._checked import Checked

_PATIENCE_LOG_ODDS = 3.2


@dataclass(frozen=True, kw_only=True)
class TransformerConfig(Checked):
    dim: int
    layers: int
    heads: int
    hidden: int
    context: int
    rotary: bool = True
    max_period: float = 10_000.0


@dataclass(frozen=True, kw_only=True)
class Thresholds(Checked):
    """Probabilities at which a decision is taken. Sampling would let rare errors pile up."""

    start: float = 0.8
    stop: float = 0.93
    backchannel: float = 0.15
    delegate: float = 0.5
    user_speech: float = 0.5

    def start_at(self, patience: float) -> float:
        """Patience, from 0 to 1, shifts the odds that it needs to speak; 0.5 leaves them."""
        odds = self.start * math.exp(_PATIENCE_LOG_ODDS * (patience - 0.5))
        return odds / (odds + 1 - self.start)


@dataclass(frozen=True, kw_only=True)
class ModelConfig(Checked):
    temporal: TransformerConfig
    depth: TransformerConfig | None  # None: the model predicts no audio tokens
    text_card: int
    card: int = 2048
    codebooks: int = 8
    acoustic_delay: int = 1
    # Tables of 2,048 learned vectors memorise a small corpus; Mimi's own vectors do not.
    audio_input: Literal["tables", "vectors"] = "tables"
    duplex_heads: bool = True
    language: str = "en"
    thresholds: Thresholds = field(default_factory=Thresholds)

    @property
    def delays(self) -> list[int]:
        """Per stream: the text, the agent's codebooks, the user's codebooks."""
        speaker = [0] + [self.acoustic_delay] * (self.codebooks - 1)
        return [0, *speaker, *speaker]

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> "ModelConfig":
        """Raises TypeError, KeyError or ValueError on a missing, unknown or ill-typed key."""
        nested: dict[str, Any] = {
            "temporal": TransformerConfig(**values["temporal"]),
            "depth": TransformerConfig(**values["depth"]) if values.get("depth") else None,
            "thresholds": Thresholds(**values.get("thresholds", {})),
        }
        return cls(**values | nested)
