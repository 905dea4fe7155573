"""Start from a trained model: keep how it hears, and learn its words anew."""

from dataclasses import replace

from sentencepiece import SentencePieceProcessor

from duplexlm._errors import DuplexError
from duplexlm.model.checkpoint import Checkpoint
from duplexlm.model.lm import DuplexLM

_BY_PIECE = ("text_emb.weight", "text_linear.weight", "depformer_text_emb.weight")
# Kept, these would go on reading words as exchanges that are gone had labelled them.
_HASHED_WORDS = ("heads.words.table", "heads.ending.table")


def inherit(lm: DuplexLM, tokenizer: SentencePieceProcessor, parent: Checkpoint) -> None:
    old = parent.lm.config
    if replace(lm.config, text_card=old.text_card, thresholds=old.thresholds) != old:
        raise DuplexError(
            "The model to start from has another shape than the config. "
            "Copy the [model] table from the config that trained it."
        )
    old_rows = {parent.tokenizer.id_to_piece(row): row for row in range(len(parent.tokenizer))}
    pieces = [tokenizer.id_to_piece(row) for row in range(len(tokenizer))]
    rows = {row: old_rows[piece] for row, piece in enumerate(pieces) if piece in old_rows}
    weights = lm.state_dict()
    for name, inherited in parent.lm.state_dict().items():
        if name in _BY_PIECE:
            weights[name][list(rows)] = inherited[list(rows.values())]
            # An embedding has the initial token after the pieces.
            weights[name][len(tokenizer) :] = inherited[old.text_card :]
        elif name not in _HASHED_WORDS:
            weights[name].copy_(inherited)
    if lm.config.audio_input == "vectors":
        lm.audio.requires_grad_(False)  # A small corpus would teach it that corpus's voices.
