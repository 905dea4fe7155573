"""What follows from the classifier's labels, which are given here."""

from types import SimpleNamespace

import numpy as np
import pytest

from duplexlm.addressee.sentence import Name, Order, Sentence, Situation
from duplexlm.dialogue.addressing import Owed
from duplexlm.dialogue.policy import Command, TurnPolicy
from duplexlm.dialogue.session import Session
from duplexlm.dialogue.settings import TurnSettings
from duplexlm.jobs import Ask, Classify, Prime, Result, Transcribe
from duplexlm.model.moves import Move
from duplexlm.model.policy_config import PolicyConfig
from duplexlm.model.streams import Status
from duplexlm.runtime.backend import Prediction
from duplexlm.worker.mailbox import Mailbox
from tests.dialogue.rig import Rig, contents

FRAME = np.zeros(1920, np.float32)


def talk(text):
    """It would be for the model, if there were nobody else."""
    return Sentence(text, frozenset({Situation.ALONE, Situation.HOLDING}))


def aside(text):
    return Sentence(text, frozenset())


def order(*orders, name=""):
    return Sentence("An order.", orders=frozenset(orders), name=name)


class Room(Rig):
    def __init__(self, tokenizer, **settings):
        super().__init__(tokenizer)
        policy = TurnPolicy(PolicyConfig(), 0.5, steers=True)
        services = SimpleNamespace(can_judge=True, worker=SimpleNamespace(crashes=0))
        router = SimpleNamespace(
            takes_guesses=True, schemas=(), clients_tools={}, services=services
        )
        parts = policy, self.dialogue, True, router
        self.session = Session(None, *parts, Mailbox(None, False, 0), TurnSettings(**settings))
        self.segmenter, self._reported = self.session.segmenter, self.session.settings
        self.session.instruct(None)

    @property
    def jobs(self):
        return self.session.jobs

    @property
    def may_start(self):
        seen = SimpleNamespace(action=self.dialogue.action, words=None)
        sure = Prediction(1, 0, 0, 0)
        return self.session.policy.decide(seen, sure, self.session._state()) == Command.START

    @property
    def is_patient(self):
        return self.may_start and self.session.addressing.status == Status.PATIENT

    def changes(self):
        old, self._reported = self._reported, self.session.settings
        return self._reported.changes_since(old) or None

    def receive(self, job, **result):
        self.session._receive([(job, Result(**result))])

    def speak(self, is_far=False):
        for is_speech in [True] * 10 + [False] * 3:
            self.segmenter.hear(FRAME, is_speech, is_far=is_far)
            self.session._take_utterances()

    def recognise(self, *sentences):
        """Returns the words that were only overheard."""
        self.segmenter.end_utterance()
        text = " ".join(sentence.text for sentence in sentences)
        self.receive(self.sent(Transcribe)[-1], text=text, sentences=sentences)
        self.session._take_utterances()
        self.may_start_at_once = self.may_start
        if self.session.addressing.owed == Owed.THE_FLOOR:
            self.dialogue.give_way()
            self.session.addressing.gave_way()
        return self.session._event.overheard

    def hear(self, *sentences, is_far=False):
        self.speak(is_far)
        return self.recognise(*sentences)

    def reply(self, text):
        self.play(2)
        self.dialogue.take_floor(words_are_late=False)
        self.dialogue.respond(Move.PASS, delegate=True)
        self.answer(request := self.sent(Ask)[-1], text)
        return request


def test_a_group_is_overheard_until_it_is_called(tokenizer):
    room = Room(tokenizer, name="Ada")
    assert room.hear(talk("We meet at six.")) == "We meet at six."
    assert not room.may_start
    assert room.hear(talk("I forget."), Sentence("Ada, when?"), talk("Please.")) == "I forget."
    assert room.may_start
    request = room.reply("At six.")
    assert "Your name is Ada" in request.messages[0]["content"]
    assert contents(request) == ["We meet at six.\nI forget.\nAda, when? Please."]


def test_a_follow_up_counts_only_straight_after_its_answer(tokenizer):
    room, follow_up = (
        Room(tokenizer, name="Ada"),
        Sentence("Where?", frozenset({Situation.ANSWERED})),
    )
    room.hear(Sentence("Ada, when?"))
    room.reply("At six.")
    room.play(12)
    room.dialogue.yield_floor()
    assert room.hear(follow_up) == ""
    room.hear(talk("At the station."))
    assert not room.may_start, "somebody else has answered first"
    assert room.hear(follow_up) == "Where?"


def test_it_does_not_go_on_after_someone_has_answered_in_its_place(tokenizer):
    room = Room(tokenizer, name="Ada")
    room.hear(Sentence("Ada, count."))
    room.reply("One two three four five.")
    room.play(5)
    room.dialogue.yield_floor()
    assert room.may_start, "a noise would not end the reply"
    room.hear(talk("I can count."))
    assert not room.may_start and not room.may_start_at_once


def test_a_preamble_names_it_and_is_not_answered(tokenizer):
    room = Room(tokenizer)
    room.hear(talk("Hello there."), order(Order.NAMING, name="Orla"), order(Order.DUTY))
    assert (room.changes(), room.may_start) == ({"name": "Orla"}, False)
    room.speak()
    assert room.sent(Transcribe)[-1].name == Name("Orla")


