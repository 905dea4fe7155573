"""The shipped model, end to end."""

import numpy as np
import pytest

import duplexlm
from duplexlm._files import hub_file
from duplexlm.tts.piper import Piper
from tests.llm_server import ANSWER

STORY = "Long ago a baker lived by the sea. Every morning she walked to the harbour with her bread."


def said(events):
    return "".join(event.text for event in events)


def speaking(events):
    return [event.time for event in events if event.action == "speak"]


@pytest.fixture(scope="module")
def user_says():
    name = "en/en_US/john/medium/en_US-john-medium.onnx"
    hub_file("rhasspy/piper-voices", f"{name}.json")
    voice = Piper(str(hub_file("rhasspy/piper-voices", name)))
    return lambda text: voice.render(text).audio


def test_a_question_is_delegated_and_answered_after_it_ends(play, question, server):
    audio, events = play(question, 11)
    assert 2.7 < speaking(events)[0] < 5
    assert sum(event.delegate for event in events) == 1
    assert "no money" in "".join(event.user_text for event in events)
    assert "no money" in server.requests[0]["messages"][-1]["content"]
    assert said(events).endswith(ANSWER)
    assert said(events) != ANSWER, "a lead-in comes first"
    assert events[-1].action == "silence"
    assert np.abs(audio).max() > 0.2
    assert not audio[: 2 * 24_000].any()


def test_small_talk_needs_no_llm(play, user_says, server):
    _, events = play(0.5, user_says("Thank you very much."), 5)
    assert "welcome" in said(events) or "Happy to help" in said(events)
    assert not server.requests
    assert not any(event.delegate for event in events)


def test_it_opens_when_told_and_stops_when_interrupted(play, question):
    audio, events = play(2, question, say=STORY)
    assert next(event.time for event in events if event.text) < 1
    assert STORY.startswith(said(event for event in events if event.time < 4.6))
    assert 2 < next(event.time for event in events if event.action == "silence") < 3.8
    assert not audio[int(3.9 * 24_000) : int(4.6 * 24_000)].any()


def test_uninterrupted_it_says_everything_once(play):
    assert said(play(9, say=STORY)[1]) == STORY


def test_it_never_speaks_first(play):
    noise = np.random.default_rng(0).normal(0, 0.01, 8 * 24_000).astype(np.float32)
    audio, events = play(2, noise, 3)
    assert not audio.any()
    assert {event.action for event in events} == {"silence"}


def test_a_fixed_delay_repeats_exactly_and_holds_the_answer_back(play, question, server):
    (first, events), (second, again) = (play(question, 7, llm_delay=4) for _ in range(2))
    assert np.array_equal(first, second)
    assert events == again
    asked = next(event.time for event in events if event.delegate)
    assert 4 <= next(event.time for event in events if "Rice" in event.text) - asked < 4.5


def test_a_failing_llm_is_reported_and_the_talk_goes_on(play, question, server):
    server.status = 500
    _, events = play(question, 8)
    assert ["HTTP 500" in event.error for event in events if event.error] == [True]
    assert "could not get an answer" in said(events)


@pytest.mark.parametrize(
    "frame", [np.zeros(1919), np.zeros((1920, 2)), np.zeros(1920, np.int16), np.full(1920, np.nan)]
)
def test_a_bad_frame_is_refused_and_costs_no_tick(model, frame):
    with model.conversation() as conversation:
        with pytest.raises(ValueError, match="frame"):
            conversation.step(frame)
        assert conversation.step(np.zeros(1920))[1].time == 0.08


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"llm": "http://127.0.0.1:1"}, "ends in /v1"),
        ({"llm_model": "big"}, "needs --llm"),
        ({"device": "gpu"}, "unknown device"),
        ({"device": "cuda:99"}, "not available"),
        ({"voice": "missing.onnx"}, "not a usable Piper voice"),
    ],
)
def test_bad_options_say_what_is_wrong(options, message):
    with pytest.raises(duplexlm.DuplexError, match=message):
        duplexlm.load(**options)
