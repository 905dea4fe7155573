import random
import re

import pytest

from duplexlm.llm.prose import Prose

WRITTEN = {
    "42.": "42.",
    "8. That is how many legs a spider has.": "8. That is how many legs a spider has.",
    "Press <Enter> to go on": "Press Enter to go on",
    "Press <Ctrl>+<C>.": "Press Ctrl + C.",
    "items[3] plus two": "items 3 plus two",
    "That is great![smile] The meeting is on Tuesday.": (
        "That is great! smile The meeting is on Tuesday."
    ),
    "# Steps\n1. Boil water\n  - Add `brown rice`\n": "Steps . 1. Boil water . Add brown rice .",
    "- [x] Milk\n> **Very** *good* ~~bad~~ __now__\n---\n": "Milk . Very good bad now .",
    "Run this:\n```sh\nrm -r x\n```\nThen wait.": "Run this: Then wait.",
    "Run this: ```sh\nrm -r x```\nThen wait.": "Run this: Then wait.",
    "It is ```42``` today.": "It is 42 today.",
    "See [the new docs](https://a.org/b_(c)) or https://www.example.com/c?d=1.": (
        "See the new docs or example.com."
    ),
    "Go to https://example.com/returns.": "Go to example.com/returns.",
    "A cat ![a grey cat](cat.png) sat.[1][2]": "A cat sat.",
    "Since 2 < 3 and 2 * 3 = 6, <b>yes</b>.": "Since 2 < 3 and 2 × 3 = 6, yes.",
    "2*3*4 is not 2**3, and ~5 is near my_file": "2×3×4 is not 2^3, and ~5 is near my_file",
    "If x<y and z>w then stop": "If x<y and z>w then stop",
    "Take [0, 1) and a ` mark": "Take 0, 1) and a mark",
    'One<br>two <a href="x y">three</a> &amp; four': "One two three & four",
    "| Day | Hour |\n|---|---|\n| Monday | 9 |": "Day , Hour , Monday , 9 ,",
    r"So \(\frac{1}{2} \times \sqrt{9}\) costs $3 🎉.": "So 1/2 × √9 costs $3 .",
    "Write `<think>` first.": "Write <think> first.",
    "晴れです。傘は要りません。": "晴れです。 傘は要りません。",
    "<think>Hmm, 2 + 2.</think>It is **four**.": "It is four.",
    "[THINK]Hmm.[/THINK]Four.": "Four.",
    "◁think▷Hmm.◁/think▷Four.": "Four.",
    "<seed:think>Hmm.</seed:think>Four.": "Four.",
    "<|channel>thought\nHmm.<channel|>Four.": "Four.",
    "<|START_THINKING|>Hmm.<|END_THINKING|><|START_RESPONSE|>Four.<|END_RESPONSE|>": "Four.",
    "<|channel|>analysis<|message|>Hmm.<|end|><|start|>assistant<|channel|>final<|message|>Four.": (
        "Four."
    ),
}
MARKS = [*"*_`[]()<>!#-|~\\$.\n ", "**", "```", "](", "![", "1. ", "<b>", "<think>", "</think>"]


def spoken(pieces, prose=None):
    prose = prose or Prose()
    return ("".join(map(prose.add, pieces)) + prose.add("", last=True)).strip()


@pytest.mark.parametrize(("written", "words"), WRITTEN.items())
def test_what_is_meant_is_spoken(written, words):
    prose = Prose()
    assert (spoken([written], prose), prose.notice) == (words, "")


def test_the_chunks_do_not_matter():
    rng = random.Random(0)
    for _ in range(200):
        text = "".join(rng.choices([*WRITTEN, *MARKS, *MARKS], k=8))
        cuts = sorted(rng.choices(range(len(text)), k=rng.randint(1, len(text))))
        pieces = [text[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)]
        assert spoken(pieces) == spoken([text]), text


def test_stray_marks_lose_no_word():
    rng = random.Random(0)
    marks = [*"*_`[]()<>!#-|~$.\n", "**", "1. ", "", " "]
    for _ in range(300):
        words = [f"w{n}x" for n in range(8)]
        text = " ".join(rng.choice(marks) + word + rng.choice(marks) for word in words)
        assert re.findall(r"w\dx", spoken([text])) == words, text


@pytest.mark.parametrize("start", ["Paris is", "**Paris is", "- Paris is", "## Paris is"])
def test_a_word_comes_out_as_soon_as_it_is_whole(start):
    assert Prose().add(start) == "Paris "


@pytest.mark.parametrize("closing", ["</think>", "[/THINK]", "assistantfinal"])
def test_reasoning_with_only_its_end_marked_needs_the_setting(closing):
    text, unset = f"Two and two. {closing}Four.", Prose()
    assert spoken(text, unset) == "Two and two. Four."
    assert "--llm-reasoning first" in unset.notice
    assert spoken(text, Prose("first")) == "Four."


def test_the_setting_loses_no_reply_that_has_no_reasoning():
    assert spoken("It is **four**.", Prose("first")) == "It is four."


def test_a_section_that_is_never_closed_is_reported():
    prose = Prose()
    assert spoken("Fine. <think>never closed", prose) == "Fine."
    assert "never closed its <think>" in prose.notice
