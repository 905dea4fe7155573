"""Encode each channel of a corpus with Mimi, once. Results are cached by the audio's hash."""

from functools import cached_property
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from torch import Tensor

from duplexlm._clock import FRAME_SAMPLES
from duplexlm._files import atomic, cache_folder, sha256_of
from duplexlm.codec.mimi import Streaming
from duplexlm.codec.weights import load_encoder
from duplexlm.runtime.exported import Exported
from duplexlm.train.corpus import read_stereo

_FORMAT_VERSION = 1
_CHUNK_FRAMES = 12  # Larger chunks fall out of the processor's cache and run slower.
_BFLOAT16_CHUNK_FRAMES = 48


class Encoder:
    def __init__(self, device: torch.device, bfloat16: bool = False) -> None:
        """`bfloat16` is for the user's channel, whose latents are trained on with noise anyway."""
        self._device, self._bfloat16 = device, bfloat16

    @cached_property
    def _mimi(self) -> Streaming:
        on_cpu = self._device.type == "cpu"
        return Exported("encoder", frames=_CHUNK_FRAMES) if on_cpu else self._eager_mimi

    @cached_property
    def _eager_mimi(self) -> Streaming:
        return load_encoder().to(self._device)

    def agent(self, recording: Path) -> dict[str, Tensor]:
        return self._channel(recording, 0, bfloat16=False)

    def user(self, recording: Path) -> dict[str, Tensor]:
        return self._channel(recording, 1, self._bfloat16)

    def _channel(self, recording: Path, channel: int, bfloat16: bool) -> dict[str, Tensor]:
        """`codes` [T, K] and `latents` [T, D]."""
        name = f"{sha256_of(recording)[:32]}-{channel}{'-bfloat16' * bfloat16}.safetensors"
        path = cache_folder() / f"encoded-v{_FORMAT_VERSION}" / name
        if not path.exists():
            audio = torch.from_numpy(read_stereo(recording)[channel].copy())
            with atomic(path) as partial:
                save_file(self._encode(audio, bfloat16), partial)
        return load_file(path)

    @torch.inference_mode()
    def _encode(self, audio: Tensor, bfloat16: bool) -> dict[str, Tensor]:
        length = -(-len(audio) // FRAME_SAMPLES)
        whole = F.pad(audio, (0, -len(audio) % (_CHUNK_FRAMES * FRAME_SAMPLES)))[None]
        state, outputs = None, []
        mimi, frames = (
            (self._eager_mimi, _BFLOAT16_CHUNK_FRAMES) if bfloat16 else (self._mimi, _CHUNK_FRAMES)
        )
        with torch.autocast(self._device.type, torch.bfloat16, enabled=bfloat16):
            for chunk in whole.split(frames * FRAME_SAMPLES, dim=1):
                output, state = mimi.step(chunk.to(self._device), state)
                outputs.append(output)
        codes, latents = (
            torch.cat(parts, dim=1)[0, :length].cpu() for parts in zip(*outputs, strict=True)
        )
        return {"codes": codes.short(), "latents": latents.half()}
