"""Start from a trained model, with another tokenizer or with heads that it lacked."""

from dataclasses import replace

import torch
from sentencepiece import SentencePieceProcessor
from torch import Tensor, nn

from duplexlm.model.checkpoint import Checkpoint
from duplexlm.model.config import ModelConfig
from duplexlm.model.lm import DuplexLM, SideHeads, patient_head

TEXT_LAYERS = ("text_emb", "text_linear", "depformer_text_emb")


def same_shape(one: ModelConfig, other: ModelConfig) -> bool:
    names = (
        "temporal",
        "depth",
        "card",
        "codebooks",
        "acoustic_delay",
        "audio_input",
        "duplex_heads",
    )
    return all(getattr(one, name) == getattr(other, name) for name in names)


@torch.no_grad()
def inherit(parent: Checkpoint, config: ModelConfig, tokenizer: SentencePieceProcessor) -> DuplexLM:
    """The parent's own model, changed in place, since a large one may not fit twice."""
    lm = parent.lm
    if tokenizer is not parent.tokenizer:
        origins = _origins(tokenizer, parent.tokenizer)
        for layer in filter(None, (getattr(lm, name, None) for name in TEXT_LAYERS)):
            _rebuild(layer, origins, lm.config.text_card)
    if config.side_heads and not lm.side:
        lm.side = SideHeads(config.temporal.dim)
    if config.patient_head and not lm.patient:
        lm.patient = patient_head(config.temporal.dim)
    if (heads := lm.deciding_heads) and config.language != lm.config.language:
        # The new language's words would find the old one's meanings in their buckets.
        heads.words.table.normal_(std=0.01)
        heads.ending.table.zero_()
    lm.config = replace(config)
    lm.requires_grad_(True)
    if config.audio_input == "vectors":
        lm.audio.requires_grad_(False)  # A small corpus would teach it that corpus's voices.
    return lm


def _origins(new: SentencePieceProcessor, old: SentencePieceProcessor) -> list[list[int]]:
    """For each new piece, the old ones that spell it."""
    rows = {old.id_to_piece(row): row for row in range(len(old))}
    pieces = map(new.id_to_piece, range(len(new)))
    return [
        [row] if row <= 3 else [rows[piece]] if piece in rows else old.encode(piece) or [0]
        for row, piece in enumerate(pieces)
    ]


def _rebuild(layer: nn.Embedding | nn.Linear, origins: list[list[int]], old_size: int) -> None:
    old: Tensor = layer.weight
    rows = torch.stack([old[rows].float().mean(0) for rows in origins])
    # Pieces with the same origins must not start out the same.
    is_new = torch.tensor([len(rows) > 1 for rows in origins])[:, None]
    rows += is_new * 0.1 * rows.std() * torch.randn_like(rows)
    # An embedding has the initial token after the pieces.
    layer.weight = nn.Parameter(torch.cat([rows.to(old.dtype), old[old_size:]]))
    if isinstance(layer, nn.Linear):
        layer.out_features = len(origins)
    else:
        layer.num_embeddings = len(layer.weight)
