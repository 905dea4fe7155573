"""Cut the agent's speech into utterances, and cache each one's spectrum, pitch and Mimi codes."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from torch import Tensor
from transformers.audio_utils import mel_filter_bank

from duplexlm._clock import FRAME_SAMPLES, SAMPLE_RATE, samples
from duplexlm._files import atomic, cache_folder
from duplexlm.codec.mimi import Step, Streaming
from duplexlm.codec.state import Carry
from duplexlm.codec.weights import load_encoder
from duplexlm.train.corpus import read_stereo
from duplexlm.train.prepared import Prepared, key_of
from duplexlm.train.transcripts import AGENT, Word
from duplexlm.tts.native.planner import STEP_S

PHASES = 4  # A frame starts every 20 ms, and each start is new to the voice.
_FORMAT_VERSION = 1
_BREAK_S, _LONGEST_S, _MARGIN_S = 1.0, 20.0, 0.3
_CHUNK_FRAMES = 24
STEP = samples(STEP_S)
_FFT = 512
_MEL = mel_filter_bank(_FFT // 2 + 1, 32, 60, 8000, SAMPLE_RATE)
_RANGE_DB = 65
_SHORTEST_PERIOD, _LONGEST_PERIOD = SAMPLE_RATE // 500, SAMPLE_RATE // 60
_PITCH_WINDOW = 600
_APERIODIC = 0.25


@dataclass(frozen=True)
class VoiceUtterance:
    words: list[Word]  # on its own clock
    spectrum: Tensor  # [steps, bands]
    pitch: Tensor  # [steps]
    vectors: Tensor  # [steps / 2, 512]: what the quantizer is given for the frame that starts here
    codes: Tensor  # [steps / 2, K]


class VoiceEncoder(Streaming):
    """Mimi's encoder up to its last layer, before which it works in half frames."""

    def __init__(self, device: torch.device, bfloat16: bool) -> None:
        self._mimi, self._device, self._bfloat16 = load_encoder().to(device), device, bfloat16

    def forward(
        self, x: Tensor, position: Tensor, tails: list[Tensor], rings: list[Tensor]
    ) -> Step:
        carry = Carry(tails, rings)
        return [self._mimi.half_frames(x, position, carry)], carry.tails, carry.entries

    @torch.inference_mode()
    def measure(self, audio: Tensor) -> dict[str, Tensor]:
        audio = F.pad(audio, (0, FRAME_SAMPLES - len(audio) % FRAME_SAMPLES))
        latents, quantizer = self._latents(audio), self._mimi.quantizer
        return {
            "spectrum": spectrum_db(audio).half(),
            "pitch": pitch_octaves(audio),
            "vectors": torch.cat([half(latents) for half in quantizer.inputs], -1).half().cpu(),
            "codes": quantizer.encode(latents).short().cpu(),
        }

    def _latents(self, audio: Tensor) -> Tensor:
        """Two passes over half frames give four phases."""
        shift, longer = FRAME_SAMPLES // PHASES, F.pad(audio, (0, 2 * FRAME_SAMPLES))
        both = longer.unfold(0, len(audio) + FRAME_SAMPLES, shift)[:2].to(self._device)
        state, parts = None, []
        with torch.autocast(self._device.type, torch.bfloat16, enabled=self._bfloat16):
            for chunk in both.split(_CHUNK_FRAMES * FRAME_SAMPLES, dim=1):
                (part,), state = self.step(chunk, state)
                parts.append(part.float())
        halves = torch.cat([parts[0][:, :1], parts[0][:, :1], *parts], dim=1)
        downsample = self._mimi.downsample.valid
        phases = torch.cat([downsample(halves[:, :-2]), downsample(halves[:, 1:-1])])
        return phases.transpose(0, 1).flatten(0, 1)


def utterances_of(
    recording: Prepared, encoder: Callable[[], VoiceEncoder], bfloat16: bool
) -> list[VoiceUtterance]:
    runs = [run for run in _runs(recording.labels().said(AGENT)) if all(w.text for w in run)]
    spans = [(max(0, run[0].start - _MARGIN_S), run[-1].end + _MARGIN_S) for run in runs]
    key = key_of(recording.digest + "-right" * recording.agent_channel, spans, bfloat16)
    path = cache_folder() / f"utterances-v{_FORMAT_VERSION}" / f"{key}.st"
    if not path.exists():
        audio = torch.from_numpy(read_stereo(recording.path)[recording.agent_channel].copy())
        measured = [encoder().measure(audio[samples(a) : samples(b)]) for a, b in spans]
        tensors = {f"{n}/{k}": v for n, each in enumerate(measured) for k, v in each.items()}
        with atomic(path) as partial:
            save_file(tensors, partial)
    tensors = {name: tensor.clone() for name, tensor in load_file(path).items()}
    return [
        VoiceUtterance(
            [replace(word, start=word.start - start, end=word.end - start) for word in run],
            *(tensors[f"{n}/{name}"] for name in ("spectrum", "pitch", "vectors", "codes")),
        )
        for n, (run, (start, _)) in enumerate(zip(runs, spans, strict=True))
    ]


def _runs(words: list[Word]) -> list[list[Word]]:
    """Words without a long silence between them. A run that is too long is cut at its longest."""
    gaps = [later.start - earlier.end for earlier, later in pairwise(words)]
    runs, pending = [], [(0, len(words))] if words else []
    while pending:
        first, last = pending.pop()
        cut = max(range(first + 1, last), key=lambda n: gaps[n - 1], default=None)
        too_long = words[last - 1].end - words[first].start > _LONGEST_S
        if cut and (gaps[cut - 1] > _BREAK_S or too_long):
            pending += [(cut, last), (first, cut)]
        else:
            runs.append(words[first:last])
    return runs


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
