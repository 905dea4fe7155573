"""A checkpoint is a folder: config.json, model.safetensors and tokenizer.model."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import torch
from sentencepiece import SentencePieceProcessor
from torch import Tensor

from duplexlm._errors import DuplexError
from duplexlm._files import atomic
from duplexlm.model.config import ModelConfig
from duplexlm.model.lm import DuplexLM
from duplexlm.model.source import CHECKPOINT, TOKENIZER, Source
from duplexlm.model.weights import load_lm

_FIRST_FORMAT_OF = dict.fromkeys(("patient_head", "side_heads", "takes_prompts", "sampling"), 2)
_FIRST_FORMAT_OF |= {"reads_completion": 3, "fits_lead_ins": 4, "meaning_width": 5, "unified": 6}


@dataclass(frozen=True)
class Checkpoint:
    lm: DuplexLM
    tokenizer: SentencePieceProcessor

    def save(self, folder: Path) -> None:
        save_checkpoint(folder, self.lm.config, self.lm.state_dict(), self.tokenizer)


def save_checkpoint(
    folder: Path, config: ModelConfig, weights: dict[str, Tensor], tokenizer: SentencePieceProcessor
) -> None:
    """In the earliest format that can hold it, so that older versions read what they can run."""
    version = 3 if config.reads_completion else 2 if config.is_moshi or config.patient_head else 1
    version = 5 if config.meaning_width else 4 if config.fits_lead_ins else version
    version = 6 if config.unified else version
    model = {k: v for k, v in asdict(config).items() if _FIRST_FORMAT_OF.get(k, 1) <= version}
    with atomic(folder / TOKENIZER) as partial:
        partial.write_bytes(tokenizer.serialized_model_proto())
    replace(CHECKPOINT, version=version).write(folder, {"model": model}, weights)


def load_checkpoint(folder: Path, code_vectors: Callable[[], Tensor]) -> Checkpoint:
    source = Source(str(folder), folder)
    if source.config.is_moshi:
        return load_moshi(source, torch.device("cpu"), torch.float32)
    with CHECKPOINT.checking(folder):
        reads_vectors = source.config.audio_input == "vectors"
        lm = DuplexLM(source.config, code_vectors() if reads_vectors else None)
        lm.load_state_dict(CHECKPOINT.read_weights(folder))
        tokenizer = SentencePieceProcessor(model_proto=(folder / TOKENIZER).read_bytes())
    return Checkpoint(lm.eval(), tokenizer)


def load_moshi(
    source: Source, device: torch.device, dtype: torch.dtype, eight_bits: bool = False
) -> Checkpoint:
    config, scaling = source.config, source.saved.get("lora_scaling", 2.0)
    if len(tokenizer := read_tokenizer(source.tokenizer)) > config.text_card:
        raise DuplexError(
            f"{source.tokenizer}: has {len(tokenizer)} pieces, but the model has only "
            f"{config.text_card}. Use the tokenizer that came with it."
        )
    lora = (source.lora, float(scaling)) if source.lora else None
    lm = load_lm(config, source.weights, lora, device, dtype, eight_bits)
    return Checkpoint(lm, tokenizer)


def read_tokenizer(path: Path) -> SentencePieceProcessor:
    try:
        tokenizer = SentencePieceProcessor(model_proto=path.read_bytes())
        tokenizer.id_to_piece(3)
    except (OSError, RuntimeError, IndexError) as error:
        raise DuplexError(
            f"{path}: not a SentencePiece model. Give the .model file, or copy it again."
        ) from error
    return tokenizer
