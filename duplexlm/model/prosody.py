"""The level and pitch of each frame. Mimi's latent holds both, but too faintly to compare."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from duplexlm._clock import FRAME_SAMPLES, SAMPLE_RATE, Audio

SLICES, BANDS = 4, 12
_SLICE = FRAME_SAMPLES // SLICES
WIDTH = SLICES * BANDS + 2 * (SLICES - 1) + 1
_FLOOR, _USUAL = 1e-5, -1.5  # of a band's power, so that digital silence is no outlier; in bels
_SIZE, _HARMONICS = 1536, 100  # of the transform for pitch, and its bins up to 1.6 kHz
_OCTAVES = np.linspace(-1.25, 1.5, 160)  # about 160 Hz
_WINDOW = np.hanning(2 * _SLICE)
_OCTAVE_COST = 0.03  # Twice the period fits as well as the period itself.


def band_filters(bands: int) -> NDArray:
    """[bins, bands]: triangles from 80 Hz to 8 kHz over the spectrum of a slice."""
    edges = np.geomspace(500, 8400, bands + 2) - 420
    hertz = np.fft.rfftfreq(_SLICE, 1 / SAMPLE_RATE)
    return np.array([np.interp(hertz, edges[n : n + 3], [0, 1, 0]) for n in range(bands)]).T


def _cosines() -> NDArray:
    """From a power spectrum to its autocorrelation at each pitch, less the window's share in it."""
    lags = SAMPLE_RATE / (160 * 2**_OCTAVES)
    waves = np.cos(2 * np.pi * np.arange(_HARMONICS)[:, None] * lags / _SIZE)
    own = np.correlate(_WINDOW, _WINDOW, "full")[len(_WINDOW) - 1 :]
    return waves / np.interp(lags, np.arange(len(own)), own / own[0])


_FILTERS, _COSINES = band_filters(BANDS), _cosines()


def prosody_of(audio: Audio) -> NDArray[np.float32]:
    """[frames, WIDTH] of whole frames. Each depends on its own sound alone."""
    frames = audio.reshape(-1, FRAME_SAMPLES)
    slices = frames.reshape(-1, SLICES, _SLICE) * np.hanning(_SLICE)
    bels = np.log10(np.abs(np.fft.rfft(slices)) ** 2 @ _FILTERS + _FLOOR)
    levels = (bels.reshape(len(frames), -1) - _USUAL) / 2
    return np.hstack([levels, *_pitch(frames)]).astype(np.float32)


def _pitch(frames: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    """In three windows, how voiced it is and how high; and how far it rises across them."""
    windows = sliding_window_view(frames, len(_WINDOW), axis=1)[:, ::_SLICE] * _WINDOW
    power = np.abs(np.fft.rfft(windows, _SIZE)[..., :_HARMONICS]) ** 1.5
    power[..., :4] = 0  # Rumble would fit every period.
    fits = power @ _COSINES / (power.sum(-1, keepdims=True) + 0.01) + _OCTAVE_COST * _OCTAVES
    voiced, octaves = (3 * fits.max(-1) - 1.2).clip(0, 1), _OCTAVES[fits.argmax(-1)]
    steps = np.diff(octaves)
    rises = steps * (np.abs(steps) < 0.25) * np.minimum(voiced[:, 1:], voiced[:, :-1])
    return 2 * voiced, 3 * voiced * octaves, 20 * rises.sum(-1, keepdims=True)