@pytest.mark.parametrize(("between", "name"), [(0, "Ada"), (1, None)])
def test_a_possible_name_counts_if_a_duty_follows_at_once(tokenizer, between, name):
    room = Room(tokenizer)
    room.hear(Sentence("This is Ada.", possible_name="Ada"))
    assert room.session.settings.name is None
    for _ in range(between):
        room.hear(talk("Hello there."))
    room.hear(order(Order.DUTY))
    assert room.session.settings.name == name


def test_the_reason_for_an_order_is_remembered_and_not_answered(tokenizer):
    room = Room(tokenizer)
    room.hear(order(Order.PATIENT), talk("I need to think."))
    assert not room.may_start
    assert [each["content"] for each in room.dialogue.history.transcript()] == [
        "An order. I need to think."
    ]


def test_it_watches_what_is_said_during_a_hold(tokenizer):
    room = Room(tokenizer, speak_up="Warn me.", listening="hold")
    room.receive(room.sent(Prime)[-1])
    room.hear(aside("I'll light a match."))
    assert contents(room.sent(Ask)[0]) == ["I'll light a match."]


def test_a_name_that_was_heard_as_a_word_is_doubted_and_replaces_no_other(tokenizer):
    room = Room(tokenizer)
    names = []
    for heard in ("osming", "Yasmin", "event"):
        room.hear(order(Order.NAMING, name=heard))
        room.hear(talk("Hello there."))
        names.append(room.sent(Transcribe)[-1].name)
    assert names == [Name("Osming", is_unsure=True), Name("Yasmin"), Name("Yasmin")]


def test_an_aside_gets_no_more_than_the_opener_that_was_said_already(tokenizer):
    room = Room(tokenizer)
    room.speak()
    room.play(2)
    room.dialogue.take_floor(words_are_late=True)
    assert (
        room.recognise(aside("Honey, get the door."), talk("Now.")) == "Honey, get the door. Now."
    )
    room.dialogue.respond(Move.REPLY, delegate=False)
    assert (room.play(20), room.dialogue.history.messages) == ("Okay.", [])


@pytest.mark.parametrize(
    ("reading", "starts"), [(talk("It rains."), False), (Sentence("Why?"), True)]
)
def test_distant_speech_waits_for_its_words(tokenizer, reading, starts):
    room = Room(tokenizer)
    room.speak(is_far=True)
    assert not room.may_start
    room.recognise(reading)
    assert room.may_start == starts
    room.speak()
    assert room.may_start


def test_a_hold_lasts_through_muttering_and_then_gives_way_to_what_it_was(tokenizer):
    room = Room(tokenizer, listening="patient")
    room.hear(order(Order.HOLD))
    room.hear(aside("Where is it?"))
    assert (room.changes(), room.may_start) == ({"listening": "hold"}, False)
    room.hear(talk("I am back."))
    assert (room.changes(), room.may_start) == ({"listening": "patient"}, True)
    assert room.is_patient
    room.hear(Sentence("What do you think?"))
    assert not room.is_patient


def test_words_from_before_a_hold_do_not_end_it(tokenizer):
    room = Room(tokenizer)
    room.speak()
    room.session.addressing.change(listening="hold")
    room.recognise(Sentence("What is a quasar?"))
    assert not room.may_start
    room.hear(Sentence("I am back."))
    assert room.may_start


def test_words_that_undo_nothing_are_an_ordinary_turn(tokenizer):
    room = Room(tokenizer)
    room.hear(order(Order.PROMPT, Order.UNWATCH, Order.UNNAME))
    assert room.dialogue.has_words


def test_a_role_sets_only_what_is_new_in_it_and_never_a_name(tokenizer):
    room = Room(tokenizer)

    def instruct(*sentences):
        room.session.instruct("A role.")
        room.receive(room.sent(Classify)[-1], sentences=sentences)
        room.session._take_utterances()
        return room.changes()

    role = order(Order.HUSH), order(Order.PATIENT), order(Order.NAMING, name="Ada")
    assert instruct(*role) == {"backchannels": False, "listening": "patient"}
    room.hear(order(Order.ACKNOWLEDGE))
    assert room.changes() == {"backchannels": True}
    assert instruct(*role) is None
    assert instruct() == {"listening": "normal"}


@pytest.mark.parametrize(
    ("verdict", "said"), [("Wait, no.", "Wait, no."), ("Fine.", ""), ("Hi.", "")]
)
def test_only_the_llms_verdict_makes_it_cut_in(tokenizer, verdict, said):
    room = Room(tokenizer, speak_up="Correct me.")
    room.receive(room.sent(Prime)[-1])
    room.hear(talk("Fish bark."))
    (asked,) = room.sent(Ask)
    assert "Correct me." in asked.messages[0]["content"]
    assert contents(asked) == ["Fish bark."]
    room.receive(asked, text=verdict)
    room.session._warn()
    assert (room.session._state().insists, room.play(9)) == (bool(said), said)
