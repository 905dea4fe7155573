"""What holds for any weights."""

import random
from collections import Counter

import pytest

from duplexlm.addressee.sentence import Order, Sentence, Situation
from duplexlm.model.features import word_features
from duplexlm.model.moves import Move
from duplexlm.runtime.backend import Prediction
from tests.dialogue.scripted import ScriptedCall


@pytest.mark.parametrize("seed", range(16))
def test_each_recognised_word_ends_up_in_the_history_or_is_overheard_once(tokenizer, seed):
    rng = random.Random(seed)
    call = ScriptedCall(tokenizer, llm_delay=rng.choice([0, 0.3, 2]), role=rng.choice([None, "Hi"]))
    session = call.session

    def predict(observation, is_speech):
        call.move = rng.choice(list(Move))
        speak = rng.random() < (0.95 if observation.action == 1 else 0.2)
        return Prediction(speak, 0, is_speech, rng.random(), speak)

    def label(word):
        addressed = frozenset(each for each in Situation if rng.random() < 0.8)
        orders = frozenset(each for each in Order if rng.random() < 0.02)
        return Sentence(word, addressed, orders, name="Ada")

    call.predict, call.label = predict, label
    for n in range(40):
        call.answer = rng.choice(["Yes.", "Which one?", "One two three four five six seven."])
        call.says(f"w{n}", rng.choice([0, 0.08, 0.3, 0.6, 1, 2.5]), frames=rng.randint(3, 9))
        if rng.random() < 0.1:
            orders = [session.dialogue.stop, lambda: session.cut_in("Look out.")]
            session.orders.append(rng.choice([*orders, lambda: session.dialogue.say("Well.")]))
    call.waits(3)

    recognised = "".join(event.user_text for event in call.events).split()
    overheard = " ".join(event.overheard for event in call.events).split()
    kept = " ".join(m["content"] for m in call.history if m["role"] == "user").split()
    assert recognised == [f"w{n}" for n in range(40)]
    assert {*kept, *overheard} == {*recognised}
    assert max(Counter(kept).values()) == max(Counter(overheard).values(), default=1) == 1


@pytest.mark.parametrize("pause", [0.3, 0.6, 0.9, 1.4])
def test_digits_that_the_model_would_pass_over_reach_the_llm(tokenizer, pause):
    call = ScriptedCall(tokenizer, llm_delay=2).says("The code is four", pause)
    call.waits(1)
    call.move, call.delegates = Move.PASS, False
    for digit in ("eight", "one", "five", "nine", "two"):
        call.says(digit, pause)
    call.waits(6)
    assert " ".join(call.asked[-1].split()) == "The code is four eight one five nine two"
    assert call.said("llm") == "The answer."


def test_words_that_it_talks_through_come_after_the_whole_reply(tokenizer):
    call = ScriptedCall(tokenizer)
    call.answer = "One two three four five six seven eight nine ten eleven twelve thirteen."
    call.says("Count.", 1.3)
    call.move, call.delegates = Move.PASS, False
    call.says("Mm-hmm.", 4)
    call.delegates = True
    call.says("Again.", 1)
    assert [m["content"] for m in call.history[:3]] == ["Count.", call.answer, "Mm-hmm.\nAgain."]


@pytest.mark.parametrize(
    ("role", "said", "move", "is_asked"),
    [
        (None, "It is booked.", Move.REPLY, False),
        ("You book tables.", "It is booked.", Move.REPLY, True),
        ("You book tables.", "It is booked.", Move.PASS, False),
        (None, "Shall I book it?", Move.REPLY, True),
        (None, "Shall I book it?", Move.PASS, True),
        (None, "Shall I book it?", Move.STOP, True),
        (None, "Shall I book it?", Move.REPEAT, False),
    ],
)
def test_its_small_talk_never_stands_in_for_a_role_or_swallows_an_answer(
    tokenizer, role, said, move, is_asked
):
    call = ScriptedCall(tokenizer, role=role, say=said).waits(2)
    call.move, call.delegates = move, False
    call.says("No thanks.", 3)
    assert (call.said("llm") == "The answer.") == is_asked
    assert any(event.delegate for event in call.events) == is_asked


def first_word_after(call, question):
    ended = call.says(question).events[-1].time
    call.waits(5)
    return next(event.time for event in call.events if event.text and event.time > ended) - ended


