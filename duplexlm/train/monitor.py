"""Show a run's progress, and keep its losses and samples for TensorBoard."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeVar

import soundfile
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TextColumn
from tensorboardX import SummaryWriter

from duplexlm._clock import SAMPLE_RATE, Audio
from duplexlm._files import atomic

Item = TypeVar("Item")
_log = logging.getLogger(__name__)
_LOG_EVERY, _PRINT_EVERY = 10, 100  # steps


class Monitor:
    """Only the leading process shows or writes anything."""

    def __init__(self, out: Path, leads: bool) -> None:
        self._out, self._console = out, Console(stderr=True)
        self._writer = SummaryWriter(str(out / "logs")) if leads else None
        columns = (
            *Progress.get_default_columns(),
            MofNCompleteColumn(),
            TextColumn("{task.fields[note]}"),
        )
        shown = leads and self._console.is_terminal
        self._bar = Progress(*columns, console=self._console, transient=True, disable=not shown)
        self._task, self._totals = self._bar.add_task("", note=""), Counter[str]()

    def track(self, items: Iterable[Item], total: int, doing: str) -> Iterator[Item]:
        self._begin(doing, total)
        for item in items:
            self._bar.advance(self._task)
            yield item
        self._bar.stop()

    def note_step(self, stage: str, step: int, steps: int, losses: dict[str, float]) -> None:
        if self._bar.tasks[0].description != stage:
            self._begin(stage, steps)
        self._totals.update({"steps": 1, **losses})
        name, loss = next(iter(losses.items()))
        self._bar.update(self._task, completed=step, note=f"{name} {loss:.3f}")
        if step % _LOG_EVERY == 0 or step == steps:
            count = self._totals.pop("steps")
            means = {name: total / count for name, total in self._totals.items()}
            self.note_figures(stage, step, means)
            self._totals.clear()
            if self._bar.disable and (step % _PRINT_EVERY == 0 or step == steps):
                listed = "  ".join(f"{name} {mean:.3f}" for name, mean in means.items())
                _log.info("%s, step %d of %d: %s", stage, step, steps, listed)
        if step == steps:
            self._bar.stop()

    def note_figures(self, group: str, step: int, figures: dict[str, float]) -> None:
        for name, figure in figures.items() if self._writer else ():
            self._writer.add_scalar(f"{group}/{name}", figure, step)  # type: ignore[union-attr]

    def note_sample(self, name: str, audio: Audio) -> None:
        if self._writer and len(audio):
            self._writer.add_audio(f"samples/{name}", audio.clip(-1, 1), 0, SAMPLE_RATE)
            with atomic(self._out / "samples" / f"{name}.wav") as partial:
                soundfile.write(partial, audio.clip(-1, 1), SAMPLE_RATE, format="WAV")

    def close(self) -> None:
        self._bar.stop()
        if self._writer:
            self._writer.close()

    def _begin(self, doing: str, total: int) -> None:
        self._bar.reset(self._task, description=doing, total=total, note="")
        self._bar.start()
        if self._bar.disable:
            _log.info("%s ...", doing)
