"""The two files of a checkpoint that hold the sentence classifier and the off-axis detector."""

from pathlib import Path
from typing import TYPE_CHECKING

from duplexlm.model.stored import StoredFormat

if TYPE_CHECKING:
    from torch import Tensor

FILES = CONFIG_FILE, WEIGHTS_FILE = "attention.json", "attention.safetensors"
STORED = StoredFormat(
    *FILES,
    version=2,
    fault=f"{CONFIG_FILE} or {WEIGHTS_FILE} is not whole ({{}}). Copy both again, or delete both "
    "to do without names, asides and spoken orders.",
)


def has_attention(folder: Path) -> bool:
    return any((folder / name).exists() for name in FILES)


def read_part(folder: Path, part: str) -> tuple[str, dict[str, "Tensor"]]:
    """The hub name of the encoder that the classifier adapts, and the part's weights."""
    with STORED.checking(folder):
        encoder = str(STORED.read_config(folder)["encoder"])
    return encoder, {name: w.float() for name, w in STORED.read_weights(folder, part).items()}


def write_part(folder: Path, part: str, weights: dict[str, "Tensor"], encoder: str) -> None:
    """The other part stays as it is."""
    old = STORED.read_weights(folder) if (folder / WEIGHTS_FILE).exists() else {}
    kept = {name: weight for name, weight in old.items() if not name.startswith(f"{part}.")}
    new = {f"{part}.{name}": weight.detach().half() for name, weight in weights.items()}
    STORED.write(folder, {"encoder": encoder}, kept | new)
