"""A config: a TOML file with any of the tables [model], [training] and [voice]."""

import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from duplexlm._checked import Checked
from duplexlm._errors import DuplexError, gist
from duplexlm._files import shipped
from duplexlm.model.config import ModelConfig


@dataclass(frozen=True, kw_only=True)
class ConversationSettings(Checked):
    steps: int = 3000
    passes: int = 0  # over the corpus, which end a run on a small one sooner; 0 sets no limit
    batch: int = 12  # over all processes
    window_frames: int = 160
    exchanges_per_step: int = 192
    learning_rate: float = 2e-3
    weight_decay: float = 0.1
    latent_noise: float = 0.7  # in standard deviations of each channel
    average_over_steps: int = 300  # the saved weights are a moving average; 1 saves that memory
    # The agent's channel is encoded for this many recordings only; 0 means all.
    agent_recordings: int = 0
    lora_rank: int = 0  # 0 trains every weight
    activation_checkpointing: bool = False
    save_every: int = 100
    seed: int = 0
    # The base model's behaviour counts as this many minutes of corpus; 0 lets it be forgotten.
    base_minutes: float = field(default=60, repr=False)
    # The layers that read audio are trained too. A small corpus would teach them its voices.
    trains_audio_input: bool = field(default=False, repr=False)
    # Muon takes the hidden matrices. From scratch it learns several times faster than AdamW.
    muon: bool = field(default=False, repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        _require_counts(self, "steps", "batch", "window_frames", "exchanges_per_step", "save_every")


@dataclass(frozen=True, kw_only=True)
class VoiceSettings(Checked):
    steps: int = 500
    batch: int = 48  # windows of four seconds
    learning_rate: float = 3e-3
    weight_decay: float = 0.1
    average_over_steps: int = 100
    most_hours: float = 4.0  # of speech, which is held in memory at 0.5 GB an hour
    spelling: Literal["auto", "letters", "phonemes"] = "auto"  # phonemes where they are built in
    save_every: int = 100
    seed: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        _require_counts(self, "steps", "batch", "save_every", "most_hours")


def _require_counts(settings: Checked, *names: str) -> None:
    for name in names:
        if not getattr(settings, name):
            raise ValueError(f"`{name}` must be more than 0")


@dataclass(frozen=True)
class Config:
    model: ModelConfig | None
    training: ConversationSettings
    voice: VoiceSettings


def read_config(name_or_path: str) -> Config:
    named = shipped("configs") / f"{name_or_path}.toml"
    path = named if named.is_file() else Path(name_or_path)
    try:
        tables = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        model, training, voice = (tables.pop(name, {}) for name in ("model", "training", "voice"))
        if tables:
            raise ValueError(f"unknown key {next(iter(tables))!r}")
        shape = ModelConfig.from_dict(model) if model else None
        return Config(shape, ConversationSettings(**training), VoiceSettings(**voice))
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        cause = gist(error).rpartition("got an ")[2]
        cause = cause.replace("unexpected keyword argument", "unknown key")
        raise DuplexError(
            f"{path}: not a training config ({cause}). "
            f"Start from a copy of one in {shipped('configs')}."
        ) from error


def read_shape(name_or_path: str) -> ModelConfig:
    if not (shape := read_config(name_or_path).model):
        raise DuplexError(f"{name_or_path}: has no [model] table. Copy one from mini.toml.")
    return shape
