"""Watch an engine's stages and its memory from outside."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import psutil
import torch
from torch import Tensor

from duplexlm.runtime.pool import Stream
from duplexlm.runtime.stage import Stage


class TimedStage:
    """Stands in for a stage. On CUDA it reads the device's own clock, and so adds no waiting."""

    def __init__(self, stage: Stage, device: torch.device) -> None:
        self.stage, self.release, self._device = stage, stage.release, device
        self._last: tuple[Callable[[], float], int] | None = None

    def __call__(self, streams: Sequence[Stream], *inputs: Tensor) -> list[Tensor]:
        start = self._now()
        outputs = self.stage(streams, *inputs)
        end = self._now()
        is_cuda = self._device.type == "cuda"
        self._last = (
            lambda: start.elapsed_time(end) / 1000 if is_cuda else end - start,
            len(streams),
        )
        return outputs

    def take(self) -> tuple[float, int] | None:
        """The seconds that it took on the last tick and the bytes that it read, if it ran."""
        last, self._last = self._last, None
        return last and (last[0](), self.stage.weight_bytes + last[1] * self.stage.state_bytes)

    def _now(self) -> Any:
        if self._device.type == "cuda":
            (event := torch.cuda.Event(enable_timing=True)).record()
            return event
        if self._device.type == "mps":
            torch.mps.synchronize()
        return time.perf_counter()


def memory_mb(device: torch.device) -> dict[str, int]:
    """Resident memory. Libraries that both processes have loaded count in each."""
    process = psutil.Process()
    used = {"tick": process.memory_info().rss}
    if children := process.children():
        used["background"] = sum(child.memory_info().rss for child in children)
    if device.type == "cuda":
        used["GPU"] = torch.cuda.max_memory_reserved(device)
    return {name: size // 10**6 for name, size in used.items()}
