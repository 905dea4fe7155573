"""Train a SentencePiece tokenizer, or take one that the user has."""

import io
import re
from pathlib import Path

import sentencepiece
from sentencepiece import SentencePieceProcessor

# SentencePiece's own copy of these classes demands the very latest protobuf.
from transformers.utils.sentencepiece_model_pb2_new import ModelProto

from duplexlm._errors import DuplexError
from duplexlm._language import has_spaces
from duplexlm.model import monologue
from duplexlm.model.checkpoint import read_tokenizer
from duplexlm.model.drafts import CONTROL_MOVES

_RESERVED = 300  # for the bytes and the special tokens


def fit_tokenizer(texts: list[str], size: int, language: str) -> SentencePieceProcessor:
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
        control_symbols=[move.value for move in CONTROL_MOVES],
        unk_id=monologue.EPAD,
        bos_id=monologue.BOS,
        eos_id=monologue.EOS,
        pad_id=monologue.PAD,
        minloglevel=2,
    )
    return SentencePieceProcessor(model_proto=model.getvalue())


def take_tokenizer(path: Path, language: str, with_moves: bool) -> SentencePieceProcessor:
    tokenizer = read_tokenizer(path)
    for token in range(monologue.PAD + 1):
        if not re.fullmatch(r"[\[<].+[\]>]", piece := tokenizer.id_to_piece(token)):
            raise DuplexError(
                f"{path}: its token {token} is the text {piece!r}, but 0 to 3 are reserved. "
                "Train it again with pad_id=3, or use --tokenizer new."
            )
    model = ModelProto.FromString(tokenizer.serialized_model_proto())
    model.normalizer_spec.add_dummy_prefix &= has_spaces(language)
    for move in CONTROL_MOVES if with_moves else ():
        if tokenizer.is_unknown(tokenizer.piece_to_id(move.value)):
            model.pieces.add(piece=move.value, type=model.SentencePiece.CONTROL)
    return SentencePieceProcessor(model_proto=model.SerializeToString())
