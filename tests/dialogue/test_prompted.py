from itertools import cycle

import pytest

from duplexlm.dialogue.phrase import Sound
from duplexlm.dialogue.prompted import PromptedDialogue
from duplexlm.dialogue.requests import Requests
from duplexlm.jobs import Ask, Result
from duplexlm.model.monologue import EPAD, PAD, TokenDecoder
from duplexlm.model.moves import Move
from duplexlm.model.policy_config import PolicyConfig
from duplexlm.model.streams import NOTHING, Action, Status


class Rig:
    """A stand-in for the model, which would like to say `wishes` over and over."""

    def __init__(self, tokenizer, wishes, is_steered=True, has_llm=True):
        self.wishes, self.tokens, self.text = cycle(wishes), [PAD], ""
        self.dialogue = PromptedDialogue(Requests(), PolicyConfig(), tokenizer, is_steered, has_llm)

    def run(self, ticks):
        for _ in range(ticks):
            self.dialogue.advance()
            if self.dialogue.action == Action.SPEAK and self.dialogue.status != Status.REPLYING:
                self.dialogue.yield_floor()
            cue, token = self.dialogue.play().plan, next(self.wishes)
            if cue.offer != NOTHING and (token > PAD or self.tokens[-1] == EPAD):
                token = cue.offer
            self.tokens.append(token if cue.text == NOTHING else cue.text)
            self.text += self.dialogue.settle(Sound(plan=cue, tokens=tuple(self.tokens[-2:]))).piece

    def hear(self, text, move=Move.REPLY, delegate=False):
        self.dialogue.add_user_words(text)
        self.dialogue.take_floor(words_are_late=False)
        self.dialogue.respond(move, delegate)


@pytest.mark.parametrize("gap", [2, 6, 500])
def test_words_are_fed_at_the_models_pace_but_it_cannot_stall(tokenizer, gap):
    rig, (word,) = Rig(tokenizer, [PAD] * gap + [400]), tokenizer.encode("the")
    rig.dialogue.say("the the the the")
    rig.run(60)
    starts = [n for n, token in enumerate(rig.tokens) if token == word]
    assert rig.text == " the the the the"
    assert starts[3] - starts[2] == min(gap + 1, 11)
    assert rig.dialogue.action == Action.SILENCE


def test_a_lead_in_is_its_own_and_ends_with_its_clause(tokenizer):
    rig = Rig(tokenizer, [PAD, *tokenizer.encode("Let me see. It is")])
    rig.hear("Why?", delegate=True)
    rig.run(40)
    assert (rig.text, rig.dialogue.action) == (" Let me see.", Action.SPEAK)
    ask = next(job for job in rig.dialogue.jobs if isinstance(job, Ask))
    rig.dialogue.requests.receive(ask, Result(text="Grüße 世界!"))
    rig.run(40)
    assert rig.text == " Let me see. Grüße 世界!"
    assert [m["content"] for m in rig.dialogue.history.messages] == ["Why?", "Grüße 世界!"]


@pytest.mark.parametrize(("delegate", "has_llm"), [(False, True), (True, False)])
def test_what_is_not_handed_on_it_answers_itself(tokenizer, delegate, has_llm):
    rig = Rig(tokenizer, [PAD, *tokenizer.encode("Hello there."), *[PAD] * 99], has_llm=has_llm)
    rig.hear("Hi.", delegate=delegate)
    rig.run(40)
    assert (rig.tokens[1], rig.dialogue.action, rig.dialogue.jobs) == (EPAD, Action.SILENCE, [])
    assert [m["content"] for m in rig.dialogue.history.messages] == ["Hi.", "Hello there."]


def test_it_stops_goes_on_and_repeats(tokenizer):
    rig = Rig(tokenizer, [400])
    rig.dialogue.say("the sun and the sea")
    rig.run(2)
    for move in (Move.STOP, Move.RESUME, Move.REPEAT):
        rig.dialogue.yield_floor()
        rig.hear("...", move)
        rig.run(40)
        assert rig.dialogue.action == Action.SILENCE
    assert rig.text.strip() == "the sun and the sea the sun and the sea"


def test_unsteered_it_is_left_alone(tokenizer):
    rig = Rig(tokenizer, [*tokenizer.encode("Hello there."), *[PAD] * 30], is_steered=False)
    rig.run(30)
    assert rig.tokens[1:] == (tokenizer.encode("Hello there.") + [PAD] * 30)[:30]
    assert rig.dialogue.history.messages == [{"role": "assistant", "content": "Hello there."}]
    assert rig.dialogue.action == Action.SILENCE


def test_bytes_wait_for_their_character(tokenizer):
    assert list(map(TokenDecoder(tokenizer).read, tokenizer.encode("世")))[-3:] == ["", "", "世"]
