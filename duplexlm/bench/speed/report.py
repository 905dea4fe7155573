"""What `duplexlm speed` found."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from duplexlm._files import atomic
from duplexlm.bench.speed.timing import Timing

FORMAT_VERSION = 1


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
class Report:
    settings: dict[str, Any]
    bandwidth_gb_s: float = 0
    start_s: float | None = None  # from the launch of the process to the end of the first tick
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
