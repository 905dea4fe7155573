"""What one conversation gives the model to read, and the decisions that it draws from that."""

from dataclasses import dataclass

from duplexlm._clock import Audio
from duplexlm.conversation.phrase import Sound
from duplexlm.model.checkpoint import Checkpoint
from duplexlm.model.drafts import Move, choose_move, would_delegate
from duplexlm.model.endings import ending_features
from duplexlm.model.lm import Action, Status
from duplexlm.model.long_turn import LongTurn
from duplexlm.model.words import Context, word_features
from duplexlm.runtime.engine import Chances, Percept, Seat


@dataclass(frozen=True)
class Decision:
    action: Action
    delegate: bool
    move: Move  # if it does not delegate
    user_is_speaking: bool


class Mind:
    def __init__(
        self, checkpoint: Checkpoint, patience: float, backchannels: bool, steers: bool = True
    ) -> None:
        self._lm, self.tokenizer, self.seat = checkpoint.lm, checkpoint.tokenizer, Seat()
        self.patience, self.user_is_speaking = patience, False
        self.takes_floor = self.yields = True  # unless a server's client keeps these to itself
        self._backchannels, self._turn, self._steers = backchannels, LongTurn(), steers
        self._last_guess: tuple[list[int], bool] = [], False

    def would_delegate(self, turn: str, context: Context) -> bool:
        """If these words turn out to be all."""
        if (features := word_features(turn, context)) != self._last_guess[0]:
            self._last_guess = features, would_delegate(self._lm, features)
        return self._last_guess[1]

    def perceive(
        self,
        user: Audio,
        agent: Sound,
        action: Action,
        status: Status,
        words: list[int] | None,
        last_words: str,
    ) -> Percept:
        """One frame of both voices, and any `words` to respond to, or before this silence."""
        return Percept(
            seat=self.seat,
            user=user,
            agent=agent.audio,
            agent_codes=agent.codes,
            token=agent.token,
            action=action,
            status=self._turn.status(action, status, self._backchannels),
            words=words,
            ending=ending_features("" if action == Action.SPEAK else last_words),
        )

    def decide(self, percept: Percept, chances: Chances) -> Decision:
        thresholds, words = self._lm.config.thresholds, percept.words
        may_backchannel = percept.status == Status.UNACKNOWLEDGED_TURN
        is_speaking = percept.action == Action.SPEAK
        if not self._steers or not (self.yields if is_speaking else self.takes_floor):
            chosen = Action.SPEAK if is_speaking else Action.SILENCE
        elif chances.speak > (
            1 - thresholds.stop if is_speaking else thresholds.start_at(self.patience)
        ):
            chosen = Action.SPEAK
        elif chances.backchannel > thresholds.backchannel and may_backchannel:
            chosen = Action.BACKCHANNEL
        else:
            chosen = Action.SILENCE
        self.user_is_speaking = chances.user_speech > thresholds.user_speech
        self._turn.add(self.user_is_speaking, percept.action)
        return Decision(
            action=chosen,
            delegate=words is not None and chances.delegate > thresholds.delegate,
            move=choose_move(self._lm, self.tokenizer, words) if words else Move.PASS,
            user_is_speaking=self.user_is_speaking,
        )
