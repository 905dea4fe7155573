"""Cut streaming text into clauses that can be spoken before the rest is known."""

import re

_MOST_WORDS = 12
_LEAST_WORDS_BEFORE_COMMA = 4
_MOST_LETTERS = 48  # A longer "word" is cut, which bounds the time that one clause can take.
_JOINTS = {"and", "but", "or", "because", "which", "that", "who", "when", "while", "with", "in",
           "on", "to", "for", "by", "from", "as"}  # fmt: skip
_ABBREVIATION = re.compile(r"\W*(\w\.(\w\.)*|(Mr|Mrs|Ms|Dr|St|Mt|Jr|vs)\.)")


class ClauseSplitter:
    def __init__(self) -> None:
        self._words: list[str] = []
        self._partial = ""

    def add(self, text: str, last: bool = False) -> list[str]:
        """The clauses that `text` completes."""
        spaced = re.sub(rf"(\S{{{_MOST_LETTERS}}})(?=\S)", r"\1 ", self._partial + text)
        words = spaced.split()
        self._partial = words.pop() if words and not last and not spaced[-1].isspace() else ""
        clauses = []
        for word in words:
            if bare := re.sub(r"^[*#`_•]+|[*`_]+(?=\W*$)", "", word):  # Markdown is not speech.
                self._words.append(bare)
            if length := self._complete_length():
                clauses.append(" ".join(self._words[:length]))
                del self._words[:length]
        if last and self._words:
            clauses.append(" ".join(self._words))
            self._words = []
        return clauses

    def _complete_length(self) -> int:
        words = self._words
        ending = words[-1].rstrip("\"')”’") if words else ""
        if ending.endswith((".", "!", "?")) and not _ABBREVIATION.fullmatch(ending):
            return len(words)
        if ending.endswith((",", ";", ":")) and len(words) >= _LEAST_WORDS_BEFORE_COMMA:
            return len(words)
        if len(words) <= _MOST_WORDS:
            return 0
        joints = [i for i in range(_MOST_WORDS // 2, _MOST_WORDS) if words[i] in _JOINTS]
        return max(joints, default=_MOST_WORDS - 2)
