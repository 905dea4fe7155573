"""A run's folder: its lock, its logs, and the saves from which it resumes."""

import json
import logging
import re
import shutil
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from statistics import fmean
from typing import Any, Self, TypeVar

import soundfile
from filelock import FileLock, Timeout
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TextColumn
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from tensorboardX import SummaryWriter

from duplexlm._clock import SAMPLE_RATE, Audio
from duplexlm._errors import DuplexError, gist
from duplexlm._files import atomic
from duplexlm.train.distributed import World
from duplexlm.train.settings import ConversationSettings, VoiceSettings
from duplexlm.train.trainer import Trainer

Item = TypeVar("Item")
Figures = dict[str, float]
_log = logging.getLogger(__name__)
_FORMAT_VERSION = 2
_LOG_EVERY, _PRINT_EVERY = 10, 100  # steps


class Run:
    """`folder` is new, or holds this very run. Only the main process shows or writes anything."""

    def __init__(self, folder: Path, world: World) -> None:
        self.folder, self.world, self._state = folder, world, folder / "training"
        self._file, self._lock = self._state / "run.json", FileLock(self._state / "lock")
        self._saved: dict[str, Any] = {"format_version": _FORMAT_VERSION, "figures": {}}
        self._writer: SummaryWriter | None = None
        console = Console(stderr=True)
        is_shown = world.is_main and console.is_terminal
        note = TextColumn("{task.fields[note]}")
        columns = (*Progress.get_default_columns(), MofNCompleteColumn(), note)
        self._bar = Progress(*columns, console=console, transient=True, disable=not is_shown)
        self._task = self._bar.add_task("", note="")

    def __enter__(self) -> Self:
        """Claims the folder before any work, so that a refusal is quick."""
        fix = "Give -o a new folder."
        try:
            if self._file.exists():
                self._saved = json.loads(self._file.read_bytes())
            elif set(self.folder.glob("[!.]*")) - {self._state}:
                raise DuplexError(f"{self.folder}: already holds other files. {fix}")
            if self.world.is_main:
                self._state.mkdir(parents=True, exist_ok=True)
                self._lock.acquire(timeout=0)
                for leftover in self.folder.rglob(".*.partial"):
                    leftover.unlink()
                self._write()
        except Timeout as error:
            cause = "another run is training into it"
            raise DuplexError(f"{self.folder}: {cause}. Wait for that.") from error
        except (OSError, ValueError) as error:
            self.__exit__()
            raise DuplexError(f"{self.folder}: cannot be used ({gist(error)}). {fix}") from error
        self.world.barrier()
        self._writer = SummaryWriter(str(self.folder / "logs")) if self.world.is_main else None
        return self

    def __exit__(self, *_: object) -> None:
        """A run that never began leaves nothing behind."""
        self._bar.stop()
        if self._writer:
            self._writer.close()
        was_ours = self._lock.is_locked
        self._lock.release()
        if was_ours and not self.identity:
            for made in (self._state, self.folder / "logs"):
                shutil.rmtree(made, ignore_errors=True)
            if not any(self.folder.iterdir()):
                self.folder.rmdir()

    @property
    def figures(self) -> dict[str, dict[str, Figures]]:
        """By stage, and then `before` or `after`."""
        return self._saved["figures"]

    @property
    def identity(self) -> str | None:
        return self._saved.get("identity")

    def is_done(self, stage: str) -> bool:
        return "after" in self.figures.get(stage, {})

    def begin(self, identity: str) -> None:
        """`identity` stands for all that the weights depend on."""
        if self.identity != identity:
            if any(self.folder.rglob("*.safetensors")):
                raise DuplexError(
                    f"{self.folder}: holds a run with another corpus, model or settings. Give -o a "
                    "new folder; to train this one further, name it as --model."
                )
            self._saved |= {"format_version": _FORMAT_VERSION, "identity": identity, "figures": {}}
            self._write()
        self.world.barrier()

    def train(
        self,
        stage: str,
        trainer: Trainer,
        settings: ConversationSettings | VoiceSettings,
        validate: Callable[[], Figures],
        save_model: Callable[[Path], None],
        parts: int = 1,
    ) -> None:
        """From the last save, if there is one. A sharded model's state has several `parts`."""
        self.record(stage, "before", figures := validate())
        self._log_scalars(f"{stage}, validation", 0, figures)
        self._resume(stage, trainer, parts)
        for step in self._logged_steps(stage, trainer, settings.steps):
            if step % settings.save_every and step < settings.steps:
                continue
            if trainer.skipped >= settings.save_every:
                raise DuplexError(
                    f"{self.folder}: {trainer.skipped} batches had losses that were not "
                    "finite. Lower the config's learning_rate, or use --precision exact."
                )
            with trainer.averaged():
                save_model(self.folder)
                self._log_scalars(f"{stage}, validation", step, figures := validate())
            if step < settings.steps:
                self._save_state(stage, trainer, parts)
        self.record(stage, "after", figures)
        self._delete_states(stage)
        if skipped := trainer.skipped:
            _log.warning("%d batches had losses that were not finite, and were left out.", skipped)

    def record(self, stage: str, when: str, figures: Figures) -> None:
        self.figures.setdefault(stage, {})[when] = figures
        self._write()

    def track(self, items: Iterable[Item], total: int, doing: str, done: int = 0) -> Iterator[Item]:
        self._bar.reset(self._task, description=doing, total=total, completed=done, note="")
        if self._bar.disable:
            _log.info("%s ...", doing)
        with self._bar:
            for item in items:
                self._bar.advance(self._task)
                yield item

    def save_sample(self, name: str, audio: Audio) -> None:
        if self._writer and len(audio):
            self._writer.add_audio(f"samples/{name}", audio.clip(-1, 1), 0, SAMPLE_RATE)
            with atomic(self.folder / "samples" / f"{name}.wav") as partial:
                soundfile.write(partial, audio.clip(-1, 1), SAMPLE_RATE, format="WAV")

    def _logged_steps(self, stage: str, trainer: Trainer, steps: int) -> Iterator[int]:
        recent = []
        for losses in self.track(trainer.train(steps), steps, stage, trainer.step):
            recent.append(losses)
            step, first = trainer.step, next(iter(losses))
            self._bar.update(self._task, note=f"{first} {losses[first]:.3f}")
            if step % _LOG_EVERY == 0 or step == steps:
                means, recent = {name: fmean(each[name] for each in recent) for name in losses}, []
                self._log_scalars(stage, step, means)
                if self._bar.disable and (step % _PRINT_EVERY == 0 or step == steps):
                    listed = "  ".join(f"{name} {mean:.3f}" for name, mean in means.items())
                    _log.info("%s, step %d of %d: %s", stage, step, steps, listed)
            yield step

    def _log_scalars(self, group: str, step: int, figures: Figures) -> None:
        if self._writer:
            for name, figure in figures.items():
                self._writer.add_scalar(f"{group}/{name}", figure, step)

    def _write(self) -> None:
        if self.world.is_main:
            with atomic(self._file) as partial:
                partial.write_text(json.dumps(self._saved, indent=2) + "\n", encoding="utf-8")

    def _states(self, stage: str) -> dict[Path, tuple[int, int]]:
        """Each saved file's step, and the number of parts that its save has."""
        name = re.compile(rf"{stage}-(\d+)-\d+-of-(\d+)\.safetensors")
        found = ((path, name.fullmatch(path.name)) for path in self._state.iterdir())
        return {path: (int(match[1]), int(match[2])) for path, match in found if match}

    def _state_path(self, stage: str, step: int, parts: int) -> Path:
        return self._state / f"{stage}-{step}-{self.world.rank % parts}-of-{parts}.safetensors"

    def _save_state(self, stage: str, trainer: Trainer, parts: int) -> None:
        if self.world.rank < parts:
            with atomic(self._state_path(stage, trainer.step, parts)) as partial:
                save_file(trainer.state(), partial)
        self.world.barrier()  # The last save goes only when every part of this one is there.
        self._delete_states(stage, but=trainer.step)

    def _delete_states(self, stage: str, but: int | None = None) -> None:
        for path, (step, _) in self._states(stage).items():
            if self.world.is_main and step != but:
                path.unlink()

    def _resume(self, stage: str, trainer: Trainer, parts: int) -> None:
        saves = list(self._states(stage).values())
        if other := {count for _, count in saves} - {parts}:
            raise DuplexError(
                f"{self._state}: was saved in {other.pop()} part(s). Resume it with that "
                "many processes, and with --fsdp only if it is more than one."
            )
        step = max((step for step, _ in saves if saves.count((step, parts)) == parts), default=0)
        self.world.barrier()
        if not step:
            return
        path = self._state_path(stage, step, parts)
        try:
            trainer.load_state(step, load_file(path))
        except (OSError, SafetensorError, ValueError) as error:
            fix = "Delete it to start over."
            raise DuplexError(f"{path}: damaged ({gist(error)}). {fix}") from error
