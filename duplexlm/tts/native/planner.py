"""From units to their timing and melody, and on to one vector for each frame to be spoken.

Each unit gets a length before any sound is made, so no word can be skipped or said twice.
Shapes: batch B, units U, frames T. Times are in steps of 10 ms.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from duplexlm.tts.native.block import Block
from duplexlm.tts.native.config import VoiceConfig
from duplexlm.tts.speech import GAPS

STEP_S = 0.01
FRAME_STEPS = 8
REACH_FRAMES = 3  # A frame's plan depends on this many to either side.
PITCH_AT = (0.25, 0.75)  # of each unit's length
_POINTS = 4  # per frame
_SYMBOLS_PER_UNIT = 3
_UNIT_DILATIONS = (1, 1, 2, 4, 1)
_DISTANCES = 12
_PITCH_BANDS = 17


@dataclass(frozen=True)
class Prosody:
    """Pitch and level are in standard deviations of the speaker."""

    steps: Tensor  # [B, U]
    level: Tensor  # [B, U]
    pitch: Tensor  # [B, U, 2]

    def packed(self) -> Tensor:
        return torch.cat([torch.stack([self.steps.log1p(), self.level], -1), self.pitch], -1)

    @classmethod
    def unpacked(cls, values: Tensor) -> "Prosody":
        return cls(values[..., 0].expm1().clamp(min=0), values[..., 1], values[..., 2:])


def unit_ids(units: list[str], symbols: str) -> Tensor:
    """[U, 3], padded with 0. A unit is the sum of its symbols, such as a stress and a vowel."""
    rows = ([symbols.index(symbol) + 1 for symbol in unit] for unit in units)
    return torch.tensor([(row + [0] * _SYMBOLS_PER_UNIT)[:_SYMBOLS_PER_UNIT] for row in rows])


def point_times(frames: int) -> Tensor:
    return (torch.arange(frames * _POINTS) + 0.5) * (FRAME_STEPS / _POINTS)


class Planner(nn.Module):
    def __init__(self, config: VoiceConfig) -> None:
        super().__init__()
        self.config = config
        units, plan = config.unit_width, config.plan_width
        point = 2 * plan // _POINTS
        self.symbols = nn.Embedding(len(config.symbols) + 1, units, padding_idx=0)
        self.place = nn.Embedding(2 * _DISTANCES + len(GAPS) + 1, units)
        nn.init.normal_(self.place.weight, std=0.2)
        self.units = nn.Sequential(*(Block(units, 3 * units // 2, d) for d in _UNIT_DILATIONS))
        self.prosody = nn.Sequential(
            Block(units, units, 2), nn.LayerNorm(units), nn.Linear(units, 2 + len(PITCH_AT))
        )
        self.point_unit = nn.Sequential(nn.LayerNorm(units), nn.Linear(units, point))
        self.point_time = nn.Linear(8 + _PITCH_BANDS, point)
        self.frames = nn.Sequential(
            nn.Linear(_POINTS * point, plan),
            *(Block(plan, 4 * plan // 3, 1) for _ in range(REACH_FRAMES)),
            nn.LayerNorm(plan),
        )
        # How each speaker differs from the first: in the units, the points and the plan.
        self._widths = [units, point, plan]
        if config.speakers:
            self.speakers = nn.Embedding(len(config.speakers), sum(self._widths), padding_idx=0)
            nn.init.normal_(self.speakers.weight[1:], std=0.5)

    def read(self, ids: Tensor, speakers: Tensor) -> tuple[Tensor, Tensor]:
        """Each unit's vector, and its prosody as `Prosody.packed` lays it out."""
        units = self.symbols(ids).sum(-2) + self.place(_places(ids[..., 0])).sum(-2)
        read = self.units(units + self._offsets(speakers)[0])
        return read, self.prosody(read).float()

    def forward(
        self, read: Tensor, speakers: Tensor, prosody: Prosody, times: Tensor, pitch: Tensor
    ) -> Tensor:
        """The plan [B, T, D] of the frames whose points lie at `times`, with `pitch` there."""
        ends = prosody.steps.cumsum(-1)
        at = torch.searchsorted(ends, times.contiguous(), right=True).clamp(max=ends.shape[1] - 1)
        length = prosody.steps.gather(1, at)
        left = (ends.gather(1, at) - times).clamp(min=0)
        gone = (length - left).clamp(min=0)
        timing = [
            2 * gone / length.clamp(min=1) - 1,
            length.clamp(max=30).log1p() - 2,
            *((-distance / scale).exp() for distance in (gone, left) for scale in (2, 6)),
            prosody.level.gather(1, at),
            pitch,
        ]
        centres = torch.linspace(-3, 3, _PITCH_BANDS, device=pitch.device)
        bands = (-4 * (pitch[..., None] - centres).square()).exp()
        units = self.point_unit(read)
        points = units.gather(1, at[..., None].expand(-1, -1, units.shape[-1]))
        points = points + 3 * self.point_time(torch.cat([torch.stack(timing, -1), bands], -1))
        _, in_points, in_plan = self._offsets(speakers)
        frames = F.gelu(points + in_points).unflatten(1, (-1, _POINTS)).flatten(2)
        return self.frames(frames) + in_plan

    def _offsets(self, speakers: Tensor) -> Sequence[Tensor | float]:
        if not self.config.speakers:
            return [0.0] * len(self._widths)
        return self.speakers(speakers)[:, None].split(self._widths, dim=-1)


def _places(ids: Tensor) -> Tensor:
    """How far each unit is from the marks before and after it, and which one comes next.

    Each is 0 where that mark is not among the words known so far.
    """
    count = ids.shape[1]
    index = torch.arange(count, device=ids.device).expand_as(ids)
    is_mark = (ids > 1) & (ids <= len(GAPS))
    before = torch.where(is_mark, index, -1).cummax(1).values
    after = torch.where(is_mark, index, count).flip(1).cummin(1).values.flip(1)

    def bucket(distance: Tensor) -> Tensor:
        return (1 + 2.5 * distance.log1p()).long().clamp(max=_DISTANCES - 1)

    places = [
        torch.where(before < 0, 0, bucket(index - before)),
        torch.where(after == count, 0, bucket(after - index)) + _DISTANCES,
        F.pad(ids, (0, 1)).gather(1, after) + 2 * _DISTANCES,
    ]
    return torch.stack(places, dim=-1)