def test_an_answer_that_is_in_time_is_the_first_thing_said(tokenizer):
    call = ScriptedCall(tokenizer, llm_delay=0.2).says("Why?", 3)
    assert call.said() == "The answer."


def test_before_a_late_answer_it_says_something_at_once(tokenizer):
    call = ScriptedCall(tokenizer, llm_delay=2)
    assert first_word_after(call, "Why?") <= 0.8
    assert call.said().startswith("Hmm.") and call.said().endswith("The answer.")


def test_an_llm_that_is_slower_than_it_was_leaves_no_long_silence_and_is_then_known(tokenizer):
    call = ScriptedCall(tokenizer, llm_delay=2)
    call.session.dialogue.requests._waits.clear()
    assert 0.8 < first_word_after(call, "Why?") < 1.6
    assert first_word_after(call, "How?") <= 0.8


def test_without_guesses_only_whole_turns_are_sent(tokenizer):
    for guesses in (True, False):
        call = ScriptedCall(tokenizer, guesses=guesses)
        call.predict = lambda _, is_speech: Prediction(0, 0, is_speech, 1, 0)
        call.says("Why", 0.8).says("not?", 0.8)
        assert call.asked == ["Why", "Why not?"] * guesses


def test_the_words_so_far_are_shown_before_they_count(tokenizer):
    call = ScriptedCall(tokenizer)
    call.predict = lambda _, is_speech: Prediction(0, 0, is_speech, 1, 0)
    call.session.segmenter.makes_partials = True
    call.says("a b c d e f g h i j k l", 3)
    partials = [event.user_partial for event in call.events if event.user_partial]
    (final,) = (event.user_text for event in call.events if event.user_text)
    assert len(partials) > 2 and all(map(final.startswith, partials)) and partials[-1] == final


def test_after_a_stop_for_nothing_the_reply_goes_on(tokenizer):
    call = ScriptedCall(tokenizer, say="One two three four five six.").waits(0.4)
    call.session.dialogue.yield_floor()
    call.move, call.delegates, call._quiet = Move.PASS, False, 0
    assert call.waits(3).said().endswith("four five six.")


@pytest.mark.parametrize("allowed", [True, False])
def test_it_acknowledges_when_the_model_would_and_only_if_it_may(tokenizer, allowed):
    call, due = ScriptedCall(tokenizer, backchannels=allowed), iter([0] * 40 + [1] + [0] * 39)
    call.predict = lambda _, is_speech: Prediction(0, next(due), is_speech, 0)
    assert call.says("word " * 10).said() == ""
    assert call.says("word " * 10).said() == "Yeah." * allowed


@pytest.mark.parametrize(
    ("delay", "lead_ins"), [(0.2, ["", ""]), (1.6, ["Adding. Wait.", "Hmm. Wait."])]
)
def test_a_late_answer_gets_a_lead_in_worded_for_it_but_not_twice_running(
    tokenizer, delay, lead_ins
):
    call = ScriptedCall(tokenizer, llm_delay=delay)
    call.session.dialogue.fits_lead_ins = True
    for lead_in in lead_ins:
        call.events.clear()
        call.says("Two plus two?", 4)
        assert (call.said("model"), call.said("llm")) == (lead_in, "The answer.")


@pytest.mark.parametrize(("finished_p", "wait_s"), [(0.99, 0.8), (0.6, 1.6), (0.1, 2.4)])
def test_tools_may_run_sooner_after_words_that_read_as_finished(tokenizer, finished_p, wait_s):
    call = ScriptedCall(tokenizer)
    call.reading, segmenter = (finished_p, 1 - finished_p, 0, 0), call.session.segmenter
    call.says("Book it.", wait_s - 0.08)
    assert not segmenter.surely_over
    call.waits(0.08)
    assert segmenter.surely_over
    call.reading = (0.1, 0.9, 0, 0)
    call.says("For", 1.2)
    assert not segmenter.surely_over


def test_the_model_reads_the_meaning_that_came_with_the_words(tokenizer):
    call = ScriptedCall(tokenizer)
    call.meaning = (0.0, 1.0)
    call.says("wie spät", pause=2)
    assert call.read == [word_features("wie spät", meaning=(0.0, 1.0))]
