"""The aligned utterances end to end on one timeline, and batches of windows on it."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from duplexlm.train.voice.aligner import Aligner, Script
from duplexlm.train.voice.utterances import PHASES
from duplexlm.tts.native.depth import PAST_FRAMES
from duplexlm.tts.native.planner import FRAME_STEPS, PITCH_AT, Prosody, point_times, unit_ids

_PHASE_STEPS = FRAME_STEPS // PHASES
_LEAD_STEPS, _TAIL_STEPS = 10, 22  # of silence that are kept
_WINDOW_UNITS, _WINDOW_FRAMES = 64, 48


@dataclass(frozen=True)
class Batch:
    ids: Tensor  # [B, U, 3]
    prosody: Prosody
    times: Tensor  # [B, points]
    pitch: Tensor  # [B, points]
    codes: Tensor  # [B, past + T, K]
    vectors: Tensor  # [B, T, 512]
    inside: Tensor  # [B, T]: whether the frame ends before the window's units do


class Timeline:
    def __init__(self, scripts: list[Script], aligner: Aligner, symbols: str) -> None:
        units, lengths = zip(*map(aligner.align, scripts), strict=True)
        parts = [_trimmed(script, steps) for script, steps in zip(scripts, lengths, strict=True)]
        # The silence before an utterance joins the gap that ends the one before it.
        for earlier, later in zip(parts, [*parts[1:], parts[0]], strict=True):
            earlier["steps"][-1] += later["steps"][0]
        lead = int(parts[0]["steps"][0])
        self._steps = torch.cat([part["steps"][1:] for part in parts])
        self._starts = self._steps.cumsum(0) - self._steps + lead
        self._ids = unit_ids([unit for each in units for unit in each[1:]], symbols)
        level, pitch, self.vectors, self._codes = (
            torch.cat([part[name] for part in parts])
            for name in ("level", "pitch", "vectors", "codes")
        )
        level, self._pitch = ((x - x.mean()) / x.std().clamp(min=1e-3) for x in (level, pitch))
        owners = torch.arange(len(self._steps)).repeat_interleave(self._steps)
        totals = torch.zeros(len(self._steps)).index_add(0, owners, level.roll(-lead))
        self._level = totals / self._steps.clamp(min=1)

    @property
    def frames(self) -> int:
        return len(self._codes) // PHASES

    def batch(self, size: int, device: torch.device) -> Batch:
        """Windows begin and end anywhere, as the words known so far do. The timeline is a ring."""
        total = len(self._pitch)
        first = torch.randint(len(self._steps), (size, 1))
        units = (first + torch.arange(_WINDOW_UNITS)) % len(self._steps)
        steps, start = self._steps[units].float(), self._starts[first]
        pitch_at = (
            self._starts[units][..., None] + (steps[..., None] * torch.tensor(PITCH_AT)).long()
        )
        spare = (steps.sum(1, keepdim=True) - _WINDOW_FRAMES * FRAME_STEPS).clamp(min=0)
        phase = (start + (torch.rand(size, 1) * (spare + FRAME_STEPS)).long()) // _PHASE_STEPS + 1
        frames = phase + PHASES * torch.arange(-PAST_FRAMES, _WINDOW_FRAMES)
        points = point_times(_WINDOW_FRAMES)
        ends = frames[:, PAST_FRAMES:] * _PHASE_STEPS + FRAME_STEPS - start
        frames %= len(self._codes)
        prosody = steps, self._level[units], self._pitch[pitch_at % total]
        return Batch(
            ids=self._ids[units].to(device),
            prosody=Prosody(*(values.to(device) for values in prosody)),
            times=(phase * _PHASE_STEPS - start + points).to(device),
            pitch=self._pitch[(phase * _PHASE_STEPS + points.long()) % total].to(device),
            codes=self._codes[frames].long().to(device),
            vectors=self.vectors[frames[:, PAST_FRAMES:]].float().to(device),
            inside=(ends <= steps.sum(1, keepdim=True)).to(device),
        )


def _trimmed(script: Script, steps: Tensor) -> dict[str, Tensor]:
    utterance = script.utterance
    lead, tail = (
        max(0, int(steps[end]) - kept) // _PHASE_STEPS
        for end, kept in ((0, _LEAD_STEPS), (-1, _TAIL_STEPS))
    )
    phases = slice(lead, len(utterance.codes) - tail)
    kept = slice(phases.start * _PHASE_STEPS, phases.stop * _PHASE_STEPS)
    cut = F.pad(torch.tensor([lead]), (0, len(steps) - 1))
    cut[-1] = tail
    return {
        "steps": steps - cut * _PHASE_STEPS,
        "level": utterance.spectrum[kept].float().max(1).values,
        "pitch": utterance.pitch[kept],
        "vectors": utterance.vectors[phases],
        "codes": utterance.codes[phases],
    }
