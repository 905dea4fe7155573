"""The files of a checkpoint that hold its sentence encoder's adapted weights and heads."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from duplexlm.model.stored import StoredFormat

if TYPE_CHECKING:
    from torch import Tensor

FILES = CONFIG_FILE, WEIGHTS_FILE = "attention.json", "attention.safetensors"
STORED = StoredFormat(
    *FILES,
    version=4,
    fault=f"{CONFIG_FILE} or {WEIGHTS_FILE} is not whole ({{}}). Copy both again, or delete both "
    "to do without names, asides and spoken orders.",
)


def has_attention(folder: Path) -> bool:
    return any((folder / name).exists() for name in FILES)


def has_classifier(folder: Path) -> bool:
    """Without one, the files hold only the completion head."""
    return has_attention(folder) and bool(STORED.read_config(folder).get("has_classifier", True))


def encoder_name(folder: Path) -> str:
    with STORED.checking(folder):
        return str(STORED.read_config(folder)["encoder"])


def read_part(folder: Path, part: str) -> dict[str, "Tensor"]:
    STORED.read_config(folder)  # It refuses a newer format.
    return {name: w.float() for name, w in STORED.read_weights(folder, part).items()}


def write_part(folder: Path, part: str, weights: dict[str, "Tensor"], encoder: str) -> None:
    """The other part stays as it is."""
    old = STORED.read_weights(folder) if (folder / WEIGHTS_FILE).exists() else {}
    kept = {name: weight for name, weight in old.items() if not name.startswith(f"{part}.")}
    new = {f"{part}.{name}": weight.detach().half() for name, weight in weights.items()}
    if all(name.startswith("completion.") for name in kept | new):
        replace(STORED, version=3).write(folder, {"encoder": encoder, "has_classifier": False}, new)
    else:
        STORED.write(folder, {"encoder": encoder}, kept | new)
