"""The inner monologue: words laid out on frames."""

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
