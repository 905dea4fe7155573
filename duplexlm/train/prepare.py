"""Encode each channel of a corpus with Mimi, once. Results are cached by the audio's hash."""

from functools import cached_property
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from torch import Tensor

from duplexlm._clock import FRAME_SAMPLES
from duplexlm._files import atomic, cache_folder, sha256_of
from duplexlm.codec.exported import encoder_on
from duplexlm.codec.mimi import Streaming
from duplexlm.train.corpus import read_stereo

_FORMAT_VERSION = 1
_CHUNK_FRAMES = 12  # Larger chunks fall out of the processor's cache and run slower.


class Encoder:
    def __init__(self, device: torch.device) -> None:
        self._device = device

    @cached_property
    def _mimi(self) -> Streaming:
        return encoder_on(self._device)

    def agent(self, recording: Path) -> dict[str, Tensor]:
        return self._channel(recording, 0)

    def user(self, recording: Path) -> dict[str, Tensor]:
        return self._channel(recording, 1)

    def _channel(self, recording: Path, channel: int) -> dict[str, Tensor]:
        """`codes` [T, K] and `latents` [T, D]."""
        digest = sha256_of(recording)[:32]
        path = cache_folder() / f"encoded-v{_FORMAT_VERSION}" / f"{digest}-{channel}.safetensors"
        if not path.exists():
            audio = torch.from_numpy(read_stereo(recording)[channel].copy())
            with atomic(path) as partial:
                save_file(self._encode(audio), partial)
        return load_file(path)

    @torch.inference_mode()
    def _encode(self, audio: Tensor) -> dict[str, Tensor]:
        whole = F.pad(audio, (0, -len(audio) % FRAME_SAMPLES))[None].to(self._device)
        state, outputs = None, []
        for chunk in whole.split(_CHUNK_FRAMES * FRAME_SAMPLES, dim=1):
            output, state = self._mimi.step(chunk, state)
            outputs.append(output)
        codes, latents = (torch.cat(parts, dim=1)[0].cpu() for parts in zip(*outputs, strict=True))
        return {"codes": codes.short(), "latents": latents.half()}
