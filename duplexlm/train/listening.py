"""Play recorded turns to a model that keeps silent, and see when it would have taken the floor."""

from itertools import islice

import numpy as np
import torch

from duplexlm._clock import TICK_S, ticks
from duplexlm.model.lm import Action, DuplexLM, Inputs
from duplexlm.train.dataset import Dataset, Recording
from duplexlm.train.stretching import Frames

_BEFORE, _LONGEST, _WAIT = 10, 150, ticks(2)  # frames
_OWN_SILENCE = (5, 12)


def turn_figures(lm: DuplexLM, data: Dataset, most: int) -> dict[str, float]:
    """By sound alone: it is not told how the words end."""
    turns = ((recording, *turn) for recording in data.recordings for turn in _turns(recording))
    gaps = []
    for recording, frames, start, end in islice(turns, most):
        codes, latents = recording.heard(frames)
        silence = torch.from_numpy(
            np.resize(data.agent.silence, (len(frames), data.agent.silence.shape[1]))
        )
        idle = torch.zeros(1, len(frames), dtype=torch.long)
        tokens = torch.cat([silence, codes], dim=1)[None]
        inputs = Inputs(tokens=tokens, user_latent=latents[None], last_action=idle, status=idle)
        chances = lm(inputs.to(lm.device)).action[0, start:].float().softmax(-1)[:, Action.SPEAK]
        starts = (chances > lm.config.thresholds.start).nonzero()
        gaps.append((start + int(starts[0]) + 1 - end) * TICK_S if len(starts) else np.inf)
    clean = [gap for gap in gaps if 0 <= gap < np.inf]
    figures = {
        "turns": len(gaps),
        "clean turns": len(clean),
        "turns cut into": sum(g < 0 for g in gaps),
    }
    return figures | ({"median gap, ms": round(1000 * float(np.median(clean)))} if clean else {})


def _turns(recording: Recording) -> list[tuple[Frames, int, int]]:
    """Each one's frames, with its silence drawn out, and where it starts and ends among them."""
    side, turns = recording.prepared.user_side(), []
    edges = np.flatnonzero(np.diff(side.in_turn, prepend=False, append=False)).reshape(-1, 2)
    for start, end in edges.tolist():
        quiet = np.logical_and.accumulate(~side.sounding[end : end + _OWN_SILENCE[1]]).sum() - 1
        if quiet >= _OWN_SILENCE[0] and not side.unanswered[end]:
            first, last = max(0, start - _BEFORE, end - _LONGEST), end + quiet
            frames = np.r_[
                first:last, np.resize([last - 2, last - 3, last - 2, last - 1], _WAIT - 1 - quiet)
            ]
            turns.append((frames, max(0, start - first), end - first))
    return turns
