"""The inner monologue: words laid out on frames."""

import codecs

from sentencepiece import SentencePieceProcessor

from duplexlm._clock import TICK_S

EPAD, BOS, EOS, PAD = range(4)  # Moshi's ids; EPAD comes just before a word.


def frame_of(seconds: float) -> int:
    return int(seconds / TICK_S + 1e-6)


def lay_out(
    words: list[tuple[str, float]], frames: int, tokenizer: SentencePieceProcessor
) -> list[int]:
    """One token a frame from each word's start. A long word pushes the next one back."""
    tokens: list[int] = []
    for word, start in words:
        if (gap := frame_of(start) - len(tokens)) > 0:
            tokens += [PAD] * (gap - 1) + [EPAD]
        tokens += tokenizer.encode(word)
    return (tokens + [PAD] * frames)[:frames]


def lay_out_whole(
    words: list[tuple[str, float]], frames: int, tokenizer: SentencePieceProcessor
) -> list[int]:
    """The same, but words that would run past the end begin earlier, so that none is cut."""
    latest, moved = frames, []
    for word, start in reversed(words):
        latest -= len(tokenizer.encode(word))
        moved.append((word, min(start, max(0, latest) * TICK_S)))
    return lay_out(moved[::-1], frames, tokenizer)


class TokenDecoder:
    """Tokens back to text, a piece at a time. Bytes wait for the rest of their character."""

    def __init__(self, tokenizer: SentencePieceProcessor) -> None:
        self._tokenizer, self._bytes = tokenizer, codecs.getincrementaldecoder("utf-8")("ignore")

    def read(self, token: int) -> str:
        if not PAD < token < len(self._tokenizer) or self._tokenizer.is_control(token):
            return ""
        piece = self._tokenizer.id_to_piece(token)
        if self._tokenizer.is_byte(token):
            return self._bytes.decode(bytes.fromhex(piece[3:5]))
        return piece.replace("▁", " ")
