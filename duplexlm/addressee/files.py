"""The two files of a checkpoint that hold the sentence classifier and the off-axis detector."""

import json
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from duplexlm._errors import DuplexError, gist
from duplexlm._files import atomic

FORMAT_VERSION = 1
FILES = CONFIG_FILE, WEIGHTS_FILE = "attention.json", "attention.safetensors"


def has_attention(folder: Path) -> bool:
    return any((folder / name).exists() for name in FILES)


def read_part(folder: Path, part: str) -> tuple[str, dict[str, Tensor]]:
    """The hub name of the encoder that the classifier adapts, and the part's weights."""
    try:
        saved = json.loads((folder / CONFIG_FILE).read_bytes())
        if saved["format_version"] > FORMAT_VERSION:
            raise DuplexError(
                f"{folder}: {CONFIG_FILE} is in format {saved['format_version']}, but this "
                f"duplexlm reads up to {FORMAT_VERSION}. Upgrade duplexlm."
            )
        return str(saved["encoder"]), {
            name.removeprefix(f"{part}."): weight.float()
            for name, weight in load_file(folder / WEIGHTS_FILE).items()
            if name.startswith(f"{part}.")
        }
    except (OSError, ValueError, KeyError, TypeError, SafetensorError) as error:
        raise not_whole(folder, error) from error


def write_part(folder: Path, part: str, weights: dict[str, Tensor], encoder: str) -> None:
    """The other part stays as it is."""
    path = folder / WEIGHTS_FILE
    old = load_file(path) if path.exists() else {}
    kept = {name: weight for name, weight in old.items() if not name.startswith(f"{part}.")}
    new = {f"{part}.{name}": weight.detach().half() for name, weight in weights.items()}
    config = json.dumps({"format_version": FORMAT_VERSION, "encoder": encoder}, indent=2) + "\n"
    for name, content in ((WEIGHTS_FILE, save(kept | new)), (CONFIG_FILE, config.encode())):
        with atomic(folder / name) as partial:
            partial.write_bytes(content)


def not_whole(folder: Path, error: Exception) -> DuplexError:
    return DuplexError(
        f"{folder}: {CONFIG_FILE} or {WEIGHTS_FILE} is not whole ({gist(error)}). Copy both "
        "again, or delete both to do without names, asides and spoken orders."
    )
