import random

import pytest

from duplexlm.llm.prose import Prose
from duplexlm.tts.english import spoken

WRITTEN = {
    "<think>Hmm, 2 + 2.</think>It is **four** 🎉.": "It is four .",
    "# Steps\n1. Boil water\n2. Add `rice`\n": "Steps . Boil water . Add rice .",
    "Run this:\n```sh\nrm -r x\n```\nThen wait.": "Run this: Then wait.",
    "See [the docs](https://a.org/b) or https://www.example.com/c?d=1.": (
        "See the docs or example.com."
    ),
    "Since 2 < 3 and 2 * 3 = 6, <b>yes</b>.": "Since 2 < 3 and 2 × 3 = 6, yes.",
    "Fine. <think>never closed": "Fine.",
}


@pytest.mark.parametrize(("written", "words"), WRITTEN.items())
def test_only_prose_is_kept_however_it_is_streamed(written, words):
    rng = random.Random(0)
    for _ in range(20):
        prose, size = Prose(), rng.randint(1, len(written))
        pieces = [prose.add(written[i : i + size]) for i in range(0, len(written), size)]
        assert ("".join(pieces) + prose.add("", last=True)).strip() == words


@pytest.mark.parametrize(
    ("written", "said"),
    [
        ("$3.50", "three dollars and fifty cents"),
        ("£1.2bn", "one point two billion pounds"),
        ("May 5, 2024", "May fifth twenty twenty four"),
        ("2024-03-01", "March first twenty twenty four"),
        ("at 7:05 pm", "at seven oh five PM"),
        ("1 km at 60 mph", "one kilometer at sixty miles per hour"),
        ("-5°C", "minus five degrees Celsius"),
        ("3/4 of 1,200", "three quarters of one thousand two hundred"),
        ("the 1980s", "the nineteen eighties"),
        ("555-0123", "five five five, zero one two three"),
        ("Dr. Lee on Elm St. today", "doctor Lee on Elm street today"),
        ("Henry VIII, e.g. here", "Henry the eighth, for example here"),
    ],
)
def test_written_forms_are_read_out(written, said):
    words = spoken(written.split())
    assert len(words) == len(written.split())
    assert " ".join(filter(None, words)) == said


@pytest.mark.parametrize("name", ["Zbigniew", "Xochitl", "Nguyễn", "Москва", "XKCD"])
def test_unknown_names_are_not_skipped(piper, name):
    assert len(piper.render(name).audio) > 0.3 * 24_000
