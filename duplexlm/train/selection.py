"""Choose which recordings are learned from, which are held out, and whose voice is learned."""

import logging
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path

from duplexlm._clock import TICK_S
from duplexlm._errors import DuplexError
from duplexlm.train.prepared import Prepared

_log = logging.getLogger(__name__)
_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.05, 50
_LITTLE_VOICE_S = 600


@dataclass(frozen=True)
class Selection:
    training: list[Prepared]
    held_out: list[Prepared]
    voice: list[Prepared]


def select(
    recordings: list[Prepared], corpus: Path, speaker: str | None, voice_hours: float
) -> Selection:
    """By the audio's hash, so that no name or copy can move a conversation across the split."""
    if not recordings:
        raise DuplexError(
            f"{corpus}: has no recording that can be used. Correct those named above."
        )
    ordered = sorted(
        {each.digest: each for each in recordings}.values(), key=lambda each: each.digest
    )
    count = min(len(ordered) - 1, _MOST_HELD_OUT, max(1, round(_HELD_OUT_SHARE * len(ordered))))
    held_out, training = ordered[:count], ordered[count:]
    if not any(each.answered for each in training) and any(each.answered for each in held_out):
        held_out, training = [], ordered
    hours = sum(each.frames for each in ordered) * TICK_S / 3600
    _log.info(
        "Recordings: %d, %.2f hours; %d held out to validate.", len(ordered), hours, len(held_out)
    )
    if not held_out:
        _log.warning("With none held out, the closing figures are for what it trained on.")
    return Selection(
        training, held_out, _of_speaker(ordered, corpus, speaker, voice_hours) if speaker else []
    )


def _of_speaker(
    recordings: list[Prepared], corpus: Path, speaker: str, most_hours: float
) -> list[Prepared]:
    def is_theirs(each: Prepared) -> bool:
        inside = each.path.relative_to(corpus) if each.path.is_relative_to(corpus) else each.path
        return speaker in ("all", each.agent, inside.stem, *inside.parts[:-1]) or inside.match(
            speaker
        )

    theirs = [each for each in recordings if is_theirs(each) and each.agent_s]
    if not theirs:
        named = ", ".join(sorted({each.agent for each in recordings} - {""})[:20]) or "none"
        raise DuplexError(
            f"{corpus}: has no speech of a speaker {speaker!r}. Give `all`, a folder's name, "
            f"a pattern such as 'anna_*', or a transcript's `agent` (here: {named})."
        )
    totals = list(accumulate((each.agent_s for each in theirs), initial=0.0))
    if totals[-1] < _LITTLE_VOICE_S:
        _log.warning(
            "%.1f minutes of speech are too few for a clear voice. It takes 30 or more.",
            totals[-1] / 60,
        )
    if speaker == "all" and len({each.agent for each in theirs}) > 1:
        _log.warning(
            "The corpus names several agents, whose voices will blur into one. Name one of them."
        )
    return [
        each for each, before in zip(theirs, totals, strict=False) if before < 3600 * most_hours
    ]
