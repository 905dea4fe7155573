import random

import pytest

from duplexlm.dialogue.clauses import ClauseSplitter


@pytest.mark.parametrize(
    ("text", "clauses"),
    [
        ("Yes. It costs $3.50!", ["Yes.", "It costs $3.50!"]),
        (
            "Well, ask Dr. Lee in the U.S. today, if you can",
            ["Well, ask Dr. Lee in the U.S. today,", "if you can"],
        ),
        ("It was on May 5, 2024 . Or so", ["It was on May 5, 2024.", "Or so"]),
        (" \n", []),
    ],
)
def test_clauses(text, clauses):
    assert ClauseSplitter().add(text, last=True) == clauses


def test_a_slow_llms_words_do_not_wait_for_punctuation():
    splitter = ClauseSplitter()
    assert splitter.add("The tower is about 330 m ") == []
    assert [c for _ in range(5) for c in splitter.tick(is_first=True)] == ["The tower is"]


@pytest.mark.parametrize("seed", range(20))
def test_any_chunking_gives_the_same_short_clauses(seed):
    rng = random.Random(seed)
    text = " ".join(
        rng.choices(["tea", "and", "cake,", "now.", "x" * 120], [9, 3, 1, 1, 0.3], k=60)
    )
    splitter, size = ClauseSplitter(), rng.randint(1, 9)
    clauses = [c for i in range(0, len(text), size) for c in splitter.add(text[i : i + size])]
    clauses += splitter.add("", last=True)
    assert clauses == ClauseSplitter().add(text, last=True)
    assert "".join(clauses).replace(" ", "") == text.replace(" ", "")
    assert max(len(clause.split()) for clause in clauses) <= 13
