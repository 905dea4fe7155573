"""The base model and the words of a fine-tuning run that an earlier release began."""

from dataclasses import replace
from pathlib import Path

from duplexlm._language import OwnWords
from duplexlm.model import source
from duplexlm.model.config import ModelConfig
from duplexlm.model.moves import SPEED_MOVES

FORMATS = (5, 4, 3, 2)  # the newest that each earlier release could write


def find(name_or_path: str | Path, version: int) -> source.Source:
    """A shipped model is an earlier transformer, since a run is tied to its base model's hash."""
    found = source.find(name_or_path)
    earlier = {"mini": min(version, 4), "mini-de": 1 * (version < 5)}.get(found.name)
    if found.folder and earlier and (folder := found.folder / f"format-{earlier}").is_dir():
        return replace(found, folder=folder)
    return found


def shape(today: ModelConfig, config: str | None, version: int) -> ModelConfig:
    """The model of a shipped config, as it then was."""
    if config not in ("mini", "medium"):
        return today
    return replace(
        today, patient_head=True, reads_completion=today.reads_completion and version > 2
    )


def words(own: OwnWords) -> OwnWords:
    talk = {k: sides for k, sides in own.small_talk.items() if sides["agent"][0] not in SPEED_MOVES}
    return replace(own, small_talk=talk)
