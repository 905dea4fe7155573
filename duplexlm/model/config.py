"""A model's shape and decision thresholds, as saved beside its weights."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal

from duplexlm._checked import Checked

_PATIENCE_LOG_ODDS = 3.2


def shifted(chance: float, patience: float) -> float:
    """With its odds raised by as much as that step of patience raises a threshold's."""
    odds = chance * math.exp(_PATIENCE_LOG_ODDS * patience)
    return odds / (odds + 1 - chance)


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
        return shifted(self.start, patience - 0.5)


@dataclass(frozen=True, kw_only=True)
class Sampling(Checked):
    """For a model that writes its own text and audio. The names and defaults are Kyutai's."""

    temp: float = 0.8
    top_k: int = 250
    temp_text: float = 0.7
    top_k_text: int = 25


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
    unified: bool = False  # It takes every decision itself. Others need `duplexlm.released`.
    patient_head: bool = False  # by which one of those starts, once it is told not to interrupt
    reads_completion: bool = False  # It was trained on the completion head's whole reading.
    fits_lead_ins: bool = False  # It was taught to word them to suit the user's turn.
    meaning_width: int = 0  # of the sentence encoder's vector of a turn, if it reads that
    # Heads that read the transformer's output and add nothing to its input, so Moshi stays Moshi.
    side_heads: bool = False
    takes_prompts: bool = False  # of a role and a voice, as PersonaPlex does
    sampling: Sampling = field(default_factory=Sampling)

    def __post_init__(self) -> None:
        super().__post_init__()
        for shape in filter(None, (self.temporal, self.depth)):
            if not all((shape.dim, shape.layers, shape.heads, shape.hidden, shape.context)):
                raise ValueError("a transformer's sizes must be from 1 up")
            if shape.dim % (shape.heads * (1 + shape.rotary)):
                raise ValueError(f"a `dim` of {shape.dim} does not divide into {shape.heads} heads")

    @property
    def is_moshi(self) -> bool:
        """Whether it writes its own text and audio, with no voice apart from that."""
        return bool(self.depth) and self.audio_input == "tables" and not self.duplex_heads

    @property
    def has_memory(self) -> bool:
        """Of the user's talk before its window. It then also hears an aside."""
        return self.unified and self.duplex_heads and self.audio_input == "vectors"

    @property
    def judges_sentences(self) -> bool:
        """Whether it tells from a sentence's meaning whom that is for."""
        return self.unified and self.duplex_heads and bool(self.meaning_width)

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
            "sampling": Sampling(**values.get("sampling", {})),
        }
        return cls(**values | nested)
