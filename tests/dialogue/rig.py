import numpy as np

from duplexlm.dialogue.dialogue import Dialogue
from duplexlm.jobs import Ask, Call, Draft, Render, Result
from duplexlm.model.drafts import Move, stock_prompt
from duplexlm.tts.speech import Speech

STOCK = {"opener": "Okay.", "backchannel": "Yeah.", "lead-in": "Hmm.", "filler": "Wait."}


class Rig:
    """A dialogue whose voice says a word every two frames, with the model's decisions given."""

    def __init__(self, tokenizer, streams=False):
        self.commands, self._seen = [], 0
        self.dialogue = Dialogue(self.commands, tokenizer, seed=0, streams=streams)
        self.requests = self.dialogue.requests

    def play(self, frames, **options):
        words = []
        for _ in range(frames):
            self.dialogue.hurry()
            self.dialogue.advance()
            while self._seen < len(self.commands):
                job, self._seen = self.commands[self._seen], self._seen + 1
                if isinstance(job, Render):
                    timed = [(word, 0.16 * n) for n, word in enumerate(_text(job.text).split())]
                    speech = Speech(np.ones(3840 * len(timed), np.float32), timed)
                    self.dialogue.receive(job, Result(speech=speech))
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
        return [job for job in self.commands if isinstance(job, kind)]


def _text(text):
    if not isinstance(text, Draft):
        return text
    kinds = (kind for kind in STOCK if stock_prompt(kind) == (text.kind, text.features))
    return STOCK.get(next(kinds, None), "Sure.")


def contents(job):
    return [message["content"] for message in job.messages[1:]]
