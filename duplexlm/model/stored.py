"""A network as it is stored: a JSON file with a format version, and a safetensors file."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from safetensors import SafetensorError, safe_open

from duplexlm._errors import DuplexError
from duplexlm._files import atomic

if TYPE_CHECKING:  # Reading a config does not wait for PyTorch.
    from torch import Tensor

_FAULTS = (OSError, ValueError, KeyError, TypeError, AttributeError, RuntimeError, SafetensorError)


@dataclass(frozen=True)
class StoredFormat:
    config_file: str
    weights_file: str
    version: int  # the newest that can be read
    fault: str  # the message for damaged files, with {} for the cause

    @contextmanager
    def checking(self, name: object) -> Iterator[None]:
        """Report whatever goes wrong with the files' content in this block as their fault."""
        try:
            yield
        except _FAULTS as error:
            cause = f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
            raise DuplexError(f"{name}: {self.fault.format(cause)}") from error

    def read_config(self, folder: Path) -> dict[str, Any]:
        with self.checking(folder):
            config = json.loads((folder / self.config_file).read_bytes())
            if (version := config.get("format_version", 0)) > self.version:
                raise DuplexError(
                    f"{folder}: {self.config_file} is in format {version}, but this duplexlm "
                    f"reads up to {self.version}. Upgrade duplexlm."
                )
        return config

    def read_weights(self, folder: Path, part: str = "") -> dict[str, "Tensor"]:
        """All of them, or those of one part under the names that they have within it."""
        prefix = f"{part}." if part else ""
        with self.checking(folder), safe_open(folder / self.weights_file, "pt") as file:
            names = [name for name in file.keys() if name.startswith(prefix)]  # noqa: SIM118
            return {name.removeprefix(prefix): file.get_tensor(name) for name in names}

    def write(self, folder: Path, config: dict[str, Any], weights: dict[str, "Tensor"]) -> None:
        """The config appears last, so a folder that has one is whole."""
        from safetensors.torch import save_file

        text = json.dumps({"format_version": self.version} | config, indent=2, ensure_ascii=False)
        with atomic(folder / self.config_file) as first, atomic(folder / self.weights_file) as last:
            first.write_text(text + "\n", encoding="utf-8")
            save_file({name: weight.cpu().contiguous() for name, weight in weights.items()}, last)
            shutil.copymode(first, last)  # safetensors leaves it to its owner alone.
