"""A checkpoint is a folder: config.json, model.safetensors and tokenizer.model."""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file, save
from sentencepiece import SentencePieceProcessor
from torch import Tensor

from duplexlm._errors import DuplexError
from duplexlm._files import atomic, shipped
from duplexlm.model.config import ModelConfig
from duplexlm.model.lm import DuplexLM

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Checkpoint:
    lm: DuplexLM
    tokenizer: SentencePieceProcessor

    def save(self, folder: Path) -> None:
        config = {"format_version": FORMAT_VERSION, "model": asdict(self.lm.config)}
        files = {
            "tokenizer.model": self.tokenizer.serialized_model_proto(),
            "model.safetensors": save({k: v.cpu() for k, v in self.lm.state_dict().items()}),
            "config.json": (json.dumps(config, indent=2) + "\n").encode(),
        }
        for name, content in files.items():
            with atomic(folder / name) as partial:
                partial.write_bytes(content)


def locate(name_or_path: str | Path) -> Path:
    """A shipped name wins over a folder of that name, which `./NAME` still reaches."""
    names = {path.parent.name: path.parent for path in shipped("checkpoints").glob("*/config.json")}
    folder = names.get(str(name_or_path), Path(name_or_path))
    if not (folder / "config.json").is_file():
        raise DuplexError(
            f"{name_or_path}: no such model. Give a shipped name ({', '.join(names)}) or a folder "
            "with config.json, model.safetensors and tokenizer.model."
        )
    return folder


def load_checkpoint(folder: Path, code_vectors: Callable[[], Tensor]) -> Checkpoint:
    try:
        saved = json.loads((folder / "config.json").read_bytes())
        if saved["format_version"] > FORMAT_VERSION:
            raise DuplexError(
                f"{folder}: saved in format {saved['format_version']}, but this duplexlm reads "
                f"up to {FORMAT_VERSION}. Upgrade duplexlm."
            )
        config = ModelConfig.from_dict(saved["model"])
        lm = DuplexLM(config, code_vectors() if config.audio_input == "vectors" else None)
        lm.load_state_dict(load_file(folder / "model.safetensors"))
        tokenizer = SentencePieceProcessor(model_proto=(folder / "tokenizer.model").read_bytes())
    except (OSError, ValueError, KeyError, TypeError, RuntimeError, SafetensorError) as error:
        cause = " ".join(str(error).split())[:200]
        raise DuplexError(
            f"{folder}: not a whole duplexlm checkpoint ({type(error).__name__}: {cause}). "
            "Copy the folder again from where it was trained."
        ) from error
    return Checkpoint(lm.eval(), tokenizer)
