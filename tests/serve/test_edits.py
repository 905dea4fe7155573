import random

import pytest

from duplexlm.dialogue.history import History
from duplexlm.serve.realtime import edits
from duplexlm.serve.realtime.server_events import ItemLog

WORDS = "yes no the a table for two at nine please is that all we have it on friday".split()  # noqa: SIM905


def words_of(messages):
    return [(m["role"], word) for m in messages for word in m["content"].split()]


def conversation(rng):
    """Items hold fillers and backchannels that the history never gets."""
    log, history, turns = ItemLog(lambda *_, **__: None), History(), []
    for _ in range(rng.randint(1, 14)):
        role = rng.choice(["user", "assistant"])
        text = " ".join(rng.choices(WORDS, k=rng.choice([0, 1, 3, 8, 70])))
        heard = rng.choice(["Well,", "Mm-hmm."]) + " " + text if rng.random() < 0.5 else text
        turns.append((log.add(log.store(role=role, content=[{"text": heard}])), role, text))
        history.add(role, text)
    return log, history, turns


def test_deleting_an_item_takes_its_words_and_no_others():
    rng = random.Random(0)
    for _ in range(400):
        log, history, turns = conversation(rng)
        stored, *_ = turns.pop(rng.randrange(len(turns)))
        history.rewrite(edits.without(history.messages, log.passage(stored)))
        left = [{"role": role, "content": text} for _, role, text in turns]
        assert words_of(history.messages) == words_of(left)
        assert all(a["role"] != b["role"] for a, b in zip(history.messages, history.messages[1:]))  # noqa: B905


@pytest.mark.parametrize(("after", "expected"), [("root", "NAB"), ("a", "ANB"), ("b", None)])
def test_a_message_is_inserted_after_the_item_that_is_named(after, expected):
    log, history = ItemLog(lambda *_, **__: None), History()
    for id, role in [("a", "user"), ("b", "assistant")]:
        log.add(log.store(id, role=role, content=[{"text": id.upper()}]))
        history.add(role, id.upper())
    if (earlier := log.passages_up_to(after)) is not None:
        edited = edits.with_message(history.messages, {"role": "user", "content": "N"}, earlier)
        assert "".join(message["content"] for message in edited) == expected
    assert (earlier is None) == (expected is None)


def test_a_call_is_deleted_with_its_result():
    def round_of(*ids):
        calls = {"role": "assistant", "content": "So.", "tool_calls": [{"id": id} for id in ids]}
        return [calls, *({"role": "tool", "tool_call_id": id, "content": id} for id in ids)]

    assert edits.without_call(round_of("x") + round_of("x", "y"), "x") == round_of("x") + round_of(
        "y"
    )
    assert edits.without_call(round_of("x"), "x") == [{"role": "assistant", "content": "So."}]
