"""The folder that a run trains into. It is new, or holds this very run."""

import json
import shutil
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from duplexlm._errors import DuplexError, gist
from duplexlm._files import atomic

_FORMAT_VERSION = 1


class Output:
    def __init__(self, folder: Path, leads: bool) -> None:
        self.folder, self.state, self._leads = folder, folder / "training", leads
        self._file, self._lock = self.state / "run.json", FileLock(self.state / "lock")
        self._run: dict[str, Any] = {"format_version": _FORMAT_VERSION, "figures": {}}

    def claim(self) -> None:
        """Before any work, so that a refusal is quick."""
        try:
            if self._file.exists():
                self._run = json.loads(self._file.read_bytes())
            elif self.folder.exists() and any(
                p != self.state and p.name[0] != "." for p in self.folder.iterdir()
            ):
                raise DuplexError(
                    f"{self.folder}: already holds other files. Give -o a new folder."
                )
            if self._leads:
                self.state.mkdir(parents=True, exist_ok=True)
                self._lock.acquire(timeout=0)
                for leftover in self.folder.rglob(".*.partial"):
                    leftover.unlink()
                self._save()
        except Timeout as error:
            raise DuplexError(
                f"{self.folder}: another run is training into it. Wait for that."
            ) from error
        except (OSError, ValueError) as error:
            raise DuplexError(
                f"{self.folder}: cannot be used ({gist(error)}). Give -o a new folder."
            ) from error

    def settle(self, identity: str) -> None:
        """`identity` stands for all that the weights depend on."""
        has_trained = any(self.folder.rglob("*.safetensors"))
        if self._run.get("identity") != identity:
            if has_trained:
                raise DuplexError(
                    f"{self.folder}: holds a run with another corpus, model or settings. Give -o a "
                    "new folder; to train this one further, name it as --model."
                )
            self._run |= {"identity": identity, "figures": {}}
            self._save()

    def figures(self, stage: str, when: str) -> dict[str, float] | None:
        """A stage that has figures for `after` is over."""
        return self._run["figures"].get(stage, {}).get(when)

    def note(self, stage: str, when: str, figures: dict[str, float]) -> None:
        self._run["figures"].setdefault(stage, {})[when] = figures
        self._save()
        for path in (
            self.state.glob(f"{stage}-*.safetensors") if self._leads and when == "after" else ()
        ):
            path.unlink()

    def release(self) -> None:
        """A run that never began leaves nothing behind."""
        was_ours = self._lock.is_locked
        self._lock.release()
        if was_ours and "identity" not in self._run:
            for made in (self.state, self.folder / "logs"):
                shutil.rmtree(made, ignore_errors=True)
            if not any(self.folder.iterdir()):
                self.folder.rmdir()

    def _save(self) -> None:
        if self._leads:
            with atomic(self._file) as partial:
                partial.write_text(json.dumps(self._run, indent=2) + "\n", encoding="utf-8")
