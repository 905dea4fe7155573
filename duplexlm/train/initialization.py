"""The model before its first step: random, or its parent's with new text layers, heads or LoRA."""

import io
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import sentencepiece
import torch
import torch.nn.functional as F
from sentencepiece import SentencePieceProcessor
from torch import Tensor, nn

# SentencePiece's own copy of these classes demands the very latest protobuf.
from transformers.utils.sentencepiece_model_pb2_new import ModelProto

from duplexlm._errors import DuplexError
from duplexlm._language import has_spaces
from duplexlm.addressee.files import has_classifier
from duplexlm.codec.vectors import code_vectors
from duplexlm.model import monologue
from duplexlm.model.checkpoint import Checkpoint, load_checkpoint, load_moshi, read_tokenizer
from duplexlm.model.config import ModelConfig
from duplexlm.model.features import READING_WIDTH
from duplexlm.model.lm import LATENT_WIDTH, DuplexLM, SideHeads, addressee_head, patient_head
from duplexlm.model.moves import FLOOR_MOVES, Move
from duplexlm.model.weights import merge_lora
from duplexlm.model.words import meaning_layers
from duplexlm.released.heads import unify
from duplexlm.train.dataset import Encoded
from duplexlm.train.plan import Plan

_LARGE = 2048  # From this width on, frozen and saved weights are bfloat16, as Kyutai's are.
TEXT_LAYERS = ("text_emb", "text_linear", "depformer_text_emb")
SCALING = 2.0  # As in moshi-finetune, it is not divided by the rank.
_RESERVED = 300  # for the bytes and the special tokens


def starting_model(
    plan: Plan, tokenizer: SentencePieceProcessor, recordings: list[Encoded], bfloat16: bool
) -> DuplexLM:
    torch.manual_seed(plan.settings.seed)
    parent, keeps = plan.parent, plan.tokenizer == "keep"
    config = replace(plan.model, text_card=parent.config.text_card if keeps else len(tokenizer))
    if not plan.inherits:
        lm = DuplexLM(config, code_vectors())
        if config.audio_input == "vectors":
            starts = [(each, np.arange(min(400, each.prepared.frames))) for each in recordings]
            latents = torch.cat([each.heard(frames)[1] for each, frames in starts[:100]])
            latents = latents[:, :LATENT_WIDTH]
            lm.audio.mean, lm.audio.scale = latents.mean(dim=0), latents.std(dim=0).clamp(min=1e-4)
        return lm
    if config.is_moshi:
        is_large = bfloat16 and config.temporal.dim >= _LARGE
        old = load_moshi(parent, torch.device("cpu"), torch.bfloat16 if is_large else torch.float32)
    else:
        old = load_checkpoint(plan.weights_folder, code_vectors)
    lm = _inherit(Checkpoint(old.lm, tokenizer) if keeps else old, config, tokenizer)
    if config.audio_input == "vectors":
        lm.audio.requires_grad_(plan.settings.trains_audio_input)
    if config.has_memory and not parent.config.has_memory:
        nn.ModuleList([lm.audio.memory, lm.audio.prosody]).requires_grad_(True)  # type: ignore[list-item]
    is_new_language = config.language != parent.config.language
    if (heads := lm.deciding_heads) and is_new_language and not plan.other_language:
        # The new language's words would find the old one's meanings in their buckets.
        nn.init.normal_(heads.words.table, std=0.01)
        nn.init.zeros_(heads.ending.table)
    if lm.heads and plan.takes_multilingual_encoder and has_classifier(plan.parent_folder):
        # They have read the English encoder's vectors.
        lm.heads.words.meaning = meaning_layers(config.meaning_width, config.temporal.dim)
    if plan.settings.lora_rank:
        add_lora(lm, plan.settings.lora_rank, has_new_text_layers=not keeps)
    return lm.train()


def base_model(plan: Plan) -> DuplexLM | None:
    """The parent, if its decisions are to be mixed in. A Moshi would not fit twice."""
    if not (plan.inherits and plan.model.duplex_heads and plan.settings.base_minutes):
        return None
    if plan.model.unified and not plan.parent.config.unified:  # It would misread the statuses.
        return None
    return load_checkpoint(plan.weights_folder, code_vectors).lm.requires_grad_(False)


