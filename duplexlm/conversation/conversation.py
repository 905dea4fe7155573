"""The tick: 80 ms in, 80 ms and an event out."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike

from duplexlm._clock import FRAME_SAMPLES, TICK_S, Audio
from duplexlm.background.jobs import Command, Job, Result, Transcribe
from duplexlm.background.mailbox import Mailbox
from duplexlm.conversation.dialogue import Dialogue
from duplexlm.conversation.ears import Ears
from duplexlm.conversation.event import Event
from duplexlm.conversation.mind import Mind
from duplexlm.conversation.phrase import Sound
from duplexlm.model.lm import Action, Status
from duplexlm.model.words import word_features

_ACTION_NAMES: dict[Action, Any] = {action: action.name.lower() for action in Action}


class Conversation:
    """Made by `Model.conversation`. Not thread-safe; each thread opens its own."""

    def __init__(self, mind: Mind, mailbox: Mailbox, seed: int, say: str | None) -> None:
        self._mind, self._mailbox = mind, mailbox
        self._commands: list[Command] = []
        self._ears = Ears(self._commands)
        self._dialogue = Dialogue(self._commands, mind.tokenizer, seed)
        self._sounding = Sound()
        self._ticks = 0
        self._speakers_so_far: set[str] = set()
        self._dialogue.say(say or "")
        self._post()
        self._receive(mailbox.finish_all())

    def step(self, frame: ArrayLike) -> tuple[Audio, Event]:
        """Hear 1,920 mono floats at 24 kHz; return the 1,920 to play next, and their event."""
        heard = _checked(frame)
        self._ticks += 1
        error = self._receive(self._mailbox.collect(self._now))
        if user_text := " ".join(self._ears.take_words()):
            self._dialogue.add_user_words(user_text)
        with _one_thread():
            delegated = self._think(heard)
        self._post()
        return self._sounding.audio.copy(), Event(
            time=round(self._now, 2),
            action=_ACTION_NAMES[self._dialogue.action],
            text=self._spaced("agent", " ".join(self._sounding.words)),
            delegate=delegated,
            user_text=self._spaced("user", user_text),
            error=error,
        )

    @property
    def idle(self) -> bool:
        """The model is silent, and none of the user's speech is waiting to be recognised."""
        return self._dialogue.action == Action.SILENCE and self._ears.idle

    def close(self) -> None:
        """Cancel this conversation's background work."""
        self._mailbox.cancel_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def _now(self) -> float:
        return self._ticks * TICK_S

    def _think(self, heard: Audio) -> bool:
        """Choose the next frame's sound. Returns whether the turn was delegated."""
        dialogue, ears = self._dialogue, self._ears
        pending = dialogue.words_to_consider(more_are_coming=ears.recognising)
        words = word_features(*pending) if pending else None
        decision = self._mind.decide(
            heard, self._sounding, dialogue.action, dialogue.status, words, ears.last_words
        )
        ears.hear(heard, decision.user_is_speaking, overlapping=dialogue.action == Action.SPEAK)

        goes_on = decision.action == Action.SPEAK and dialogue.status == Status.REPLYING
        if dialogue.action == Action.SPEAK and not goes_on:
            self._sounding = dialogue.yield_floor()
            return False
        if words:
            own_words = dialogue.draft(Status.DRAFT_REPLY, words) if decision.has_a_reply else None
            self._sounding = dialogue.respond(own_words, decision.delegate)
            return decision.delegate
        if dialogue.action != Action.SPEAK and decision.action == Action.SPEAK:
            ears.end_utterance()
            dialogue.take_floor(words_are_late=ears.recognising)
        elif dialogue.action == Action.SILENCE and decision.action == Action.BACKCHANNEL:
            dialogue.backchannel()
        self._sounding = dialogue.play()
        return False

    def _receive(self, results: list[tuple[Job, Result]]) -> str | None:
        """Returns the first error among them."""
        for job, result in results:
            if isinstance(job, Transcribe):
                self._ears.receive(job, result.text)
            else:
                self._dialogue.receive(job, result)
        return next((result.error for _, result in results if result.error), None)

    def _post(self) -> None:
        for command in self._commands:
            self._mailbox.send(command, self._now)
        self._commands.clear()

    def _spaced(self, speaker: str, text: str) -> str:
        if not text:
            return ""
        space = " " if speaker in self._speakers_so_far else ""
        self._speakers_so_far.add(speaker)
        return space + text


def _checked(frame: ArrayLike) -> Audio:
    samples = np.asarray(frame)
    if samples.shape not in ((FRAME_SAMPLES,), (FRAME_SAMPLES, 1)):
        raise ValueError(
            f"a frame is {FRAME_SAMPLES} mono samples (80 ms at 24 kHz), not shape {samples.shape}"
        )
    if samples.dtype.kind != "f":
        raise ValueError(f"a frame holds floats from -1 to 1, not {samples.dtype}")
    if not np.isfinite(samples).all():
        raise ValueError("the frame holds non-finite samples")
    return samples.ravel().clip(-1, 1).astype(np.float32)


@contextmanager
def _one_thread() -> Iterator[None]:
    """A second thread would wait for the core that the background is using."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
