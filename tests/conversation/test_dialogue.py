import numpy as np
import pytest

from duplexlm.background.jobs import Ask, Cancel, Render, Result
from duplexlm.conversation.dialogue import Dialogue
from duplexlm.model.lm import Status
from duplexlm.voice.speech import Speech


class Rig:
    """A dialogue whose voice says a word every two frames."""

    def __init__(self, tokenizer):
        self.commands, self._seen = [], 0
        self.dialogue = Dialogue(self.commands, tokenizer, seed=0)

    def play(self, frames):
        words = []
        for _ in range(frames):
            while self._seen < len(self.commands):
                job, self._seen = self.commands[self._seen], self._seen + 1
                if isinstance(job, Render):
                    text = job.text if isinstance(job.text, str) else "Okay."
                    timed = [(word, 0.16 * n) for n, word in enumerate(text.split())]
                    speech = Speech(np.ones(3840 * len(timed), np.float32), timed)
                    self.dialogue.receive(job, Result(speech=speech))
            words += self.dialogue.play().words
        return " ".join(words)

    def turn(self, user, own_words="Hmm.", delegate=True):
        self.dialogue.add_user_words(user)
        self.dialogue.take_floor(words_are_late=False)
        self.play(2)  # the opener
        self.dialogue.respond(own_words, delegate)
        return next((job for job in self.commands[::-1] if isinstance(job, Ask)), None)


@pytest.fixture
def rig(tokenizer):
    return Rig(tokenizer)


def test_the_answer_streams_in_behind_the_lead_in(rig):
    request = rig.turn("Why?")
    assert (rig.play(9), rig.dialogue.status) == ("Hmm.", Status.REPLYING)
    rig.dialogue.receive(request, Result(text="Because. And", done=False))
    assert rig.play(9) == "Because."
    rig.dialogue.receive(request, Result(text=" so on"))
    assert (rig.play(9), rig.dialogue.status) == ("And so on", Status.NO_REPLY)


@pytest.mark.parametrize("words_are_late", [True, False])
def test_an_opener_sounds_at_once_and_is_restocked(rig, words_are_late):
    for _ in range(2):
        rig.play(2)
        rig.dialogue.take_floor(words_are_late)
        assert rig.dialogue.play().words == ("Okay.",)
        assert rig.dialogue.words_to_consider(more_are_coming=True) is None
        rig.dialogue.yield_floor()


def test_history_holds_only_what_was_heard(rig):
    rig.dialogue.receive(rig.turn("Count."), Result(text="One two three four."))
    assert rig.play(5) == "Hmm. One two"
    rig.dialogue.yield_floor()
    assert [message["content"] for message in rig.turn("Faster.").history] == [
        "Count.",
        "One two",
        "Faster.",
    ]
    assert rig.play(20) == "Hmm."


def test_a_replaced_request_is_cancelled_and_never_spoken(rig):
    stale = rig.turn("On Monday.")
    rig.dialogue.yield_floor()
    fresh = rig.turn("No, Tuesday.")
    rig.dialogue.receive(stale, Result(text="Monday."))
    rig.dialogue.receive(fresh, Result(text="Tuesday."))
    assert Cancel(stale) in rig.commands
    assert fresh.history == [{"role": "user", "content": "On Monday. No, Tuesday."}]
    assert rig.play(20) == "Hmm. Tuesday."


def test_a_stop_fades_and_a_resumption_repeats_the_cut_word(rig):
    rig.dialogue.say("One two three.")
    assert rig.play(3) == "One two"
    fading = rig.dialogue.yield_floor().audio
    assert (fading[0], fading[-1]) == (1, 0)
    assert np.abs(np.diff(fading)).max() < 0.01
    assert rig.play(5) == ""
    rig.dialogue.take_floor(words_are_late=False)
    assert rig.dialogue.words_to_consider(more_are_coming=False) == ("", "interruption")
    assert rig.dialogue.respond("", delegate=False).words == ("two",)
    assert rig.play(9) == "three."
    assert rig.dialogue.history == [{"role": "assistant", "content": "One two three."}]


@pytest.mark.parametrize(("own_words", "rest"), [("", "three."), ("Sure.", "Sure.")])
def test_words_that_it_talked_through_may_still_end_the_reply(rig, own_words, rest):
    rig.dialogue.say("One two three.")
    rig.play(3)
    rig.dialogue.add_user_words("Hey.")
    assert rig.dialogue.words_to_consider(more_are_coming=False) == ("Hey.", "overlap")
    assert rig.dialogue.respond(own_words, delegate=False).audio[0] == 1
    assert rig.play(9) == rest


@pytest.mark.parametrize("result", [Result(error="refused"), Result(text=" ")])
def test_no_answer_is_said_aloud(rig, result):
    rig.dialogue.receive(rig.turn("Why?"), result)
    assert "could not get an answer" in rig.play(30)


def test_history_stays_bounded(rig):
    for _ in range(40):
        request = rig.turn("word " * 50)
        rig.dialogue.receive(request, Result(text="Yes."))
        rig.play(6)
        rig.dialogue.yield_floor()
    assert request.history[0]["role"] == "user"
    assert sum(len(message["content"].split()) for message in request.history) <= 500