@torch.no_grad()
def _inherit(old: Checkpoint, config: ModelConfig, tokenizer: SentencePieceProcessor) -> DuplexLM:
    """The parent's own model, changed in place, since a large one may not fit twice."""
    lm = old.lm
    if tokenizer is not old.tokenizer:
        origins = _origins(tokenizer, old.tokenizer)
        for layer in filter(None, (getattr(lm, name, None) for name in TEXT_LAYERS)):
            _rebuild(layer, origins, lm.config.text_card)
    if config.side_heads and not lm.side:
        lm.side = SideHeads(config.temporal.dim)
    if config.patient_head and not lm.patient:
        lm.patient = patient_head(config.temporal.dim)
    if config.reads_completion and lm.heads:
        old_vectors = lm.heads.ending.vectors
        added = READING_WIDTH - len(old_vectors)
        lm.heads.ending.vectors = nn.Parameter(F.pad(old_vectors, (0, 0, 0, added)))
    if config.meaning_width and lm.heads and not lm.heads.words.meaning:
        lm.heads.words.meaning = meaning_layers(config.meaning_width, config.temporal.dim)
    if config.unified and not lm.config.unified:
        unify(lm, config)
    if config.judges_sentences and not lm.addressed:
        lm.addressed = addressee_head(config.temporal.dim)
    lm.config = replace(config)
    return lm.requires_grad_(True)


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


class LoraLinear(nn.Module):
    """A frozen matrix, with a low-rank update beside it."""

    def __init__(self, linear: nn.Linear, rank: int) -> None:
        super().__init__()
        self.weight, self.bias = linear.weight, linear.bias
        self.down = nn.Parameter(nn.Linear(linear.in_features, rank, bias=False).weight.detach())
        self.up = nn.Parameter(torch.zeros(linear.out_features, rank))

    def forward(self, x: Tensor) -> Tensor:
        update = F.linear(SCALING * F.linear(x, self.down), self.up)
        return F.linear(x, self.weight, self.bias) + update


def add_lora(lm: DuplexLM, rank: int, has_new_text_layers: bool) -> None:
    """The heads are small, and new text layers know nothing, so both are trained in full."""
    in_full = (
        "heads",
        "side",
        "aside",
        "addressed",
        "patient",
        *(TEXT_LAYERS if has_new_text_layers else ()),
    )
    for name, weight in lm.named_parameters():
        weight.requires_grad_(name.split(".")[0] in in_full)
    for name, module in list(lm.named_modules()):
        if isinstance(module, nn.Linear) and name.split(".")[0] not in (*in_full, "audio"):
            lm.set_submodule(name, LoraLinear(module, rank))


def without_lora(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """Merges each update in place, which leaves the names of the plain model."""
    for owner in [name.removesuffix(".down") for name in weights if name.endswith(".down")]:
        down, up, frozen = (weights.pop(f"{owner}.{part}") for part in ("down", "up", "weight"))
        weights[f"{owner}.weight"] = merge_lora(frozen, down, up, SCALING).to(frozen.dtype)
    return weights


def fit_tokenizer(
    texts: list[str], size: int, language: str, moves: Sequence[Move] = FLOOR_MOVES
) -> SentencePieceProcessor:
    """It grows past `size` for a script with many letters, which would take three tokens each."""
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([*filter(None, texts), "a"]),
        model_writer=model,
        model_type="bpe",
        vocab_size=max(size, _RESERVED + 3 * len(set("".join(texts))) // 2),
        hard_vocab_limit=False,
        byte_fallback=True,
        add_dummy_prefix=has_spaces(language),
        control_symbols=[move.value for move in moves],
        unk_id=monologue.EPAD,
        bos_id=monologue.BOS,
        eos_id=monologue.EOS,
        pad_id=monologue.PAD,
        minloglevel=2,
    )
    return SentencePieceProcessor(model_proto=model.getvalue())


def take_tokenizer(path: Path, language: str, moves: Sequence[Move]) -> SentencePieceProcessor:
    tokenizer = read_tokenizer(path)
    for token in range(monologue.PAD + 1):
        if not re.fullmatch(r"[\[<].+[\]>]", piece := tokenizer.id_to_piece(token)):
            raise DuplexError(
                f"{path}: its token {token} is the text {piece!r}, but 0 to 3 are reserved. "
                "Train it again with pad_id=3, or use --tokenizer new."
            )
    model = ModelProto.FromString(tokenizer.serialized_model_proto())
    model.normalizer_spec.add_dummy_prefix &= has_spaces(language)
    for move in moves:
        if tokenizer.is_unknown(tokenizer.piece_to_id(move.value)):
            model.pieces.add(piece=move.value, type=model.SentencePiece.CONTROL)
    return SentencePieceProcessor(model_proto=model.SerializeToString())
