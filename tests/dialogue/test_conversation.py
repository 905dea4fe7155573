"""The shipped model's parts work together. How well it decides is for the bench to say."""

import numpy as np
import pytest

import duplexlm
from tests.llm_server import ANSWER

STORY = "Long ago a baker lived by the sea. Every morning she walked to the harbour with her bread."


def said(events):
    return "".join(event.text for event in events)


def speaking(events):
    return [event.time for event in events if event.action == "speak"]


def test_a_question_is_delegated_and_answered_after_it_ends(play, question, server):
    audio, events = play(question, 11)
    assert 2.7 < speaking(events)[0] < 5
    assert sum(event.delegate for event in events) == 1
    assert "money" in "".join(event.user_text for event in events)
    assert "money" in server.requests[0]["messages"][-1]["content"]
    assert said(events) == ANSWER
    assert events[-1].action == "silence"
    assert np.abs(audio).max() > 0.2
    assert not audio[: 2 * 24_000].any()


def test_it_opens_when_told_and_stops_when_interrupted(play, question):
    audio, events = play(2, question, say=STORY)
    assert next(event.time for event in events if event.text) < 1
    assert STORY.startswith(said(event for event in events if event.time < 4.6))
    assert 2 < next(event.time for event in events if event.action == "silence") < 3.8
    assert not audio[int(3.9 * 24_000) : int(4.6 * 24_000)].any()


def test_uninterrupted_it_says_everything_once(play):
    assert said(play(9, say=STORY)[1]) == STORY


def test_it_talks_on_through_its_own_echo(model):
    sound, events = np.zeros(1920), []
    with model.conversation(say=STORY, llm_delay=0.5) as conversation:
        for _ in range(110):
            sound, event = conversation.step(sound / 20)
            events.append(event)
    assert said(events).endswith("with her bread.")
    assert not any(event.delegate for event in events)


def test_it_never_speaks_first(play):
    noise = np.random.default_rng(0).normal(0, 0.01, 8 * 24_000).astype(np.float32)
    audio, events = play(2, noise, 3)
    assert not audio.any()
    assert {event.action for event in events} == {"silence"}


def test_a_fixed_delay_repeats_exactly_and_holds_the_answer_back(play, question, server):
    (first, events), (second, again) = (play(question, 7, llm_delay=4) for _ in range(2))
    assert np.array_equal(first, second)
    assert events == again
    asked = next(e.time for e in events if any("messages" in note for note in e.requests))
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
        ({"llm": "ftp://127.0.0.1:1"}, "begins with http"),
        ({"llm_options": {"seed": 1}}, "needs --llm"),
        ({"llm_model": "big"}, "needs --llm"),
        ({"device": "gpu"}, "unknown device"),
        ({"device": "cuda:99"}, "not available"),
        ({"voice": "missing.onnx"}, "not a usable Piper voice"),
    ],
)
def test_bad_options_say_what_is_wrong(options, message):
    with pytest.raises(duplexlm.DuplexError, match=message):
        duplexlm.load(**options)


def test_asked_to_speak_more_slowly_it_does(model, piper):
    asked = np.concatenate([piper.render("Could you speak more slowly?").audio, np.zeros(72_000)])
    with model.conversation(llm_delay=0.5) as conversation:
        frames = asked[: len(asked) // 1920 * 1920].reshape(-1, 1920)
        events = [conversation.step(frame)[1] for frame in frames]
        assert conversation.speed == 0.8
    assert said(events).startswith("Of course.") and not any(event.delegate for event in events)
