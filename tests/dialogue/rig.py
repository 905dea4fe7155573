import numpy as np

from duplexlm.dialogue.requests import Requests
from duplexlm.dialogue.synthesised import SynthesisedDialogue
from duplexlm.jobs import Ask, Call, Draft, Render, Result
from duplexlm.model.moves import Move, fitted_prompt, stock_prompt
from duplexlm.model.policy_config import PolicyConfig
from duplexlm.tts.speech import Speech

STOCK = {"opener": "Okay.", "backchannel": "Yeah.", "lead-in": "Hmm.", "filler": "Wait."}


class Rig:
    """A dialogue whose voice says a word every two frames, with the model's decisions given."""

    def __init__(self, tokenizer, streams=False, speakers=()):
        self.requests, self._started, self._rendered = Requests(), [], set()
        self.dialogue = SynthesisedDialogue(
            self.requests, PolicyConfig(), tokenizer, 0, streams, speakers
        )

    @property
    def jobs(self):
        return self.dialogue.jobs

    def play(self, frames, **options):
        words = []
        for _ in range(frames):
            self.dialogue.hurry()
            self.dialogue.advance()
            while job := next((j for j in self.sent(Render) if j not in self._rendered), None):
                self._rendered.add(job)
                self.dialogue.receive(job, Result(speech=speech_of(job)))
            words += self.dialogue.play(**options).words
        return " ".join(words)

    def turn(self, user, move=None):
        """It is delegated, unless there is a `move`. Returns the latest request."""
        if self.dialogue.action:
            self.dialogue.yield_floor()
        self.play(2)
        self.dialogue.add_user_words(user)
        self.dialogue.take_floor(words_are_late=False)
        self.play(2)  # the opener
        self.dialogue.respond(Move.PASS if move is None else move, delegate=move is None)
        return next(reversed(self.sent(Ask)), None)

    def answer(self, job, text="", **result):
        self.requests.receive(job, Result(text=text, **result))

    def sent(self, kind: type[Ask | Call | Render]):
        self._started += [job for job in self.jobs if job not in self._started]
        return [job for job in self._started if isinstance(job, kind)]


def speech_of(job):
    timed = [(word, 0.16 * n) for n, word in enumerate(_text(job.text).split())]
    return Speech(np.ones(3840 * len(timed), np.float32), timed)


def _text(text):
    if not isinstance(text, Draft):
        return text
    if text.features.hashes[0] == fitted_prompt("")[1].hashes[0] and text.features.hashes[1:]:
        return "Adding."
    kinds = (kind for kind in STOCK if stock_prompt(kind) == (text.kind, text.features))
    return STOCK.get(next(kinds, None), "Sure.")


def contents(job):
    return [message["content"] for message in job.messages[1:]]
