"""Find the user's earlier sentences that bear on a turn, by the rare words that they share."""

import math
import re
from collections import Counter, defaultdict, deque
from collections.abc import Set

from duplexlm.model.features import split_words

_MOST_KEPT = 4000  # sentences: some hours of talk
_MOST_FOUND, _STEM, _LONGEST = 3, 5, 300
_RARE = 0.04  # A word that is in more of the sentences than this says nothing of their subject.
_SAY_NOTHING = """
about all and any are been but can could did does for from get had has have her him his how its just
like much not now our out she should some that the their them then there they this was were what
when where which who why will with would you your
""".split()  # noqa: SIM905


class Recall:
    def __init__(self) -> None:
        self._sentences: dict[int, str] = {}
        self._numbers: dict[str, deque[int]] = defaultdict(deque)  # of the sentences with a stem
        self._count = 0

    @property
    def sentences(self) -> tuple[str, ...]:
        return tuple(self._sentences.values())

    def add(self, text: str) -> None:
        for sentence in statements(text):
            self._sentences[self._count] = sentence
            for stem in _stems(sentence):
                self._numbers[stem].append(self._count)
            self._count += 1
            for stem in _stems(self._sentences.pop(self._count - _MOST_KEPT - 1, "")):
                self._numbers[stem].popleft()
                if not self._numbers[stem]:
                    del self._numbers[stem]

    def about(self, turn: str, in_view: str) -> list[str]:
        """Oldest first, so that a later correction wins."""
        scores, total = Counter[int](), len(self._sentences)
        for stem in sorted(_stems(turn) & self._numbers.keys()):
            if len(numbers := self._numbers[stem]) <= max(4, _RARE * total):
                scores.update(
                    dict.fromkeys(numbers, round(len(stem) * math.log(1 + total / len(numbers))))
                )
        found: dict[str, int] = {}
        for number in sorted(scores, key=lambda number: (scores[number], number), reverse=True):
            sentence = self._sentences[number]
            if len(found) < _MOST_FOUND and sentence not in in_view:
                found.setdefault(sentence, number)
        best = max((scores[number] for number in found.values()), default=0)
        return sorted((s for s in found if 2 * scores[found[s]] > best), key=found.__getitem__)


def statements(text: str) -> list[str]:
    """Questions hold no facts, and asking again must not make a fact's words common."""
    sentences = re.split(r"(?<=[.?!])\s+|(?<=[。？！])|\n", text)
    return [each[:_LONGEST] for each in sentences if each and not each.endswith(("?", "？"))]


def _stems(text: str) -> Set[str]:
    words = (word for word in split_words(text) if len(word) > 2 or not word.isascii())
    return {word.removesuffix("s")[:_STEM] for word in words if word not in _SAY_NOTHING}
