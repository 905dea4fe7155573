"""German sentences: the pack's, the patterns', and strings of common words."""

import random
import re
from functools import cache
from itertools import accumulate
from pathlib import Path

import wordfreq

from training.german.patterns import QUESTIONS, STATEMENTS
from training.mini.patterns import vary
from training.pack import read_rows, split_of

_VOCABULARY = 40_000
_FLATTENING = 0.8  # Below 1, rare words come up more often than they do in text.


@cache
def written(pack: Path, split: str) -> tuple[list[str], list[str]]:
    """The pack's requests, and its lines of chat."""
    requests = [row["text"] for row in read_rows(pack / "text/queries_xsid.jsonl.gz")]
    chat = [
        turn["text"]
        for row in read_rows(pack / "text/dialogues_chatterbot.jsonl.gz")
        if row["language"] == "de" and "greetings" not in row["topics"]
        for turn in row["turns"]
    ]

    def usable(texts: list[str]) -> list[str]:
        plain = {t for t in texts if re.fullmatch(r"[\w ,.:'!?-]+", t) and 2 < len(t.split()) < 20}
        return [as_sentence(t) for t in sorted(plain) if split_of(t.casefold()) == split]

    return usable(requests), usable(chat)


def as_sentence(text: str) -> str:
    asks = re.match(
        r"w(er|ie|as|ann|arum|o|elche|ird)|[kw](ann|ön|ür)|ist|brauche|gibt", text, re.I
    )
    return text[0].upper() + text[1:] + ("" if text[-1] in ".!?" else "?" if asks else ".")


def made_up(rng: random.Random) -> str:
    return as_sentence(vary(rng.choice([QUESTIONS, STATEMENTS]), rng))


@cache
def _words() -> tuple[list[str], list[float]]:
    common = wordfreq.top_n_list("de", _VOCABULARY)
    words = [w for w in common if re.fullmatch("[a-zäöüß]{2,}", w) and re.search("[aeiouäöü]", w)]
    words = words[:150] + [
        word for word in words[150:] if len(word) > 3
    ]  # Most others are initials.
    return words, list(accumulate(wordfreq.word_frequency(w, "de") ** _FLATTENING for w in words))


def word_salad(rng: random.Random) -> str:
    """It means nothing, but it has the language's sounds and words in their usual shares."""
    words, weights = _words()
    chosen = rng.choices(words, cum_weights=weights, k=rng.randint(3, 10))
    text = " ".join(word + "," * (rng.random() < 0.06) for word in chosen).rstrip(",")
    return as_sentence(text + rng.choice("......?"))
