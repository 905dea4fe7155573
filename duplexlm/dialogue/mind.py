"""What one conversation gives the model to read, and the decisions that it draws from that."""

from dataclasses import dataclass

import torch
from torch import Tensor

from duplexlm._clock import Audio, samples
from duplexlm.addressee.off_axis import OffAxisDetector
from duplexlm.dialogue.phrase import Sound
from duplexlm.model.checkpoint import Checkpoint
from duplexlm.model.drafts import Move, choose_move, would_delegate
from duplexlm.model.endings import ending_features
from duplexlm.model.lm import Action, Status
from duplexlm.model.long_turn import LongTurn
from duplexlm.model.words import Context, word_features
from duplexlm.runtime.backend import Observation, Prediction, Slot

_SURELY_FAR = 0.7
_READIER_IN_A_GROUP = (
    0.5  # The head takes all that talk for one long turn, and would wait too long.
)
_SHORTEST_PROFILE, _LONGEST_PROFILE = samples(1.5), samples(8)


@dataclass(frozen=True)
class Decision:
    action: Action
    delegate: bool
    move: Move  # if it does not delegate
    user_is_speaking: bool
    is_far: bool  # The latest sound was not aimed at it.


@dataclass(frozen=True, kw_only=True)
class Stance:
    may_start: bool
    is_patient: bool
    insists: bool
    is_in_a_group: bool


class Mind:
    def __init__(
        self, checkpoint: Checkpoint, bearing: OffAxisDetector | None, patience: float, steers: bool
    ) -> None:
        self._lm, self.tokenizer, self.slot = checkpoint.lm, checkpoint.tokenizer, Slot()
        self.patience, self.user_is_speaking = patience, False
        self.takes_floor = self.yields = True  # unless a server's client keeps these to itself
        self._turn, self.steers, self.attends = LongTurn(), steers, bearing is not None
        self._last_guess: tuple[list[int], bool] = [], False
        self._bearing = bearing
        self._profile: Tensor | None = None
        self._bearing_state: Tensor | None = None

    def would_delegate(self, turn: str, context: Context) -> bool:
        """If these words turn out to be all."""
        if (features := word_features(turn, context)) != self._last_guess[0]:
            self._last_guess = features, would_delegate(self._lm, features)
        return self._last_guess[1]

    def know_user(self, turn: Audio) -> None:
        """Later sounds are compared with the turns that were meant for it."""
        if self._bearing and len(turn) >= _SHORTEST_PROFILE:
            new = self._bearing.profile(turn[-_LONGEST_PROFILE:])[None]
            self._profile = new if self._profile is None else (self._profile + new) / 2

    def perceive(
        self,
        user: Audio,
        agent: Sound,
        action: Action,
        status: Status,
        words: list[int] | None,
        last_words: str,
        backchannels: bool,
    ) -> Observation:
        """One frame of both voices, and any `words` to respond to, or before this silence."""
        return Observation(
            slot=self.slot,
            user=user,
            agent=agent.audio,
            agent_codes=agent.codes,
            token=agent.token,
            action=action,
            status=self._turn.status(action, status, backchannels),
            words=words,
            ending=ending_features("" if action == Action.SPEAK else last_words),
        )

    def decide(self, observation: Observation, chances: Prediction, stance: Stance) -> Decision:
        thresholds, words = self._lm.config.thresholds, observation.words
        may_backchannel = observation.status == Status.UNACKNOWLEDGED_TURN
        # In a group, those who sit further off have as much right to speak.
        is_far = not stance.is_in_a_group and self._is_far(observation.user)
        if observation.action == Action.SPEAK:
            may_yield = self.steers and self.yields and not stance.insists and not is_far
            yields = may_yield and chances.speak <= 1 - thresholds.stop
            chosen = Action.SILENCE if yields else Action.SPEAK
        elif not (self.steers and self.takes_floor and stance.may_start):
            chosen = Action.SILENCE
        elif self._starts(chances, stance):
            chosen = Action.SPEAK
        elif chances.backchannel > thresholds.backchannel and may_backchannel:
            chosen = Action.BACKCHANNEL
        else:
            chosen = Action.SILENCE
        self.user_is_speaking = chances.user_speech > thresholds.user_speech
        self._turn.add(self.user_is_speaking, observation.action)
        return Decision(
            action=chosen,
            delegate=words is not None and chances.delegate > thresholds.delegate,
            move=choose_move(self._lm, self.tokenizer, words) if words else Move.PASS,
            user_is_speaking=self.user_is_speaking,
            is_far=is_far,
        )

    def _starts(self, chances: Prediction, stance: Stance) -> bool:
        config = self._lm.config
        if not stance.is_patient:
            patience = self.patience - _READIER_IN_A_GROUP * stance.is_in_a_group
            return chances.speak > config.thresholds.start_at(patience)
        patience = self.patience if config.patient_head else 1  # the most that it can do without
        return chances.speak_if_patient > config.thresholds.start_at(patience)

    @torch.inference_mode()
    def _is_far(self, frame: Audio) -> bool:
        if not self._bearing or self._profile is None:
            return False
        levels = self._bearing.levels(frame)[None]
        logit, self._bearing_state = self._bearing(levels, self._profile, self._bearing_state)
        return logit.sigmoid().item() > _SURELY_FAR
