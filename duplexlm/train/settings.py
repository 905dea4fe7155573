"""A training config: a TOML file with a [model] table and a [training] table."""

import tomllib
from dataclasses import dataclass
from pathlib import Path

from duplexlm._checked import Checked
from duplexlm._errors import DuplexError, gist
from duplexlm._files import shipped
from duplexlm.model.config import ModelConfig


@dataclass(frozen=True, kw_only=True)
class Settings(Checked):
    steps: int = 3000
    batch: int = 12
    window_frames: int = 160
    exchanges_per_step: int = 192
    learning_rate: float = 2e-3
    weight_decay: float = 0.1
    latent_noise: float = 0.7  # in standard deviations of each channel
    average_over_steps: int = 300  # the saved weights are a moving average
    # The agent's channel is encoded for this many recordings only; 0 means all.
    agent_recordings: int = 0
    save_every: int = 100
    seed: int = 0


def read_config(name_or_path: str) -> tuple[ModelConfig, Settings]:
    named = shipped("configs") / f"{name_or_path}.toml"
    path = named if named.is_file() else Path(name_or_path)
    try:
        tables = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        if "model" not in tables:
            raise ValueError("it has no [model] table")
        model, settings = tables.pop("model"), tables.pop("training", {})
        if tables:
            raise ValueError(f"unknown key {next(iter(tables))!r}")
        return ModelConfig.from_dict(model), Settings(**settings)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise DuplexError(
            f"{path}: not a training config ({gist(error)}). Start from a copy of "
            f"{shipped('configs') / 'mini.toml'}."
        ) from error
