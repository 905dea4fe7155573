"""What lies between the user and the system. Levels are relative to the user's first turn."""

import zlib

import numpy as np
import soxr

from duplexlm._audio import read_channels
from duplexlm._clock import SAMPLE_RATE, Audio, samples
from duplexlm.bench.manifest import SHIPPED
from duplexlm.bench.scene import gain

_NOISES = {"light-noise": ("city.opus", -20), "heavy-noise": ("train.opus", -5)}
_ECHO_DB, _ECHO_DELAY_S = -15, 0.12
_VOICE_DB = -21  # Piper's level while it speaks
_PHONE_RATE, _PHONE_BAND_HZ = 8000, (300, 3400)
_DROPOUT_S, _DROPOUTS_PER_S = (0.06, 0.16), 1.0
_LOOP_S = 60
_WINDOW = 480


class ChannelSimulator:
    def __init__(self, name: str, speech_db: float, scene_id: str) -> None:
        self._name = name
        rng = np.random.default_rng(zlib.crc32(scene_id.encode(errors="replace")))
        self._echo = gain(speech_db + _ECHO_DB - _VOICE_DB) * (name == "echo")
        self._echoing = np.zeros(samples(_ECHO_DELAY_S), np.float32)
        self._noise = np.zeros(1, np.float32)
        if name in _NOISES:
            file, level_db = _NOISES[name]
            noise = read_channels(SHIPPED.with_name(file))[:, 0]
            noise *= gain(speech_db + level_db) / noise.std()
            self._noise = np.roll(noise, rng.integers(len(noise)))
        self._passes = np.ones(samples(_LOOP_S), np.float32)
        for start in rng.uniform(0, _LOOP_S, int(_LOOP_S * _DROPOUTS_PER_S * (name == "dropouts"))):
            self._passes[samples(start) : samples(start + rng.uniform(*_DROPOUT_S))] = 0

    def colour(self, audio: Audio) -> Audio:
        """Applied to each clip as a whole, so that it adds no delay."""
        if self._name != "phone":
            return audio
        narrow = soxr.resample(audio, SAMPLE_RATE, _PHONE_RATE)
        hertz = np.fft.rfftfreq(len(narrow), 1 / _PHONE_RATE)
        low, high = _PHONE_BAND_HZ
        band = np.interp(hertz, [low - 100, low, high, high + 200], [0, 1, 1, 0])
        narrow = np.fft.irfft(np.fft.rfft(narrow) * band, len(narrow)).clip(-1, 1)
        mu_law = np.round(127 * np.log1p(255 * np.abs(narrow)) / np.log(256))
        narrow = np.sign(narrow) * np.expm1(mu_law / 127 * np.log(256)) / 255
        wide = soxr.resample(narrow.astype(np.float32), _PHONE_RATE, SAMPLE_RATE)
        return np.pad(wide, (0, 8))[: len(audio)]

    def carry(self, user: Audio, system: Audio, position: int) -> Audio:
        """What the system hears of one chunk, which starts at sample `position`."""
        self._echoing = np.concatenate([self._echoing, system])
        echo, self._echoing = self._echoing[: len(user)], self._echoing[len(user) :]
        heard = user + echo * self._echo + looped(self._noise, position, len(user))
        return (heard * looped(self._passes, position, len(user))).clip(-1, 1)


def looped(audio: Audio, position: int, length: int) -> Audio:
    return audio[np.arange(position, position + length) % len(audio)]


def room_tone(audio: Audio, seconds: float = 8) -> Audio:
    """A loop of steady noise like a clip's quietest moments.

    It fills the gaps between clips, where digital silence would give a turn's end away.
    """
    frames = np.pad(audio, (0, -len(audio) % _WINDOW), mode="wrap").reshape(-1, _WINDOW)
    window = np.hanning(_WINDOW)
    power = np.abs(np.fft.rfft(frames * window)) ** 2 / np.square(window).sum()
    quietest = power[np.argsort(power.sum(axis=1))[: max(1, len(power) // 12)]].mean(axis=0)
    white = np.fft.rfft(np.random.default_rng(0).standard_normal(samples(seconds)))
    shape = np.interp(np.linspace(0, 1, len(white)), np.linspace(0, 1, len(quietest)), quietest)
    return np.fft.irfft(white * np.sqrt(shape)).astype(np.float32)
