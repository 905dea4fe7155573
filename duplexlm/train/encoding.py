"""Encode each channel of a corpus with Mimi, once. Results are cached by the audio's hash."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from torch import Tensor

from duplexlm._clock import FRAME_SAMPLES, Audio
from duplexlm._files import atomic, cache_folder, sha256_of
from duplexlm.codec.mimi import Streaming
from duplexlm.codec.weights import load_encoder

_FORMAT_VERSION = 1
_CHUNK_FRAMES = 12  # Larger chunks fall out of the processor's cache and run slower.
_BFLOAT16_CHUNK_FRAMES = 48


class Encoder:
    """`mimi` is a model's own file of the codec, if it has one."""

    def __init__(self, device: torch.device, mimi: Path | None) -> None:
        self._device, self._file = device, mimi

    @cached_property
    def _mimi(self) -> Streaming:
        return load_encoder(self._file).to(self._device)

    @cached_property
    def _variant(self) -> str:
        return f"-{sha256_of(self._file)[:16]}" if self._file else ""

    def encoded(self, digest: str, channel: int, bfloat16: bool, read: Callable[[], Audio]) -> Path:
        """The file of its `codes` [T, K] and `latents` [T, D]. bfloat16 changes some codes."""
        exact, rough = (
            cache_folder()
            / f"encoded-v{_FORMAT_VERSION}"
            / f"{digest[:32]}-{channel}{self._variant}{precision}.safetensors"
            for precision in ("", "-bfloat16")
        )
        path = rough if bfloat16 else exact
        if not path.exists():
            tensors = self._encode(torch.from_numpy(read().copy()), bfloat16)
            with atomic(path) as partial:
                save_file(tensors, partial)
        return path

    @torch.inference_mode()
    def _encode(self, audio: Tensor, bfloat16: bool) -> dict[str, Tensor]:
        whole, state, outputs = F.pad(audio, (0, -len(audio) % FRAME_SAMPLES))[None], None, []
        is_wide = bfloat16 or self._device.type != "cpu"
        chunks = whole.split(
            FRAME_SAMPLES * (_BFLOAT16_CHUNK_FRAMES if is_wide else _CHUNK_FRAMES), 1
        )
        with torch.autocast(self._device.type, torch.bfloat16, enabled=bfloat16):
            for chunk in chunks:
                output, state = self._mimi.step(chunk.to(self._device), state)
                outputs.append(output)
        codes, latents = (torch.cat(parts, dim=1)[0].cpu() for parts in zip(*outputs, strict=True))
        return {"codes": codes.short(), "latents": latents.half()}
