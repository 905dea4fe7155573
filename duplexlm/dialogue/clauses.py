"""Cut streaming text into clauses that can be spoken before the rest is known."""

import re

from duplexlm._clock import ticks

_MOST_WORDS = 12
_LEAST_WORDS = 4  # before a comma
_LEAST_HURRIED_WORDS = 3
_PATIENCE_FIRST, _PATIENCE_LATER = ticks(0.4), ticks(1.04)
_MOST_LETTERS = 48  # A longer "word" is cut, which bounds the time that one clause can take.
_JOINTS = {"and", "but", "or", "because", "which", "that", "who", "when", "while", "with", "in",
           "on", "to", "for", "by", "from", "as", "is", "are", "was", "were"}  # fmt: skip
_ABBREVIATION = re.compile(
    r"\W*([^\W\d]\.(\w\.)*|(Mr|Mrs|Ms|Dr|Prof|St|Mt|Jr|Sr|Gen|Sgt|Capt|Lt|Rev|vs|approx|Ave|Ph\.D"
    r"|Apt|Ste|Rd|Blvd|Tel|[Ee]xt|[Ee]xp|[Rr]ef|pp|[Vv]ol|Mon|Tues?|Wed|Thu|Thurs|Fri"
    r"|Jan|Feb|Mar|Apr|Aug|Sept?|Oct|Nov|Dec)\.)"
)


class ClauseSplitter:
    def __init__(self) -> None:
        self._words: list[str] = []
        self._partial = ""
        self._waited = 0

    @property
    def waiting(self) -> str:
        return " ".join(self._words)

    @property
    def is_fresh(self) -> bool:
        """It holds words that have not waited long."""
        return bool(self._words or self._partial) and self._waited < _PATIENCE_LATER

    def add(self, text: str, last: bool = False) -> list[str]:
        """The clauses that `text` completes."""
        spaced = re.sub(rf"(\S{{{_MOST_LETTERS}}})(?=\S)", r"\1 ", self._partial + text)
        words = spaced.split()
        self._partial = words.pop() if words and not last and not spaced[-1].isspace() else ""
        clauses = []
        for word in words:
            if not re.fullmatch(r"[.,;:!?]+", word):
                self._words.append(word)
            elif self._words:
                self._words[-1] = self._words[-1].rstrip(",") + word
            else:
                continue
            clauses += self._take(self._complete_length())
        return clauses + self._take(len(self._words) * last)

    def tick(self, is_first: bool) -> list[str]:
        """Words that a slow LLM has left waiting become a clause, even with no punctuation."""
        self._waited += bool(self._words or self._partial)
        if self._waited < (_PATIENCE_FIRST if is_first else _PATIENCE_LATER):
            return []
        return self._take(self._best_cut(_LEAST_HURRIED_WORDS, len(self._words)))

    def on_demand(self, mid_phrase: bool, is_first: bool) -> list[str]:
        """For a voice that streams and is running out. It looks ahead at the words kept back.

        If it cannot go on, it gets them all, and pauses after them.
        """
        self._waited += bool(self._words or self._partial)
        least = 1 if mid_phrase or is_first else _LEAST_HURRIED_WORDS
        cut = self._best_cut(least, len(self._words))
        stalled = mid_phrase or self._waited >= _PATIENCE_LATER
        return self._take(cut or len(self._words) * stalled)

    def _take(self, length: int) -> list[str]:
        if not length:
            return []
        clause, self._words, self._waited = " ".join(self._words[:length]), self._words[length:], 0
        return [clause]

    def _complete_length(self) -> int:
        words = self._words
        ending = words[-1].rstrip("\"')”’")
        if ending.endswith(("、", "，")) and len("".join(words)) >= 2 * _LEAST_WORDS:
            return len(words)
        if ending.endswith(tuple(".!?。！？؟।")) and not _ABBREVIATION.fullmatch(ending):
            return len(words)
        # "May 5, 2024" is read as one.
        if re.search(r"\D[,;:]$", ending) and len(words) >= _LEAST_WORDS:
            return len(words)
        if len(words) <= _MOST_WORDS:
            return 0
        return self._best_cut(_MOST_WORDS // 2, _MOST_WORDS) or _MOST_WORDS

    def _best_cut(self, least: int, most: int) -> int:
        """Never beside a number, whose reading depends on its neighbours. 0 if there is none."""
        words = self._words
        places = [
            n
            for n in range(least, most)
            if not re.search(r"\d|\.$", words[n - 1]) and not re.search(r"\d", words[n])
        ]
        return max((n for n in places if words[n] in _JOINTS), default=max(places, default=0))
