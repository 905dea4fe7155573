"""Compare English sentences by their meaning."""

import re
from collections.abc import Sequence

import torch
from torch import Tensor

from duplexlm.addressee.classifier import ENCODER
from duplexlm.jobs import Result
from duplexlm.llm.embedded.decoder import Steps
from duplexlm.model.bert import SentenceEncoder, by_text, load_bert

_BATCH, _MOST_KEPT = 16, 20_000
_MOST_FOUND, _NEARLY_AS_CLOSE = 3, 0.8


class Meanings:
    """The addressee classifier's encoder as published. Its adapted copy has lost the topics."""

    def __init__(self) -> None:
        self._encoder, self._kept = SentenceEncoder(*load_bert(ENCODER)), dict[str, Tensor]()

    def embed(self, texts: Sequence[str]) -> Tensor:
        """[texts, width], each of length 1."""
        if len(self._kept) > _MOST_KEPT:
            self._kept.clear()
        self._kept |= by_text(self._encoder.meanings, {*texts} - self._kept.keys())
        return torch.stack([self._kept[text] for text in texts])

    def prepare(self, texts: Sequence[str]) -> Steps[None]:
        new = [text for text in texts if text not in self._kept]
        for start in range(0, len(new), _BATCH):
            self.embed(new[start : start + _BATCH])
            yield Result(done=False)

    def closest(self, question: str, statements: Sequence[str], least: float) -> Steps[list[str]]:
        """Oldest first, so that a later correction wins. `least` is a cosine."""
        statements = list(dict.fromkeys(reversed(statements)))[::-1]
        if not statements:
            return []
        yield from self.prepare(statements)
        closeness, places = (self.embed(statements) @ self.embed([question])[0]).sort(
            descending=True
        )
        is_close = closeness >= max(least, _NEARLY_AS_CLOSE * float(closeness[0]))
        return [statements[n] for n in sorted(places[is_close][:_MOST_FOUND].tolist())]


def words_of(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.lower()))
