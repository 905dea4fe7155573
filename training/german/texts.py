"""German sentences: the pack's, and the patterns'."""

import random
import re
from functools import cache
from pathlib import Path

from training.german.patterns import QUESTIONS, STATEMENTS
from training.mini.patterns import vary
from training.pack import read_rows, split_of

_PLAIN = r"[\w ,.:'!?-]+"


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
        plain = {t for t in texts if re.fullmatch(_PLAIN, t) and 2 < len(t.split()) < 20}
        return [as_sentence(t) for t in sorted(plain) if split_of(t.casefold()) == split]

    return usable(requests), usable(chat)


@cache
def prose(pack: Path) -> list[str]:
    """What the voice's speaker read, but for what she says in the test."""
    read = (row["text"] for row in read_rows(pack / "german/manifest.jsonl"))
    return [text for text in read if split_of(text) == "train" and re.fullmatch(_PLAIN, text)]


def as_sentence(text: str) -> str:
    asks = re.match(
        r"w(er|ie|as|ann|arum|o|elche|ird)|[kw](ann|ön|ür)|ist|brauche|gibt", text, re.I
    )
    return text[0].upper() + text[1:] + ("" if text[-1] in ".!?" else "?" if asks else ".")


def made_up(rng: random.Random) -> str:
    return as_sentence(vary(rng.choice([QUESTIONS, STATEMENTS]), rng))
