"""Time ticks at the pace of real audio, since a processor that never rests is a faster one."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from duplexlm._clock import TICK_S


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


def paced(step: Callable[[], object], count: int, warm_up: int = 0) -> Iterator[float]:
    """The seconds that each of `count` steps takes. `step` must wait for its device."""
    for _ in range(warm_up):
        step()
    for _ in range(count):
        start = time.perf_counter()
        step()
        yield (seconds := time.perf_counter() - start)
        time.sleep(max(0, TICK_S - seconds))
