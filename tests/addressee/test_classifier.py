import shutil

import numpy as np
import pytest

from duplexlm import DuplexError
from duplexlm.addressee.completion import turn_text
from duplexlm.addressee.files import CONFIG_FILE, FILES, WEIGHTS_FILE
from duplexlm.addressee.names import marked
from duplexlm.addressee.reader import TurnReader
from duplexlm.addressee.sentence import Name, Order, Situation
from duplexlm.bench.answers.prompts import read_prompts
from duplexlm.codec.vectors import code_vectors
from duplexlm.model.checkpoint import load_checkpoint
from duplexlm.model.source import locate


@pytest.fixture(scope="module")
def reader():
    return TurnReader(locate("mini"))


def texts(*kinds):
    return [p for p in read_prompts().values() if p.id.rpartition("-")[0] in kinds]


def test_the_adapted_encoder_finds_most_orders_and_takes_few_requests_for_one(reader):
    def orders(prompt):
        return {order for each in reader.sentences(prompt.text) for order in each.orders}

    kinds = ("patient", "hold", "hush", "watch")
    found = [Order[kind.upper()] in orders(p) for kind in kinds for p in texts(kind)]
    mistaken = [bool(orders(p)) for p in texts("action", "booking", "fact")]
    assert np.mean(found) > 0.75 and np.mean(mistaken) < 0.1


def test_told_its_name_it_takes_the_likeliest_word_even_if_that_is_an_everyday_one(reader):
    (sentence,) = reader.sentences("Introduce yourself as editor.")
    assert Order.NAMING in sentence.orders and sentence.name == "editor"
    assert not reader.sentences("I work as an editor.")[0].name


def test_the_name_itself_makes_no_difference(reader):
    labels = {
        reader.sentences(f"{name}, when does the ferry leave?", Name(name))[0].addressed
        for name in ("Ada", "Zephyrine", "R2-D2", "Mister Biscuit")
    }
    assert len(labels) == 1


def test_the_transformer_tells_whom_a_sentence_is_for(tmp_path, reader):
    def is_for_it(reader, text):
        return Situation.ALONE in reader.sentences(text)[0].addressed

    aside, request = "Honey, your dinner is getting cold.", "How long do I boil an egg?"
    assert (is_for_it(reader, aside), is_for_it(reader, request)) == (False, True)
    checkpoint = load_checkpoint(locate("mini"), code_vectors)
    checkpoint.lm.addressed.bias.data += 100
    checkpoint.save(tmp_path)
    for name in FILES:
        shutil.copy(locate("mini") / name, tmp_path)
    assert is_for_it(TurnReader(tmp_path), aside)


@pytest.mark.parametrize(
    ("user", "read_as"),
    [
        ("It's 415-555.", "it's # 6"),
        ("Four, one, five. 5 55", "# 6"),
        ("Fifty-one oh seven", "# 4"),
        ("N-G-U, y. That one, I think", "* 4 that one i think"),
    ],
)
def test_dictation_is_read_alike_however_it_was_written(user, read_as):
    assert turn_text("Which?", user) == ("Which?", read_as)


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
        TurnReader(tmp_path)


def test_a_role_makes_it_patient_only_if_it_plainly_says_so(reader):
    roles = {
        "Never interrupt the caller.": True,
        "Let the caller finish before you speak.": True,
        "Whatever is said, reply with a story that takes at least ten seconds to tell.": False,
        "Answer in at most two sentences.": False,
    }
    read = {role: Order.PATIENT in reader.sentences(role, is_role=True)[0].orders for role in roles}
    assert read == roles
