import random

import pytest

from duplexlm.llm.prose import Prose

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


@pytest.mark.parametrize("name", ["Zbigniew", "Xochitl", "Nguyễn", "Москва", "XKCD"])
def test_unknown_names_are_not_skipped(piper, name):
    assert len(piper.render(name).audio) > 0.3 * 24_000
