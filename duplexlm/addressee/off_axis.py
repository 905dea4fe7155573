"""Hear whether a sound is aimed at the microphone, by comparison with the user's own turns.

It goes by level, colour and reverberation. A new voice that is just as close counts as aimed.
"""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from duplexlm._clock import FRAME_SAMPLES, SAMPLE_RATE, Audio, samples
from duplexlm.addressee.files import STORED, read_part
from duplexlm.model.policy_config import PolicyConfig

_WINDOW, _BANDS, _WIDTH = 480, 32, 64
_SLICES = FRAME_SAMPLES // _WINDOW
_FALLS = (0.03, 0.1, 0.3)  # quantiles of the change in level, which a room slows down
_GROUPS = 4
_DEEPEST = 5.0  # bels below the user's level, so that digital silence is no special case


class OffAxisDetector(nn.Module):
    filters: Tensor
    window: Tensor

    def __init__(self) -> None:
        super().__init__()
        edges = np.geomspace(500, 8400, _BANDS + 2) - 420
        hertz = np.fft.rfftfreq(_WINDOW, 1 / SAMPLE_RATE)
        filters = [np.interp(hertz, edges[n : n + 3], [0, 1, 0]) for n in range(_BANDS)]
        self.register_buffer("filters", torch.tensor(np.array(filters).T).float(), persistent=False)
        self.register_buffer("window", torch.hann_window(_WINDOW), persistent=False)
        self.sound = nn.Linear(_SLICES * _BANDS, 2 * _WIDTH)
        self.user = nn.Linear(_BANDS + _GROUPS * len(_FALLS), 2 * _WIDTH)
        self.memory, self.out = nn.GRU(2 * _WIDTH, _WIDTH, batch_first=True), nn.Linear(_WIDTH, 1)

    def levels(self, audio: Audio) -> Tensor:
        """In bels, [20 ms slices, bands]."""
        slices = torch.from_numpy(audio[: len(audio) // _WINDOW * _WINDOW]).view(-1, _WINDOW)
        power = torch.fft.rfft(slices * self.window).abs().square()
        return (power @ self.filters + 1e-10).log10()

    def profile(self, audio: Audio) -> Tensor:
        """Of a turn: the spectrum of its louder part, and how fast its level falls."""
        levels = self.levels(audio)
        power = 10**levels
        is_loud = power.sum(1) >= power.sum(1).quantile(0.95) / 100
        groups = power.unflatten(1, (_GROUPS, -1)).sum(-1).log10()
        changes = (groups.roll(-2, 0) - groups)[is_loud].clamp(min=-_DEEPEST)
        falls = changes.quantile(torch.tensor(_FALLS), dim=0)
        return torch.cat([power[is_loud].mean(0).log10(), falls.flatten()])

    def forward(
        self, levels: Tensor, profile: Tensor, state: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Levels [B, 4T, bands] -> logits [B, T] that the latest sound was not aimed at it."""
        spectrum, falls = profile[:, :_BANDS], profile[:, _BANDS:]
        top = spectrum.amax(1, keepdim=True)
        relative = (levels - spectrum.maximum(top - _DEEPEST)[:, None]).clamp(min=-_DEEPEST)
        sound = self.sound((relative / 2 + 1).reshape(len(levels), -1, _SLICES * _BANDS))
        user = self.user(torch.cat([(spectrum - top).clamp(min=-_DEEPEST) / 2 + 1, falls + 1], 1))
        x, state = self.memory(nn.functional.gelu(sound + user[:, None]), state)
        return self.out(x)[..., 0], state


class OffAxisTracker:
    """One conversation's use of the detector."""

    def __init__(self, detector: OffAxisDetector, config: PolicyConfig) -> None:
        self._detector, self._config = detector, config
        self._profile: Tensor | None = None
        self._state: Tensor | None = None

    def add_turn(self, turn: Audio) -> None:
        """Later sounds are compared with the turns that were meant for the agent."""
        if len(turn) >= samples(self._config.shortest_profile_s):
            new = self._detector.profile(turn[-samples(self._config.longest_profile_s) :])[None]
            self._profile = new if self._profile is None else (self._profile + new) / 2

    @torch.inference_mode()
    def is_far(self, frame: Audio) -> bool:
        if self._profile is None:
            return False
        levels = self._detector.levels(frame)[None]
        logit, self._state = self._detector(levels, self._profile, self._state)
        return logit.sigmoid().item() > self._config.off_axis_p


def load_off_axis_detector(folder: Path) -> OffAxisDetector:
    detector, (_, weights) = OffAxisDetector(), read_part(folder, "bearing")
    with STORED.checking(folder):
        detector.load_state_dict(weights)
    return detector.requires_grad_(False).eval()
