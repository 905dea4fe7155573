import shutil

import pytest

from duplexlm import DuplexError
from duplexlm.addressee.classifier import load_classifier
from duplexlm.addressee.files import CONFIG_FILE, FILES, WEIGHTS_FILE
from duplexlm.addressee.names import marked
from duplexlm.addressee.off_axis import load_off_axis_detector
from duplexlm.addressee.sentence import Name, Order, Situation
from duplexlm.model.checkpoint import locate


@pytest.fixture(scope="module")
def reader():
    return load_classifier(locate("mini"))


@pytest.mark.parametrize("name", ["Ada", "Zephyrine", "R2-D2", "Mister Biscuit"])
def test_any_name_is_told_from_a_mention_of_it(reader, name):
    lines = {
        f"{name}, when does the ferry leave?": True,
        f"When does the ferry leave, {name}?": True,
        f"I asked {name} when the ferry leaves.": False,
        "Gordon, when does the ferry leave?": False,
    }
    readings = reader.classify(" ".join(lines), name and Name(name))
    assert {each.text: Situation.GROUP in each.addressed for each in readings} == lines


@pytest.mark.parametrize(
    ("text", "orders", "name"),
    [
        ("Don't interrupt, I need to think.", {Order.PATIENT}, ""),
        ("Give me a moment.", {Order.HOLD}, ""),
        ("Stop saying mm-hmm.", {Order.HUSH}, ""),
        ("Jump in if I get it wrong.", {Order.WATCH}, ""),
        ("Your name is Quillon.", {Order.NAMING}, "Quillon"),
        ("My name is Quillon.", set(), ""),
        ("Give me a recipe for pancakes.", set(), ""),
    ],
)
def test_orders(reader, text, orders, name):
    (reading,) = reader.classify(text)
    assert (reading.orders, reading.name) == (orders, name)


def test_words_that_may_introduce_it_only_hint_at_a_name(reader):
    (reading,) = reader.classify("Everyone, meet Ada.")
    assert (reading.name, reading.possible_name) == ("", "Ada")


def test_a_question_that_breaks_off_invites_no_answer_while_the_user_thinks(reader):
    readings = reader.classify("Can you tell me the\nCan you tell me the time?")
    assert [Situation.THINKING in each.addressed for each in readings] == [False, True]


def test_a_name_is_found_by_its_sound():
    assert marked("Aida, ask Adam to add a line.", Name("Ada"), "#") == "#, ask Adam to add a line."
    assert marked("Thanks, Cog Sleigh.", Name("Cogsley"), "#") == "Thanks, #."
    heard = [
        marked("Yasmin, ask Martin.", Name("Osming", is_unsure), "#") for is_unsure in (False, True)
    ]
    assert heard == ["Yasmin, ask Martin.", "#, ask Martin."]


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [(WEIGHTS_FILE, "", "not whole"), (CONFIG_FILE, '{"format_version": 9}', "Upgrade")],
)
def test_a_bad_file_is_named(tmp_path, file, content, message):
    for name in FILES:
        shutil.copy(locate("mini") / name, tmp_path)
    (tmp_path / file).write_text(content)
    with pytest.raises(DuplexError, match=message):
        load_off_axis_detector(tmp_path)
