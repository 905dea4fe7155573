"""The turn detector alone, and inside a real Pipecat pipeline."""

from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest
from pipecat.processors.aggregators.llm_context import LLMContext

from duplexlm import turn_detector
from duplexlm.bench.baselines import CHUNK
from duplexlm.bench.cascade import pipeline
from duplexlm.bench.lines import room_tone
from duplexlm.bench.probe import scenes_of, steps_of
from duplexlm.model.moves import Move
from duplexlm.model.policy_config import PolicyConfig
from duplexlm.pipecat import turn_strategies
from duplexlm.runtime.backend import Prediction
from duplexlm.turn_detector import TurnDetector

FRAME = np.zeros(1920, np.float32)


class ScriptedModel:
    """Its heads give what the test has set. Only "stop" is more than an acknowledgement."""

    speak = user_speech = 0.0

    def listen(self, observations):
        (self.seen,) = observations
        return [Prediction(self.speak, 0, self.user_speech, 0, 0)]

    def leave(self, slot):
        pass


@pytest.fixture
def heads(monkeypatch):
    heads, stop = ScriptedModel(), turn_detector.word_features("stop", "overlap")
    listener = SimpleNamespace(
        config=SimpleNamespace(unified=True),
        would_delegate=lambda _: False,
        choose_move=lambda words: Move.STOP if words == stop else Move.PASS,
    )
    monkeypatch.setattr(turn_detector, "_load", lambda _: (listener, heads, PolicyConfig()))
    return heads


def test_the_heads_and_the_words_decide(heads):
    def steps(speak, speech, agent=False):
        heads.speak, heads.user_speech = speak, speech
        return [d for _ in range(4) if (d := detector.step(FRAME, agent_is_speaking=agent))]

    detector = TurnDetector()
    assert steps(1, 0) == [], "nobody has spoken"
    assert steps(0, 1) == ["user_started"]
    assert detector.add_words("I would like") is None
    assert steps(0, 0) == [] and any(heads.seen.ending)
    assert steps(0, 1) == [] and not any(heads.seen.ending)
    assert steps(1, 0) == ["user_finished"]
    assert detector.add_words("a table.") is None, "they belong to that turn"
    assert steps(1, 1, agent=True) == []
    assert detector.add_words("Mm-hmm.") is None
    assert detector.add_words("Stop.") == "user_started"
    assert steps(0, 0, agent=True) == [] and detector.is_users_turn, "the agent is slow to stop"
    assert steps(1, 0) == ["user_finished"]
    assert steps(1, 1) == []
    assert detector.add_words("Yes.") == "user_started", "there was nothing to acknowledge"
    assert steps(1, 0) + steps(0, 1, agent=True) == ["user_finished", "user_started"]


@contextmanager
def bot(strategies, transcripts, tone):
    """Gives a function that plays audio or seconds of quiet, and returns when the bot spoke."""
    context, transcripts = LLMContext(), iter(transcripts)
    with pipeline(strategies, lambda _: next(transcripts), context) as hear:

        def play(*parts):
            audio = np.concatenate(
                [tone[: int(p * 24_000)] if np.isscalar(p) else p for p in parts]
            )
            return [hear(chunk) for chunk in audio[len(audio) % CHUNK :].reshape(-1, CHUNK)]

        yield play, context


def test_the_bot_answers_when_the_model_says_so_with_every_word(heads, question):
    said = ["What to eat", "with no money?", "Mm-hmm.", "Stop."]
    with bot(turn_strategies(), said, room_tone(question)) as (play, context):
        heads.user_speech = 1
        assert not any(play(question))
        heads.user_speech = 0
        assert not any(play(2, question[:36_000]))
        heads.speak = 1  # too soon: Pipecat has yet to recognise the second part
        assert play(question[36_000:], 1)[-1]
        assert context.messages == [{"role": "user", "content": "What to eat with no money?"}]
        heads.user_speech = 1
        assert all(play(question, 1))
        heads.speak = heads.user_speech = 0
        assert not play(question, 2)[-1]
        heads.speak = 1
        assert play(0.2)[-1]
    assert context.messages[-1]["content"] == "Mm-hmm. Stop."


def test_words_that_stop_the_bot_do_not_end_the_turn(heads, question):
    with bot(turn_strategies(), ["What to eat?", "Stop."], room_tone(question)) as (play, _):
        heads.user_speech = 1
        play(question)
        heads.speak, heads.user_speech = 1, 0
        play(1)
        heads.user_speech = 1
        assert all(play(question[:24_000]))
        heads.speak, heads.user_speech = 0.5, 0  # enough to go on, but not to start
        assert not any(play(2)[-20:])


def test_real_backchannels_do_not_stop_the_bot(question):
    steps = steps_of(scenes_of("fluent") + scenes_of("telephone"), "backchannel")
    hums = [
        step.read().audio for step in {s.audio: s for s in steps if s.origin == "real"}.values()
    ]
    said = ["What to eat?", *["Mm-hmm."] * 9]
    with bot(turn_strategies(), said, room_tone(question)) as (play, _):
        assert play(0.3, question, 2)[-1]
        goes_on = []
        for hum in hums:
            goes_on.append(all(play(hum, 1.2)))
            assert any(play(1)[-1] for _ in range(6)), "or one stop would fail the next hums too"
        assert sum(goes_on) >= 0.8 * len(hums) > 0
        assert not all(play(question)), "a question does"
