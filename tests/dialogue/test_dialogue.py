import numpy as np
import pytest

from duplexlm.jobs import Ask
from duplexlm.model.moves import Move
from duplexlm.model.streams import Status
from tests.dialogue.rig import Rig, contents


@pytest.fixture
def rig(tokenizer):
    return Rig(tokenizer)


def test_the_answer_streams_in_behind_the_lead_in(rig):
    request = rig.turn("Why?")
    assert (rig.play(9), rig.dialogue.status) == ("Hmm.", Status.REPLYING)
    rig.answer(request, "Because. And", done=False)
    assert rig.play(9) == "Because."
    rig.answer(request, " so on")
    assert (rig.play(9), rig.dialogue.status) == ("And so on", Status.NO_REPLY)


def test_an_answer_that_is_ready_needs_no_lead_in(rig):
    rig.answer(rig.turn("Why?"), "Because.")
    assert rig.play(9) == "Because."


def test_an_answer_that_is_arriving_is_not_held_up_by_a_lead_in(rig):
    request = rig.turn("Why?")
    rig.answer(request, "It is ", done=False)
    assert rig.play(4) == ""
    rig.answer(request, "so.")
    assert rig.play(9) == "It is so."


def test_a_long_wait_has_no_long_silence_and_stays_out_of_the_history(rig):
    rig.turn("Why?")
    sounding = np.flatnonzero([bool(rig.play(1)) for _ in range(100)])
    assert np.diff([*sounding, 100]).max() * 0.08 < 1.2
    assert rig.dialogue.history.messages == [{"role": "user", "content": "Why?"}]


@pytest.mark.parametrize("words_are_late", [True, False])
def test_an_opener_sounds_at_once_and_is_restocked(rig, words_are_late):
    for _ in range(2):
        rig.play(2)
        rig.dialogue.take_floor(words_are_late)
        assert rig.dialogue.play().words == ("Okay.",)
        assert rig.dialogue.words_to_consider(more_are_coming=True) is None
        rig.dialogue.yield_floor()


def test_history_holds_only_what_was_heard(rig):
    rig.answer(rig.turn("Count."), "One two three four.")
    assert rig.play(3) == "One two"
    assert contents(rig.turn("Faster.")) == ["Count.", "One two", "Faster."]
    assert rig.dialogue.interruption == {"heard": "One two", "unheard": "three four."}
    assert rig.play(9) == "Hmm."


def test_a_replaced_request_is_cancelled_and_never_spoken(rig):
    stale, fresh = rig.turn("On Monday."), rig.turn("No, Tuesday.")
    rig.answer(stale, "Monday.")
    rig.answer(fresh, "Tuesday.")
    assert stale not in rig.jobs
    assert contents(fresh) == ["On Monday.\nNo, Tuesday."]
    assert rig.play(20) == "Tuesday."


def test_an_answer_does_not_begin_over_words_that_may_correct_it(rig):
    rig.answer(rig.turn("On Monday."), "Monday.")
    assert "Monday" not in rig.play(12, user_has_more=True)
    assert rig.play(9).endswith("Monday.")


def test_a_stop_fades_and_a_resumption_repeats_the_cut_word(rig):
    rig.dialogue.say("One two three.")
    assert rig.play(3) == "One two"
    sound = rig.dialogue.yield_floor()
    fading = sound.audio * sound.gain
    assert (fading[0], fading[-1]) == (1, 0)
    assert np.abs(np.diff(fading)).max() < 0.01
    assert rig.play(5) == ""
    rig.dialogue.take_floor(words_are_late=False)
    assert rig.dialogue.words_to_consider(more_are_coming=False) == ("", "interruption")
    rig.dialogue.respond(Move.PASS, delegate=False)
    assert rig.play(9) == "two three."
    assert rig.dialogue.history.messages == [{"role": "assistant", "content": "One two three."}]


@pytest.mark.parametrize(
    ("move", "rest"), [(Move.PASS, "three."), (Move.REPLY, "Sure."), (Move.STOP, "")]
)
def test_words_that_it_talked_through_may_still_end_the_reply(rig, move, rest):
    rig.dialogue.say("One two three.")
    rig.play(3)
    rig.dialogue.add_user_words("Hey.")
    assert rig.dialogue.words_to_consider(more_are_coming=False) == ("Hey.", "overlap")
    rig.dialogue.respond(move, delegate=False)
    assert rig.play(9) == rest


def test_stop_go_on_and_repeat_need_no_llm(rig):
    rig.answer(rig.turn("Count."), "One two three.")
    rig.play(3)
    orders = [(Move.STOP, ""), (Move.RESUME, "two three."), (Move.REPEAT, "One two three.")]
    for move, words in orders:
        rig.turn("Please.", move)
        assert rig.play(20) == words
    assert len(rig.sent(Ask)) == 1


@pytest.mark.parametrize(
    ("result", "said"),
    [
        ({"error": "refused"}, "Sorry, I could not get an answer."),
        ({"text": " "}, "Sorry, I could not get an answer."),
        ({"text": "Yes. Never", "error": "broke"}, "Yes. Sorry, I lost the rest of that answer."),
    ],
)
def test_a_failure_is_said_aloud_and_not_remembered(rig, result, said):
    rig.answer(rig.turn("Why?"), **result)
    assert rig.play(30) == said
    assert rig.requests.take_notes().errors
    assert "Sorry" not in str(rig.dialogue.history.messages)


def test_what_the_llm_is_sent_stays_bounded(rig):
    for _ in range(40):
        rig.answer(request := rig.turn("word " * 50), "Yes.")
        rig.play(6)
    assert [message["role"] for message in request.messages[:2]] == ["system", "user"]
    assert len(" ".join(contents(request)).split()) <= 500
