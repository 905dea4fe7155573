"""Guesses and tools."""

import pytest

from duplexlm.jobs import Ask, Call
from tests.dialogue.rig import Rig, contents

BOOK = Call("1", "book", '{"day": "Monday"}')


@pytest.fixture
def rig(tokenizer):
    return Rig(tokenizer)


def states(rig):
    return [note["state"] for note in rig.requests.take_notes().requests]


def test_a_right_guess_becomes_the_request(rig):
    rig.requests.guess("Why?")
    (guess,) = rig.sent(Ask)
    rig.answer(guess, "Because.")
    assert rig.play(9) == ""
    assert rig.turn("Why?") is guess
    assert rig.play(9) == "Because."
    assert states(rig) == ["guessed", "sent", "answered"]


def test_a_wrong_guess_is_cancelled_and_leaves_no_trace(rig):
    rig.requests.guess("Why")
    (guess,) = rig.sent(Ask)
    rig.answer(guess, "Wrong. ", done=False)
    request = rig.turn("Why not?")
    rig.answer(request, "Right.")
    assert guess not in rig.jobs
    assert (contents(request), rig.play(9)) == (["Why not?"], "Right.")


def test_a_tool_runs_only_once_the_turn_is_surely_over(rig):
    rig.requests.guess("Book Monday.")
    rig.answer(*rig.sent(Ask), calls=(BOOK,))
    rig.requests.tick(may_call_tools=True)
    rig.turn("Book Monday.")
    rig.requests.tick(may_call_tools=False)
    assert not rig.sent(Call)
    rig.requests.tick(may_call_tools=True)
    assert rig.sent(Call) == [BOOK]
    assert rig.play(30).startswith("Hmm. Wait.")
    rig.answer(BOOK, "Booked.")
    *_, call, result = rig.sent(Ask)[-1].messages
    assert call["tool_calls"][0]["function"]["name"] == "book"
    assert result == {"role": "tool", "tool_call_id": "1", "content": "Booked."}


def test_a_correction_drops_calls_that_have_not_started(rig):
    rig.answer(rig.turn("Book Monday."), calls=(BOOK,))
    rig.turn("No, Tuesday.")
    rig.requests.tick(may_call_tools=True)
    assert not rig.sent(Call)


def test_a_correction_learns_what_a_running_tool_did(rig):
    first = rig.turn("Book Monday.")
    rig.answer(first, calls=(BOOK,))
    rig.requests.tick(may_call_tools=True)
    assert rig.turn("No, Tuesday.") is first
    rig.answer(BOOK, "Booked.")
    assert contents(rig.sent(Ask)[-1]) == ["Book Monday.", "", "Booked.", "No, Tuesday."]


def test_an_llm_that_only_calls_tools_is_given_up_on(rig):
    rig.turn("Book Monday.")
    for _ in range(8):
        rig.answer(rig.sent(Ask)[-1], calls=(BOOK,))
        rig.requests.tick(may_call_tools=True)
        rig.answer(BOOK, "Full.")
    rig.answer(rig.sent(Ask)[-1], calls=(BOOK,))
    assert states(rig)[-1] == "failed"
    assert rig.play(30) == "Sorry, I could not get an answer."
