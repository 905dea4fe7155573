"""The spectrum and the pitch of every 10 ms of speech."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from transformers.audio_utils import mel_filter_bank

from duplexlm._clock import SAMPLE_RATE, samples
from duplexlm.tts.native.planner import STEP_S

STEP = samples(STEP_S)
_FFT = 512
_MEL = mel_filter_bank(_FFT // 2 + 1, 32, 60, 8000, SAMPLE_RATE)
_RANGE_DB = 65
_SHORTEST_PERIOD, _LONGEST_PERIOD = SAMPLE_RATE // 500, SAMPLE_RATE // 60
_PITCH_WINDOW = 600
_APERIODIC = 0.25


def spectrum_db(audio: Tensor) -> Tensor:
    """[steps, bands], down from the loudest."""
    power = torch.fft.rfft(_windows(audio, _FFT) * torch.hann_window(_FFT)).abs().square()
    levels = 10 * (power @ torch.tensor(_MEL, dtype=power.dtype) + 1e-10).log10()
    return (levels - levels.max()).clamp(min=-_RANGE_DB)


def pitch_octaves(audio: Tensor) -> Tensor:
    """By YIN, drawn straight through the unvoiced parts. NaN if there is no voiced part."""
    windows, lags = _windows(audio, _PITCH_WINDOW + _LONGEST_PERIOD), _LONGEST_PERIOD + 1
    first, whole = (torch.fft.rfft(x, 1024) for x in (windows[:, :_PITCH_WINDOW], windows))
    shared = torch.fft.irfft(first.conj() * whole)[:, :lags]
    sums = F.pad(windows.square().cumsum(1), (1, 0))
    energy = sums[:, _PITCH_WINDOW:] - sums[:, :lags]
    difference = (energy[:, :1] + energy - 2 * shared)[:, 1:] + 1e-7
    score = difference / difference.cumsum(1) * torch.arange(1, lags)
    dips = ((score[:, :-1] < _APERIODIC) & (score.diff() >= 0))[:, _SHORTEST_PERIOD:]
    octaves = (SAMPLE_RATE / (dips.byte().argmax(1) + _SHORTEST_PERIOD + 1)).log2()
    voiced = dips.any(1) & (energy[:, 0] > 1e-3 * energy.max())
    if not voiced.any():
        return torch.full_like(octaves, torch.nan)
    voiced &= (octaves - octaves[voiced].median()).abs() < 0.9  # Creak reads an octave low.
    filled = torch.tensor(np.interp(range(len(voiced)), voiced.nonzero()[:, 0], octaves[voiced]))
    return F.pad(filled[None].float(), (2, 2), "replicate")[0].unfold(0, 5, 1).median(1).values


def _windows(audio: Tensor, length: int) -> Tensor:
    return F.pad(audio, [(length - STEP) // 2] * 2).unfold(0, length, STEP)
