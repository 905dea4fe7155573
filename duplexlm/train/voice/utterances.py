"""Cut the agent's speech into utterances, and measure each once. Results are cached."""

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from torch import Tensor

from duplexlm._clock import FRAME_SAMPLES, samples
from duplexlm._files import atomic, cache_folder
from duplexlm.codec.mimi import Step, Streaming
from duplexlm.codec.state import Carry
from duplexlm.codec.weights import load_encoder
from duplexlm.train.corpus import read_stereo
from duplexlm.train.prepared import Prepared
from duplexlm.train.transcripts import AGENT, Word
from duplexlm.train.voice.acoustics import pitch_octaves, spectrum_db

PHASES = 4  # A frame starts every 20 ms, and each start is new to the voice.
_FORMAT_VERSION = 1
_BREAK_S, _LONGEST_S, _MARGIN_S = 1.0, 20.0, 0.3
_CHUNK_FRAMES = 24


@dataclass(frozen=True)
class Utterance:
    words: list[Word]  # on its own clock
    spectrum: Tensor  # [steps, bands]
    pitch: Tensor  # [steps]
    vectors: Tensor  # [steps / 2, 512]: what the quantizer is given for the frame that starts here
    codes: Tensor  # [steps / 2, K]


class _HalfFrames(Streaming):
    def __init__(self, device: torch.device) -> None:
        self.mimi = load_encoder().to(device)

    def forward(
        self, x: Tensor, position: Tensor, tails: list[Tensor], rings: list[Tensor]
    ) -> Step:
        carry = Carry(tails, rings)
        return [self.mimi.half_frames(x, position, carry)], carry.tails, carry.entries


class Utterances:
    def __init__(self, device: torch.device, bfloat16: bool) -> None:
        self._device, self._bfloat16 = device, bfloat16

    @cached_property
    def _encoder(self) -> _HalfFrames:
        return _HalfFrames(self._device)

    def of(self, recording: Prepared) -> list[Utterance]:
        runs = [run for run in _runs(recording.labels().said(AGENT)) if all(w.text for w in run)]
        spans = [(max(0, run[0].start - _MARGIN_S), run[-1].end + _MARGIN_S) for run in runs]
        source = recording.digest + "-right" * recording.agent_channel
        key = hashlib.sha256(repr((source, spans, self._bfloat16)).encode())
        path = cache_folder() / f"utterances-v{_FORMAT_VERSION}" / f"{key.hexdigest()[:32]}.st"
        if not path.exists():
            audio = torch.from_numpy(read_stereo(recording.path)[recording.agent_channel].copy())
            measured = [self._measure(audio[samples(a) : samples(b)]) for a, b in spans]
            tensors = {f"{n}/{k}": v for n, each in enumerate(measured) for k, v in each.items()}
            with atomic(path) as partial:
                save_file(tensors, partial)
        tensors = {name: tensor.clone() for name, tensor in load_file(path).items()}
        return [
            Utterance(
                [replace(word, start=word.start - start, end=word.end - start) for word in run],
                *(tensors[f"{n}/{name}"] for name in ("spectrum", "pitch", "vectors", "codes")),
            )
            for n, (run, (start, _)) in enumerate(zip(runs, spans, strict=True))
        ]

    @torch.inference_mode()
    def _measure(self, audio: Tensor) -> dict[str, Tensor]:
        audio = F.pad(audio, (0, FRAME_SAMPLES - len(audio) % FRAME_SAMPLES))
        latents, quantizer = self._latents(audio), self._encoder.mimi.quantizer
        return {
            "spectrum": spectrum_db(audio).half(),
            "pitch": pitch_octaves(audio),
            "vectors": torch.cat([half(latents) for half in quantizer.inputs], -1).half().cpu(),
            "codes": quantizer.encode(latents).short().cpu(),
        }

    def _latents(self, audio: Tensor) -> Tensor:
        """Two passes give four phases, since Mimi works in half frames until its last layer."""
        shift, longer = FRAME_SAMPLES // PHASES, F.pad(audio, (0, 2 * FRAME_SAMPLES))
        both = longer.unfold(0, len(audio) + FRAME_SAMPLES, shift)[:2].to(self._device)
        state, parts = None, []
        with torch.autocast(self._device.type, torch.bfloat16, enabled=self._bfloat16):
            for chunk in both.split(_CHUNK_FRAMES * FRAME_SAMPLES, dim=1):
                (part,), state = self._encoder.step(chunk, state)
                parts.append(part.float())
        halves = torch.cat([parts[0][:, :1], parts[0][:, :1], *parts], dim=1)
        downsample = self._encoder.mimi.downsample.valid
        phases = torch.cat([downsample(halves[:, :-2]), downsample(halves[:, 1:-1])])
        return phases.transpose(0, 1).flatten(0, 1)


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
