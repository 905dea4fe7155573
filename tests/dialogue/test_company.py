"""The shipped model among other people, and under orders."""

import numpy as np
import pytest

import duplexlm
from duplexlm.bench.answers.prompts import prompts_of, read_prompts
from tests.dialogue.test_control import STORY, hear, said
from tests.llm_server import ANSWER, stream_of


def clip(name):
    return read_prompts()[name].step.read().audio


def test_with_a_name_it_answers_only_when_called_and_knows_what_was_said(play, server):
    talk, mention, request = (clip(f"tune-group-15-{n}") for n in (0, 11, 3))
    audio, events = play(talk, mention, 2.5, request, 4, name="Tariq")
    assert not audio[: len(talk) + len(mention) + len(request) + 48_000].any()
    assert "blaming" in " ".join(event.overheard for event in events)
    assert ANSWER.startswith(said(events, "llm")) and said(events, "llm")
    assert "waterfall" in server.requests[-1]["messages"][-1]["content"]


def stops_near_and_afar(model, question):
    afar = np.convolve(question, np.hanning(9) / 24)
    afar = afar + np.roll(afar, 1500) / 2

    def stops(overlap):
        with model.conversation(llm_delay=0.5) as conversation:
            hear(conversation, 1, question)
            conversation.stop()
            conversation.say(STORY)
            hear(conversation, 1.2)
            return any(event.interruption for event in hear(conversation, 0, overlap[:40_000]))

    return stops(question), stops(afar)


def test_the_same_words_stop_it_from_close_by_and_not_from_afar(model, question):
    assert stops_near_and_afar(model, question) == (True, False)


def test_the_llm_can_make_it_cut_in_and_it_talks_through_the_user(play, server, question):
    server.body = stream_of("Wait, that is not safe at all.")
    _, events = play(question, question, speak_up="Warn me.")
    assert said(events, "say").startswith("Wait, that is not safe")
    assert any("Warn me." in request["messages"][0]["content"] for request in server.requests)


def test_settings_that_cannot_work_are_refused(model, piper_model):
    bad_names = [{"name": "?"}, {"name": 3}, {"listening": "slow"}, {"speak_up": "x" * 3000}]
    for bad in (*bad_names, {"patience": 1.5}, {"backchannels": "off"}):
        with pytest.raises(ValueError, match=next(iter(bad))):
            model.conversation(**bad)
    with piper_model.conversation() as conversation:
        with pytest.raises(duplexlm.DuplexError, match="needs an LLM"):
            conversation.speak_up = "Correct me."
        assert conversation.speak_up is None


@pytest.mark.parametrize("number", [1, 6], ids=["stop", "hold"])
def test_once_told_to_stop_it_keeps_silent_for_long_and_then_goes_on(play, number):
    stop, go_on = (prompts_of(kind)[number].step.read().audio for kind in ("stop", "go on"))
    _, events = play(1.5, stop, 12, go_on, 6, say=STORY)
    asked_at = 1.5 + len(stop) / 24_000 + 12
    assert {e.action for e in events if asked_at - 9 < e.time < asked_at} == {"silence"}
    assert "sea" in said([event for event in events if event.time > asked_at], "say")
