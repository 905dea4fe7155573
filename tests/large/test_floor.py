"""`mini` steers random weights, which babble whenever they are let. That proves the wiring only."""

import numpy as np
import pytest

import duplexlm
from duplexlm.bench.manifest import SHIPPED, read_manifest
from duplexlm.runtime.prompts import SILENCE
from tests.llm_server import ANSWER
from tests.serve.serving import serving
from tests.serve.test_chat import converse


@pytest.fixture(scope="module")
def steered(folder, running_server):
    with duplexlm.load(
        folder, floor="mini", llm=running_server.url, llm_model="test", device="cpu"
    ) as model:
        yield model


def play(conversation, audio, seconds):
    frames = np.pad(audio, (0, -len(audio) % 1920 + round(seconds * 12.5) * 1920)).reshape(-1, 1920)
    sounds, events = zip(*map(conversation.step, frames), strict=True)
    return np.array(sounds), events


def test_it_is_hushed_for_the_question_and_then_says_the_llms_answer(steered, server, question):
    with steered.conversation(llm_delay=0.3) as conversation:
        sounds, events = play(conversation, question, 5)
        assert conversation._session._sound.codes == SILENCE
        history = conversation.history
    start = next(n for n, event in enumerate(events) if event.action == "speak")
    assert start * 1920 > np.flatnonzero(np.abs(question) > 0.05)[-1]
    assert not sounds[:start].any() and not any(event.text for event in events[:start])
    assert sounds[start + 2].any() and not sounds[-1].any()
    assert sum(event.delegate for event in events) == 1
    assert "".join(event.text for event in events if event.source == "llm").strip() == ANSWER
    assert server.requests[-1]["messages"][-1]["content"] == history[0]["content"]
    assert history[1:] == [{"role": "assistant", "content": ANSWER}]


def test_a_barge_in_hushes_it_within_a_second(steered, server):
    clip = next(scene for scene in read_manifest(SHIPPED) if scene.set == "fluent").steps[0].read()
    with steered.conversation(say=ANSWER * 9, llm_delay=0.3) as conversation:
        play(conversation, np.zeros(1920), 1.2)
        sounds, events = play(conversation, clip.audio[: 2 * 24_000], 0)
    (stop,) = [n for n, event in enumerate(events) if event.interruption]
    assert 0 < stop * 0.08 - clip.speech[0][0] < 1
    assert events[stop].interruption["heard"].startswith("Rice and")
    assert sounds[stop - 1].any() and not sounds[stop + 1 :].any()


def test_it_is_served(steered, server, question):
    with serving(steered) as served:
        assert converse(served, question, {"voice_prompt": "NATF2.pt"})[0].endswith(ANSWER)
