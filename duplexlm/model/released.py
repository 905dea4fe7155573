"""What checkpoints of config formats 1 to 4 need, and later ones do not."""

from dataclasses import replace
from pathlib import Path

from duplexlm._language import OwnWords
from duplexlm.model import source
from duplexlm.model.moves import SPEED_MOVES
from duplexlm.model.policy_config import PolicyConfig

FORMATS = (4, 3, 2)  # that `mini` had in earlier releases, in all of which `mini-de` had format 1


def find(name_or_path: str | Path, version: int) -> source.Source:
    """A shipped model is an earlier transformer, since a run is tied to its base model's hash."""
    found = source.find(name_or_path)
    earlier = {"mini": version, "mini-de": 1}.get(found.name)
    if found.folder and earlier and (folder := found.folder / f"format-{earlier}").is_dir():
        return replace(found, folder=folder)
    return found


def words(own: OwnWords) -> OwnWords:
    talk = {k: sides for k, sides in own.small_talk.items() if sides["agent"][0] not in SPEED_MOVES}
    return replace(own, small_talk=talk)


def as_three_endings(
    reading: tuple[float, ...], quiet_s: float, config: PolicyConfig
) -> tuple[float, ...]:
    """Their transformers never heard dictation, so it is passed off as something they know."""
    finished, unfinished, hold, dictating = reading[:4]
    if quiet_s >= config.dictation_pause_s:
        return finished + dictating, unfinished, hold
    share = config.dictation_hold
    return finished, unfinished + (1 - share) * dictating, hold + share * dictating
