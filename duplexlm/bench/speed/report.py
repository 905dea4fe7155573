"""What `duplexlm speed` measures, and its report."""

import json
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import torch

from duplexlm._clock import TICK_S
from duplexlm._files import atomic

FORMAT_VERSION = 1


@dataclass(frozen=True, kw_only=True)
class Timing:
    ticks: int
    late: int
    p50_ms: float
    p99_ms: float

    @classmethod
    def of(cls, seconds: list[float]) -> "Timing":
        p50, p99 = np.percentile(seconds, [50, 99]) * 1000
        late = sum(each > TICK_S for each in seconds)
        return cls(ticks=len(seconds), late=late, p50_ms=round(p50, 2), p99_ms=round(p99, 2))

    @property
    def keeps_up(self) -> bool:
        return self.p99_ms < 1000 * TICK_S


def timing_of(step: Callable[[], object], count: int, warm_up: int) -> Timing:
    return Timing.of([seconds for seconds, _ in paced(step, count, warm_up)])


def paced(step: Callable[[], Any], count: int, warm_up: int) -> Iterator[tuple[float, Any]]:
    """The seconds and the result of each step. `step` must wait for its device.

    They come at the pace of real audio, since a processor that never rests is a faster one.
    """
    for _ in range(warm_up):
        step()
    for _ in range(count):
        start = time.perf_counter()
        result = step()
        yield (seconds := time.perf_counter() - start), result
        time.sleep(max(0, TICK_S - seconds))


def memory_mb(device: torch.device) -> dict[str, int]:
    """Resident memory. Libraries that both processes have loaded count in each."""
    process = psutil.Process()
    used = {"tick": process.memory_info().rss}
    if children := process.children():
        used["background"] = sum(child.memory_info().rss for child in children)
    if device.type == "cuda":
        used["GPU"] = torch.cuda.max_memory_reserved(device)
    return {name: size // 10**6 for name, size in used.items()}


@dataclass(frozen=True, kw_only=True)
class Load:
    """The ticks of one batch size in which every conversation did the same."""

    conversations: int
    doing: str
    tick: Timing
    stages: dict[str, Timing]
    floor_ms: float  # to read its weights and state once from memory
    memory_mb: dict[str, int]


@dataclass(kw_only=True)
class SpeedReport:
    settings: dict[str, Any]
    bandwidth_gb_s: float = 0
    start_s: float | None = None  # from the launch of the process to the end of the first tick
    fresh_mb: int | None = None  # of both processes of that program, once it has answered
    loads: list[Load] = field(default_factory=list)
    by_minute: dict[int, Timing] = field(default_factory=dict)
    compared: str = ""  # what the peers are timed on
    peers: dict[str, Timing | str] = field(default_factory=dict)  # or why there is no figure

    @property
    def capacity(self) -> int:
        """The largest batch that kept up, as did all the smaller ones."""
        first_late = min((x.conversations for x in self.loads if not x.tick.keeps_up), default=None)
        sizes = (load.conversations for load in self.loads)
        return max((n for n in sizes if first_late is None or n < first_late), default=0)

    def save(self, path: Path) -> None:
        content = {"format_version": FORMAT_VERSION, "capacity": self.capacity} | asdict(self)
        with atomic(path) as partial:
            partial.write_text(json.dumps(content, indent=1), encoding="utf-8")
