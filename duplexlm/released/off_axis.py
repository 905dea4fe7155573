"""Hear whether a sound is aimed at the microphone, by comparison with the user's own turns.

It goes by level, colour and reverberation. A new voice that is just as close counts as aimed.
Attention formats 1 and 2 hold its weights.
"""

import math
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file

from duplexlm._clock import FRAME_SAMPLES, Audio, samples
from duplexlm.addressee.files import STORED, WEIGHTS_FILE, has_classifier
from duplexlm.model.policy_config import PolicyConfig
from duplexlm.model.prosody import band_filters

_WINDOW, BANDS, WIDTH = 480, 32, 64
SLICES = FRAME_SAMPLES // _WINDOW
_FALLS = (0.03, 0.1, 0.3)  # quantiles of the change in level, which a room slows down
_GROUPS = 4
PROFILE_WIDTH = BANDS + _GROUPS * len(_FALLS)
_DEEPEST = 5.0  # bels below the user's level, so that digital silence is no special case
_FILTERS = band_filters(BANDS)
_HANN = np.hanning(_WINDOW + 1)[:-1]
_erf = np.vectorize(math.erf)


def levels_of(audio: Audio) -> NDArray:
    """In bels, [20 ms slices, bands]."""
    slices = audio[: len(audio) // _WINDOW * _WINDOW].reshape(-1, _WINDOW)
    return np.log10(np.abs(np.fft.rfft(slices * _HANN)) ** 2 @ _FILTERS + 1e-10)


def profile_of(turn: Audio) -> NDArray:
    """The spectrum of its louder part, and how fast its level falls."""
    power = 10 ** levels_of(turn)
    is_loud = power.sum(1) >= np.quantile(power.sum(1), 0.95) / 100
    groups = np.log10(power.reshape(len(power), _GROUPS, -1).sum(-1))
    changes = (np.roll(groups, -2, 0) - groups)[is_loud].clip(min=-_DEEPEST)
    return np.append(np.log10(power[is_loud].mean(0)), np.quantile(changes, _FALLS, axis=0))


def inputs_of(levels: NDArray, profile: NDArray) -> tuple[NDArray, NDArray]:
    """Each frame's levels against the user's, and the user's own."""
    spectrum, falls = profile[:BANDS], profile[BANDS:]
    top = spectrum.max()
    relative = (levels - spectrum.clip(min=top - _DEEPEST)).clip(min=-_DEEPEST)
    user = np.append((spectrum - top).clip(min=-_DEEPEST) / 2, falls)
    return (relative / 2 + 1).reshape(-1, SLICES * BANDS), user + 1


class OffAxisDetector:
    def __init__(self, weights: dict[str, NDArray]) -> None:
        self._weights = weights

    def step(self, frame: Audio, profile: NDArray, state: NDArray) -> tuple[float, NDArray]:
        """The chance that the latest sound was not aimed at it, and its GRU's new state."""
        (sound,), user = inputs_of(levels_of(frame), profile)
        x = self._layer("sound.{}", sound) + self._layer("user.{}", user)
        x = x * (1 + _erf(x / 2**0.5)) / 2
        new = self._layer("memory.{}_ih_l0", x).reshape(3, WIDTH)
        old = self._layer("memory.{}_hh_l0", state).reshape(3, WIDTH)
        reset, kept = _sigmoid(new[:2] + old[:2])
        state = kept * state + (1 - kept) * np.tanh(new[2] + reset * old[2])
        return _sigmoid(self._layer("out.{}", state)).item(), state

    def _layer(self, name: str, x: NDArray) -> NDArray:
        return self._weights[name.format("weight")] @ x + self._weights[name.format("bias")]


class OffAxisTracker:
    """One conversation's use of the detector."""

    def __init__(self, detector: OffAxisDetector, config: PolicyConfig) -> None:
        self._detector, self._config, self._state = detector, config, np.zeros(WIDTH)
        self._profile: NDArray | None = None

    def add_turn(self, turn: Audio) -> None:
        """Later sounds are compared with the turns that were meant for the agent."""
        if len(turn) >= samples(self._config.shortest_profile_s):
            new = profile_of(turn[-samples(self._config.longest_profile_s) :])
            self._profile = new if self._profile is None else (self._profile + new) / 2

    def chance(self, frame: Audio) -> float:
        if self._profile is None:
            return 0
        chance, self._state = self._detector.step(frame, self._profile, self._state)
        return chance


def load_off_axis_detector(folder: Path) -> OffAxisDetector | None:
    if not has_classifier(folder) or STORED.read_config(folder).get("format_version", 1) > 2:
        return None
    with STORED.checking(folder):
        stored = load_file(folder / WEIGHTS_FILE).items()
        detector = OffAxisDetector(
            {k.partition(".")[2]: w.astype(float) for k, w in stored if k.startswith("bearing.")}
        )
        detector.step(np.zeros(FRAME_SAMPLES, "f"), np.zeros(PROFILE_WIDTH), np.zeros(WIDTH))
    return detector


def _sigmoid(x: NDArray) -> NDArray:
    return (1 + np.tanh(x / 2)) / 2
