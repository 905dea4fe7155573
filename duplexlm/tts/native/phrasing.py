"""Plan a few words at a time, so that they flow on from the words before and into those after."""

import copy
import math
from dataclasses import replace
from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

from duplexlm.tts.native.planner import (
    FRAME_STEPS,
    PITCH_AT,
    REACH_FRAMES,
    STEP_S,
    Planner,
    Prosody,
    point_times,
    unit_ids,
)
from duplexlm.tts.native.spelling import Speller
from duplexlm.tts.pronunciation import Pronunciations
from duplexlm.tts.speech import COMMA, FULL_STOP, GAPS, NO_PAUSE, Planned

# In steps. Pauses are set by rule, so that none is long enough to be taken for the end.
_PAUSES = {NO_PAUSE: 0, COMMA: 8} | dict.fromkeys(GAPS[2:], 14)
_SHORTEST, _LONGEST = 2, 30
_LEAD = 2
_SEEDED_PACE = 0.03


class NativeVoice:
    def __init__(self, planner: Planner, pronunciations: Pronunciations | None = None) -> None:
        self._planner, self._speller = planner, Speller(planner.config, pronunciations)
        self._speaker = torch.tensor([0])

    def as_speaker(self, name: str) -> "NativeVoice":
        other = copy.copy(self)
        other._speaker = torch.tensor([self._planner.config.speakers.index(name)])
        return other

    @torch.inference_mode()
    def render(
        self, text: str, seed: int = 0, before: str = "", after: str = "", speed: float = 1.0
    ) -> Planned:
        """With nothing `after` it, it ends in a pause. With nothing to say, it has no frames."""
        config, planner = self._planner.config, self._planner
        words, skipped = text.split(), len(before.split())
        spelled = self._speller.spell([*before.split(), *words, *after.split()])
        said = spelled[skipped : skipped + len(words)]
        if not any(said):
            return Planned(np.zeros((0, config.plan_width), np.float32), [])
        units = [FULL_STOP, *(unit for word in spelled for unit in word)]
        firsts = list(accumulate(map(len, spelled), initial=1))[skipped:][: len(words) + 1]
        first, last = firsts[0], firsts[-1] - 1
        if last == len(units) - 1 and units[last] == NO_PAUSE:
            units[last] = COMMA

        read, packed = planner.read(unit_ids(units, config.symbols)[None], self._speaker)
        prosody = Prosody.unpacked(packed)
        pace = speed * config.pace * (1 + _SEEDED_PACE * np.random.default_rng(seed).uniform(-1, 1))
        steps = (prosody.steps[0] / pace).clamp(_SHORTEST, _LONGEST)
        for n, unit in enumerate(units):
            if unit in _PAUSES:
                steps[n] = _PAUSES[unit] / max(speed, 1)
        steps[0] = REACH_FRAMES * FRAME_STEPS + _LEAD
        lead = _LEAD * (units[first - 1] != NO_PAUSE)
        frames = _fit_to_frames(
            steps[first : last + 1], lead, ends_in_pause=units[last] != NO_PAUSE
        )

        starts = steps.cumsum(0) - steps
        begin = starts[first] - lead
        times = point_times(frames + 2 * REACH_FRAMES) + begin - REACH_FRAMES * FRAME_STEPS
        sounds = torch.tensor([unit not in GAPS for unit in units])
        pitch_at = (starts[:, None] + steps[:, None] * torch.tensor(PITCH_AT))[sounds]
        pitch = np.interp(times, pitch_at.flatten(), prosody.pitch[0, sounds].flatten())
        melody = torch.tensor(pitch, dtype=torch.float32)
        timed = replace(prosody, steps=steps[None])
        plan = planner(read, self._speaker, timed, times[None], melody[None])
        word_starts = starts[[min(n, last - 1) for n in firsts[:-1]]] - begin
        return Planned(
            plan[0, REACH_FRAMES:-REACH_FRAMES].numpy(),
            list(zip(words, (word_starts * STEP_S).tolist(), strict=True)),
        )


def _fit_to_frames(steps: Tensor, lead: int, ends_in_pause: bool) -> int:
    """Change these lengths in place, so that the next words can start with the next frame."""
    length = (lead + steps.sum().item()) / FRAME_STEPS
    if ends_in_pause:
        frames = math.ceil(length)
        steps[-1] += (frames - length) * FRAME_STEPS
    else:
        frames = max(1, math.ceil(length - 0.3))
        steps *= (frames * FRAME_STEPS - lead) / steps.sum()
    return frames
