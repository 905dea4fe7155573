"""The shipped model's manners, on speech that it never trained on."""

import numpy as np
import pytest

from duplexlm.bench.manifest import SHIPPED, read_manifest

STORY = "Long ago a baker lived by the sea. Every morning she walked to the harbour with her bread."


@pytest.fixture(scope="module")
def clips():
    steps = {s.audio.stem: s for scene in read_manifest(SHIPPED) for s in scene.steps if s.audio}
    return lambda name: steps[name].read()


def first(events, action):
    return next(event.time for event in events if event.action == action)


@pytest.mark.parametrize("name", ["filler-1", "let-me-check-1"])
def test_it_waits_through_a_hesitation_and_then_answers(play, clips, name):
    clip = clips(name)
    _, events = play(0.3, clip.audio, 2)
    assert 0 < first(events, "speak") - 0.3 - clip.speech[-1][1] < 2


@pytest.mark.parametrize("name", ["backchannel-0", "person_sneeze_2-93030-A"])
def test_it_talks_on_through_what_is_no_interruption(play, clips, name):
    _, events = play(1.5, clips(name).audio, 5, say=STORY)
    assert "".join(event.text for event in events) == STORY
    assert first(events, "silence") > max(event.time for event in events if event.text)


def test_after_a_false_stop_it_resumes_by_itself(model):
    with model.conversation(say=STORY, llm_delay=0.5) as conversation:
        events = [conversation.step(np.zeros(1920))[1] for _ in range(20)]
        conversation._session.dialogue.yield_floor()
        events += [conversation.step(np.zeros(1920))[1] for _ in range(100)]
    assert "".join(event.text for event in events).endswith("harbour with her bread.")


def test_it_acknowledges_a_long_turn_unless_told_not_to(play, clips):
    turn = clips("long-1").audio
    for backchannels, expected in ((True, {"silence", "backchannel"}), (False, {"silence"})):
        audio, events = play(turn[:-24_000], backchannels=backchannels)
        assert {event.action for event in events} == expected
        assert audio.any() == backchannels


@pytest.mark.parametrize("options", [{"patience": 1.5}, {"backchannels": "off"}])
def test_bad_manners_are_refused(model, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        model.conversation(**options)
