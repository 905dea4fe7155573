"""Small signal helpers, and synthetic noises that widen the pack's few recordings."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np
from numpy.random import Generator
from scipy import fft, signal

from duplexlm._clock import SAMPLE_RATE, Audio, samples

Item = TypeVar("Item")


def pick(rng: Generator, items: Sequence[Item]) -> Item:
    return items[int(rng.integers(len(items)))]


def at_level(audio: Audio, level_db: float, measured_on: Audio | None = None) -> Audio:
    rms = np.sqrt(np.square(audio if measured_on is None else measured_on).mean())
    return (audio * (10 ** (level_db / 20) / (rms + 1e-9))).astype(np.float32)


def fade(audio: Audio, seconds: float) -> Audio:
    steps = np.arange(len(audio), dtype=np.float32)
    return audio * np.minimum(1, np.minimum(steps, steps[::-1]) / np.float32(samples(seconds)))


def add_at(track: Audio, sound: Audio, seconds: float) -> None:
    target = track[samples(seconds) : samples(seconds) + len(sound)]
    target += sound[: len(target)]


def looped(audio: Audio, length: int, rng: Generator) -> Audio:
    return np.resize(np.roll(audio, -rng.integers(len(audio))), length)


def _filtered(audio: Audio, hertz: Audio, gains: Audio) -> Audio:
    size = fft.next_fast_len(len(audio), real=True)
    response = np.interp(fft.rfftfreq(size, 1 / SAMPLE_RATE), hertz, gains).astype(np.float32)
    return fft.irfft(fft.rfft(audio, size) * response, size)[: len(audio)]


def shaped_noise(like: Audio, length: int, rng: Generator) -> Audio:
    """Steady noise with the level and spectrum of `like`."""
    hertz, power = signal.welch(like, SAMPLE_RATE, nperseg=512, average="median")
    white = rng.standard_normal(length, np.float32)
    return _filtered(white, hertz, np.sqrt(power * SAMPLE_RATE / 2))


def coloured(audio: Audio, rng: Generator, depth_db: float, tilt_db: float = 0) -> Audio:
    """A random equaliser; `tilt_db` falls from the lowest band to the highest."""
    hertz = np.geomspace(50, SAMPLE_RATE / 2, 9, dtype=np.float32)
    gains_db = rng.normal(0, depth_db, 9) - np.linspace(0, tilt_db, 9)
    return _filtered(audio, hertz, (10 ** (gains_db / 20)).astype(np.float32))


def dulled(audio: Audio, above_hz: float, by_db: float) -> Audio:
    hertz = np.array([0.6, 1.4], np.float32) * above_hz
    return _filtered(audio, hertz, np.array([1, 10 ** (-by_db / 20)], np.float32))


def hiss(length: int, rng: Generator) -> Audio:
    return coloured(rng.standard_normal(length, np.float32), rng, 4, rng.uniform(0, 45))


def hum(length: int, rng: Generator) -> Audio:
    phase = 2 * np.pi * pick(rng, [50, 60, rng.uniform(70, 300)]) * np.arange(length) / SAMPLE_RATE
    tone = np.sum([rng.random() / k * np.sin(k * phase) for k in range(1, 6)], axis=0)
    return at_level(tone, 0) + at_level(hiss(length, rng), rng.uniform(-25, 0))


def key_tones(rng: Generator) -> Audio:
    """A few presses of a telephone's keys."""
    presses = []
    for _ in range(rng.integers(1, 5)):
        hertz = [[pick(rng, [697, 770, 852, 941])], [pick(rng, [1209, 1336, 1477])]]
        time = np.arange(samples(rng.uniform(0.07, 0.35))) / SAMPLE_RATE
        tone = fade(np.sin(2 * np.pi * np.array(hertz) * time).sum(0), 0.002)
        presses.append(np.pad(tone, (0, samples(rng.uniform(0.05, 0.3)))))
    return np.concatenate(presses).astype(np.float32)


def knocks(rng: Generator) -> Audio:
    """Bangs, clinks, typing, coughs and beeps: a few bursts of noise or tone that die away."""
    decay_s = np.exp(rng.uniform(np.log(0.004), np.log(0.2)))
    time = np.arange(samples(6 * decay_s + 0.02)) / SAMPLE_RATE
    if rng.random() < 0.35:
        burst = np.sin(2 * np.pi * rng.uniform(200, 5000, (rng.integers(1, 4), 1)) * time).sum(0)
    else:
        burst = coloured(rng.standard_normal(len(time), np.float32), rng, 9, rng.uniform(0, 30))
    envelope = np.exp(-time / decay_s) if rng.random() < 0.8 else np.hanning(len(time)) ** 0.3
    starts = np.cumsum(rng.uniform(0.08, 0.45, rng.integers(1, 8)))
    track = np.zeros(samples(starts[-1]) + len(time), np.float32)
    for start in starts:
        add_at(track, (burst * envelope * rng.uniform(0.3, 1)).astype(np.float32), start)
    return track
