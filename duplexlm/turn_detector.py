"""The model's turn-taking alone, for an agent that has its own recogniser, LLM and voice."""

import os
from dataclasses import replace
from enum import Enum, auto
from functools import cache
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from duplexlm import _defaults
from duplexlm._clock import FRAME_SAMPLES, ticks
from duplexlm._errors import DuplexError
from duplexlm.api import _checked_frame
from duplexlm.dialogue.addressing import Owed
from duplexlm.dialogue.policy import Command, TurnPolicy, TurnState
from duplexlm.dialogue.settings import TurnSettings
from duplexlm.model.features import ending_features, word_features
from duplexlm.model.listener import Listener
from duplexlm.model.monologue import PAD
from duplexlm.model.moves import Move
from duplexlm.model.policy_config import PolicyConfig, read_policy
from duplexlm.model.source import find, locate
from duplexlm.model.streams import Action, Status
from duplexlm.released.turns import ReleasedTurns
from duplexlm.runtime.backend import Backend, Observation, Prediction, Slot
from duplexlm.runtime.mini import MiniBackend, MiniSpec

Decision = Literal["user_started", "user_finished"]
_SETTINGS = TurnSettings(backchannels=False)
_SILENCE = np.zeros(FRAME_SAMPLES, np.float32)


class _Floor(Enum):
    OPEN = auto()
    USER = auto()
    AGENT = auto()  # from the end of the user's turn, though the answer may not sound yet


class TurnDetector:
    """Says when the user takes the turn and when they give it back, for one call.

    Detectors share their weights, so only the first is slow to make. `patience` runs from 0, which
    answers soonest, to 1, which cuts in least.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] = _defaults.MODEL,
        *,
        patience: float = _defaults.PATIENCE,
    ) -> None:
        if not 0 <= patience <= 1:
            raise ValueError(f"patience is a number from 0 to 1, not {patience}")
        self._listener, self._backend, config = _load(os.fspath(model))
        self._policy, its = TurnPolicy(config, patience, steers=True), self._listener.config
        self._released = None if its.unified else ReleasedTurns(its, config)
        self._slot, self._floor, self._words = Slot(), _Floor.OPEN, ""
        self._speech_frames = 0  # in a row
        self._agent_sounds = self._was_interrupted = False
        self._has_overlap = False  # Speech has begun since the agent took the floor.
        self._has_ending = False  # `_words` reach up to the present silence.

    @property
    def is_users_turn(self) -> bool:
        return self._floor == _Floor.USER

    def step(self, frame: ArrayLike, *, agent_is_speaking: bool = False) -> Decision | None:
        """Hear 1,920 mono floats at 24 kHz of the user.

        On `user_started`, stop the agent and drop any coming answer. On `user_finished`, answer.
        """
        audio = _checked_frame(frame)
        # Only changes count, since an agent that was told to stop sounds for a little longer.
        if agent_is_speaking and not self._agent_sounds:
            self.end_turn()
            self._floor = _Floor.AGENT
        elif self._agent_sounds and not agent_is_speaking and self._floor == _Floor.AGENT:
            self._floor = _Floor.OPEN
        self._agent_sounds = agent_is_speaking

        action = Action.SPEAK if self._floor == _Floor.AGENT else Action.SILENCE
        listening = Status.INTERRUPTED if self._was_interrupted else Status.NO_REPLY
        status = Status.REPLYING if action == Action.SPEAK else listening
        observation = Observation(
            slot=self._slot,
            user=audio,
            agent=_SILENCE,
            agent_codes=None,
            token=PAD,
            action=action,
            status=status,
            words=None,
            ending=ending_features(self._words if self._has_ending else ""),
        )
        prediction = self._predicted(observation)
        is_speech = self._policy.hears_speech(prediction)
        self._speech_frames = (self._speech_frames + 1) * is_speech
        self._has_overlap |= self._speech_frames == 1
        self._has_ending &= not is_speech

        command = self._policy.decide(observation, prediction, self._state(action))
        if command == Command.START:
            self.end_turn()
            return "user_finished"
        is_speaking = self._speech_frames >= ticks(self._policy.config.shortest_speech_s)
        if command == Command.YIELD or (self._floor == _Floor.OPEN and is_speaking):
            return self._start_turn()
        return None

    def add_words(self, text: str) -> Decision | None:
        """Give it each final transcript. It helps to tell a pause from an end.

        Words too short to have taken the turn by their sound, such as "stop", may take it now.
        """
        if not text.strip():
            return None
        if self._floor == _Floor.AGENT and not (self._has_overlap and self._interrupts(text)):
            return None
        decision = None if self.is_users_turn else self._start_turn()
        self._words, self._has_ending = f"{self._words} {text}", True
        return decision

    def end_turn(self) -> None:
        """Tell it that something else has ended the user's turn, such as a time limit."""
        if self.is_users_turn:
            self._floor, self._words = _Floor.AGENT, ""
            self._was_interrupted = self._has_overlap = self._has_ending = False

    def close(self) -> None:
        """Give up its place in the shared networks' state."""
        self._backend.leave(self._slot)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _predicted(self, observation: Observation) -> Prediction:
        """An aside counts as any speech does, since no words of the caller's could overrule it."""
        if not self._released:
            return replace(self._backend.listen([observation])[0], aside=0)
        told = self._released.told(observation)
        return self._released.predicted(told, self._backend.listen([told])[0])

    def _start_turn(self) -> Decision:
        self._was_interrupted, self._floor = self._floor == _Floor.AGENT, _Floor.USER
        return "user_started"

    def _interrupts(self, text: str) -> bool:
        """Nothing is a mere acknowledgement while there is nothing to acknowledge."""
        if not self._agent_sounds:
            return True
        move = self._listener.choose_move(words := word_features(text, "overlap"))
        return self._listener.would_delegate(words) or move not in (Move.PASS, Move.RESUME)

    def _state(self, action: Action) -> TurnState:
        return TurnState(
            settings=_SETTINGS,
            action=action,
            has_more_to_say=True,
            was_interrupted=self._was_interrupted,
            insists=False,
            has_user_words=False,
            owed=Owed.UNKNOWN if self.is_users_turn else Owed.NOTHING,
            user_is_busy=self._speech_frames > 0,
            utterance_is_far=False,
        )


@cache
def _load(model: str) -> tuple[Listener, Backend, PolicyConfig]:
    config = find(model).config
    if config.is_moshi or not config.duplex_heads:
        raise DuplexError(f"{model}: cannot take turns without its voice. Use `mini`.")
    folder = locate(model)
    spec = MiniSpec(checkpoint=folder, own_voice=False, device="cpu", fast=True)
    backend = MiniBackend(spec, spec.export())
    return backend.listener, backend, read_policy(folder, config.thresholds)
