"""What is said for written English, compared as phonemes so that letters and homographs count."""

import random
import re
from pathlib import Path

import pytest

from duplexlm.tts.english import spoken
from duplexlm.tts.phonemes import phonemizer_for
from duplexlm.tts.pronunciation import Pronouncer

PHONEMIZE = phonemizer_for("en-us")
PRONOUNCER = Pronouncer("en", PHONEMIZE, None)


def cases(name):
    lines = Path(__file__).with_name(name).read_text(encoding="utf-8").splitlines()
    return [line.split(" => ") for line in lines if " => " in line and not line.startswith("#")]


def is_right(written, expected):
    words = written.split()
    said = [sounds for _, sounds in PRONOUNCER.pronounce([word.replace("*", "") for word in words])]
    if "*" in written:
        return bool(
            re.search(expected, next(s for w, s in zip(words, said, strict=True) if "*" in w))
        )

    def sounds_of(word):
        if word[0] == "zero":
            return f"({PHONEMIZE('zero')}|{PHONEMIZE('oh')})"
        if word[0] in ("A", "a"):
            return "ˈeɪ" if word[0] == "A" else "ɐ"
        # A homograph that is not the subject of its case may go either way.
        either = (PRONOUNCER.pronounce([before, word[0]])[1][1] for before in ("the", "we"))
        return f"({'|'.join(either)})"

    pattern = re.sub(r"[A-Za-z']+", sounds_of, expected)
    return bool(re.fullmatch(re.sub("[ˈˌ ]", "", pattern), re.sub("[ˈˌ ,]", "", "".join(said))))


def test_every_development_case_is_read_right():
    assert [case for case in cases("written_forms.txt") if not is_right(*case)] == []


def test_95_percent_of_held_out_cases_are_read_right():
    held_out = cases("written_forms_held_out.txt")
    wrong = [written for written, expected in held_out if not is_right(written, expected)]
    assert len(wrong) <= 0.05 * len(held_out), wrong


@pytest.mark.parametrize(
    ("written", "readings"),
    [
        (
            "Ring +44 20 7946 now",
            ["Ring", "plus four four,", "two zero,", "seven nine four six", "now"],
        ),
        ("2 1/2 cups", ["two", "and a half", "cups"]),
    ],
)
def test_each_written_word_keeps_its_own_reading(written, readings):
    assert spoken(written.split()) == readings


def test_no_digit_is_left_unread_or_fails_a_rule():
    rng = random.Random(0)
    pieces = [*"0123456789" * 3, *"   --//..,:$%+#@x'()kAM½", "on ", "call ", "May ", " pm", "St"]
    for _ in range(1500):
        words = "".join(rng.choices(pieces, k=rng.randint(1, 16))).split()
        readings = spoken(words)
        assert len(readings) == len(words)
        assert not re.search(r"\d", " ".join(readings)), words


def test_a_word_that_is_a_whole_sentence_is_stressed():
    said = [sounds for _, sounds in PRONOUNCER.pronounce(["Who?", "You.", "you", "know."])]
    assert said[:3] == ["hˈuː", "jˈuː", "juː"]
