"""Hums and fillers from a source and a filter. Speech synthesisers garble "mm-hmm"."""

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy import signal

from duplexlm._clock import SAMPLE_RATE, Audio, samples
from training.mini.sounds import at_level, coloured, fade


def hummed_backchannel(rng: Generator) -> Audio:
    """One of "mm-hmm", "uh-huh" and a single "mm"."""
    pitch_hz, is_open = np.exp(rng.uniform(np.log(85), np.log(250))), rng.random() < 0.35
    formants = _vowel(rng) if is_open else _nasal(rng)
    if rng.random() < 0.2 and not is_open:
        return _voiced(rng.uniform(0.25, 0.55), pitch_hz, rng.normal(-2, 3, 3), formants, rng)
    first = _voiced(rng.uniform(0.1, 0.24), pitch_hz, rng.normal(-0.5, 0.8, 3), formants, rng)
    rise = np.cumsum(rng.normal([1.5, 1.5, 1], 1.5))
    second = _voiced(rng.uniform(0.16, 0.4), pitch_hz, rise, formants, rng)
    breath = _resonant(rng.standard_normal(samples(rng.uniform(0.04, 0.12))), formants)
    parts = [first * rng.uniform(0.4, 1), at_level(breath, rng.uniform(-28, -12)), second]
    return np.concatenate(parts)


def filler(pitch_hz: float, rng: Generator) -> Audio:
    """A long vowel on a nearly level pitch: "uh" or "um"."""
    contour = np.cumsum(rng.normal([-1, -0.4, -0.4], 0.5))
    vowel = _voiced(rng.uniform(0.25, 0.65), pitch_hz, contour, _vowel(rng), rng)
    if rng.random() < 0.5:
        return vowel
    hum = _voiced(rng.uniform(0.15, 0.35), pitch_hz, contour[[2, 2, 2]], _nasal(rng), rng)
    overlap = samples(0.05)
    return np.pad(vowel, (0, len(hum) - overlap)) + np.pad(hum / 2, (len(vowel) - overlap, 0))


def pitch_of(speech: Audio) -> float:
    """A rough mean, from the autocorrelation of the whole clip."""
    lags = np.arange(SAMPLE_RATE // 280, SAMPLE_RATE // 80)
    return float(
        SAMPLE_RATE / lags[signal.correlate(speech, speech)[len(speech) - 1 + lags].argmax()]
    )


def _vowel(rng: Generator) -> list[float]:
    return [rng.uniform(480, 780), rng.uniform(1100, 1650), rng.uniform(2300, 2900), 3600]


def _nasal(rng: Generator) -> list[float]:
    return [rng.uniform(220, 320), rng.uniform(900, 1300), rng.uniform(2100, 2700), 3400]


def _resonant(source: NDArray[np.floating], formants: list[float]) -> Audio:
    for hertz in formants:
        radius = np.exp(-np.pi * (70 + hertz / 16) / SAMPLE_RATE)
        poles = [1, -2 * radius * np.cos(2 * np.pi * hertz / SAMPLE_RATE), radius**2]
        source = signal.lfilter([sum(poles)], poles, source)
    return source.astype(np.float32)


def _voiced(
    seconds: float,
    pitch_hz: float,
    semitones: NDArray[np.floating],
    formants: list[float],
    rng: Generator,
) -> Audio:
    progress = np.linspace(0, 1, samples(seconds))
    jitter = np.interp(progress, np.linspace(0, 1, 24), rng.normal(0, 0.12, 24))
    hertz = pitch_hz * 2 ** ((np.interp(progress, [0, 0.5, 1], semitones) + jitter) / 12)
    phase, roll_off = 2 * np.pi * hertz.cumsum() / SAMPLE_RATE, rng.uniform(0.9, 1.7)
    source = sum(np.cos(k * phase) / k**roll_off for k in range(1, int(5000 / pitch_hz)))
    source = source + rng.normal(0, rng.uniform(0.005, 0.06), len(phase))
    loudness = np.interp(progress, [0, 0.3, 0.7, 1], rng.uniform([0.4, 0.9, 0.7, 0.2], 1))
    voice = coloured(_resonant(source * loudness, formants), rng, 2)
    return fade(at_level(voice, 0), rng.uniform(0.02, 0.05))
