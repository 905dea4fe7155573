"""A whole session whose networks, recogniser, voice and LLM follow a script."""

from collections import deque
from concurrent.futures import Future
from types import SimpleNamespace
from unittest import mock

import numpy as np

from duplexlm._clock import ticks
from duplexlm.addressee.sentence import Sentence
from duplexlm.dialogue.policy import TurnPolicy
from duplexlm.dialogue.requests import Requests
from duplexlm.dialogue.session import Session, tick
from duplexlm.dialogue.settings import TurnSettings
from duplexlm.dialogue.synthesised import SynthesisedDialogue
from duplexlm.jobs import Ask, Render, Result, Transcribe
from duplexlm.model.moves import Move
from duplexlm.model.policy_config import PolicyConfig
from duplexlm.model.streams import Action, Status
from duplexlm.runtime.backend import Prediction
from duplexlm.worker.mailbox import Mailbox
from tests.dialogue.rig import speech_of


class ScriptedCall:
    """The model wants the floor after 240 ms of quiet, and never yields it of its own accord.

    A word's first frame is filled with its number, and the rest with -1.
    """

    def __init__(self, tokenizer, llm_delay=0.2, role=None, say="", guesses=True, **settings):
        self.events, self.asked, self.answer = [], [], "The answer."
        self.move, self.delegates, self.label = Move.REPLY, True, Sentence
        self.reading, self.meaning, self.read = (), (), []
        self._words, self._quiet, self._owes_a_turn = [""], 99, False
        worker = SimpleNamespace(crashes=0)
        router = mock.Mock(takes_guesses=True, schemas=(), clients_tools={})
        router.take_errors, router.timers.due = list, lambda _: []
        router.services = SimpleNamespace(can_judge=True, worker=worker)
        config, waits = PolicyConfig(), deque([ticks(llm_delay)], maxlen=3)
        dialogue = SynthesisedDialogue(Requests(waits=waits), config, tokenizer, 0, streams=False)
        dialogue.answers_first = True
        self.session = Session(
            SimpleNamespace(
                choose_move=lambda _: self.move,
                would_delegate=lambda _: self.delegates,
            ),
            TurnPolicy(config, 0.5, steers=True),
            dialogue,
            True,
            router,
            Mailbox(self._submit, live=False, llm_delay=llm_delay),
            TurnSettings(**settings),
            guesses,
        )
        self.session.open(role, say)

    def says(self, text, pause=0.0, frames=4):
        for word in text.split():
            self._words.append(word)
            self._step([len(self._words) - 1] + [-1] * (frames - 1))
        return self.waits(pause)

    def waits(self, seconds):
        self._step([0] * ticks(seconds))
        return self

    def said(self, *sources):
        events = (e for e in self.events if not sources or e.source in sources)
        return "".join(event.text for event in events).strip()

    @property
    def history(self):
        dialogue = self.session.dialogue
        return dialogue.history.transcript(dialogue.turn_with("")[0])

    def predict(self, observation, is_speech):
        is_due = 3 <= self._quiet < 40 and (
            self._owes_a_turn or observation.status == Status.INTERRUPTED
        )
        speak = observation.action == Action.SPEAK or is_due
        return Prediction(float(speak), 0, float(is_speech), float(self.delegates))

    def listen(self, observations):
        (observation,) = observations
        self.read += filter(None, [observation.words])
        is_speech = bool(observation.user[0])
        self._quiet = 0 if is_speech else self._quiet + 1
        was_owed = self._owes_a_turn and observation.action != Action.SPEAK
        self._owes_a_turn = is_speech or was_owed
        return [self.predict(observation, is_speech)]

    def begin_speaking(self, _):
        (made := Future()).set_result({})
        return made

    def speak(self, _):
        return {}

    def hush(self, _):
        pass

    def _step(self, numbers):
        for number in numbers:
            frames = {self.session: np.full(1920, number, np.float32)}
            self.events.append(tick(self, frames)[self.session][1])

    def _submit(self, job, deliver):
        if isinstance(job, Transcribe):
            words = [self._words[int(n)] for n in job.audio[::1920] if n > 0]
            sentences = tuple(map(self.label, words))
            read = {"completion": self.reading, "meaning": self.meaning}
            deliver(Result(text=" ".join(words), sentences=sentences, **read))
        elif isinstance(job, Render):
            deliver(Result(speech=speech_of(job)))
        elif isinstance(job, Ask):
            self.asked.append(job.messages[-1]["content"])
            deliver(Result(text=self.answer))
        else:
            deliver(Result())
        return lambda: None
