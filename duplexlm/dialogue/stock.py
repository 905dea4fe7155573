"""The model's phrases that must sound at once, and so are worded and rendered beforehand."""

import random
from collections import deque
from typing import get_args

from duplexlm.dialogue.phrase import Phrase
from duplexlm.jobs import Command, Draft
from duplexlm.model.drafts import StockKind, stock_prompt

_REMEMBERED = 3  # of each kind, which it tries not to say again


class Stock:
    def __init__(self, commands: list[Command], seeds: random.Random, voice_seed: int) -> None:
        self._commands, self._seeds, self._voice_seed = commands, seeds, voice_seed
        self._phrases: dict[StockKind, Phrase] = {}
        self._lately = {kind: deque[str](maxlen=_REMEMBERED) for kind in get_args(StockKind)}
        self.refill()

    @property
    def phrases(self) -> list[Phrase]:
        return list(self._phrases.values())

    def refill(self, *kinds: StockKind) -> None:
        for kind in kinds or get_args(StockKind):
            if kind not in self._phrases:
                seed, lately = self._seeds.getrandbits(32), tuple(self._lately[kind])
                draft = Draft(*stock_prompt(kind), seed, lately)
                self._phrases[kind] = Phrase(draft, self._voice_seed, "model")
                self._phrases[kind].request(self._commands)

    def take(self, kind: StockKind) -> Phrase | None:
        if kind not in self._phrases or not self._phrases[kind].rendered:
            return None
        phrase = self._phrases.pop(kind)
        self._lately[kind].append(" ".join(phrase.words_to_come))
        return None if phrase.finished else phrase
