"""What the stages of a run share: where they work, and the loop that validates and saves."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from duplexlm._errors import DuplexError
from duplexlm.train.monitor import Monitor
from duplexlm.train.output import Output
from duplexlm.train.progress import Progress
from duplexlm.train.team import Team

Figures = Callable[[], dict[str, float]]
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Workplace:
    team: Team
    output: Output
    monitor: Monitor
    bfloat16: bool

    def stem(self, stage: str) -> Path:
        return self.output.state / stage

    def is_done(self, stage: str) -> bool:
        return self.output.figures(stage, "after") is not None

    def run(
        self,
        stage: str,
        progress: Progress,
        steps: int,
        save_every: int,
        take_step: Figures,
        validate: Figures,
        save: Callable[[Path], None],
    ) -> None:
        def validated() -> dict[str, float]:
            self.monitor.note_figures(f"{stage}, validation", progress.step, figures := validate())
            return figures

        def step() -> None:
            losses = take_step()
            self.monitor.note_step(stage, progress.step, steps, losses)

        def publish() -> None:
            if progress.skipped >= save_every:
                raise DuplexError(
                    f"{self.output.folder}: {progress.skipped} batches had losses that were not "
                    "finite. Lower the config's learning_rate, or use --precision exact."
                )
            save(self.output.folder)
            figures = validated()
            if progress.step == steps:
                self.output.note(stage, "after", figures)

        self.output.note(stage, "before", validated())
        progress.run(step, steps, save_every, publish)
        if progress.skipped:
            _log.warning(
                "%d batches had losses that were not finite, and were left out.", progress.skipped
            )
