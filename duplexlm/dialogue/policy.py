"""When to start, yield, backchannel and delegate: the model's probabilities in, a command out.

The heads decide. The policy holds them against thresholds, and keeps to what the user has asked.
"""

from dataclasses import dataclass
from enum import Enum, auto

from duplexlm.dialogue.addressing import Owed
from duplexlm.dialogue.settings import TurnSettings
from duplexlm.model.moves import Move
from duplexlm.model.policy_config import PolicyConfig
from duplexlm.model.streams import Action
from duplexlm.runtime.backend import Observation, Prediction


class Command(Enum):
    GO_ON = auto()  # listening or speaking, as before
    START = auto()
    YIELD = auto()
    BACKCHANNEL = auto()
    RESPOND = auto()  # to the user's words, without the LLM
    DELEGATE = auto()


@dataclass(frozen=True, kw_only=True)
class TurnState:
    """What the policy knows on one tick, beyond the model's own input and output."""

    settings: TurnSettings
    action: Action
    has_more_to_say: bool
    was_interrupted: bool
    insists: bool  # on an urgent warning
    has_user_words: bool  # that it has yet to respond to
    owed: Owed
    user_is_busy: bool  # speaking, or with words that are not yet recognised
    utterance_is_far: bool
    move: Move | None = None  # the model's choice about the user's words, if it reads any
    awaits_answer: bool = False  # from the LLM
    awaits_words: bool = False  # which will tell whether the turn is over
    has_role: bool = False  # The LLM has instructions or tools, which the model knows nothing of.
    has_asked: bool = False  # The agent's reply ended with a question.


class TurnPolicy:
    def __init__(self, config: PolicyConfig, patience: float, steers: bool) -> None:
        """One that `steers` nothing leaves a Moshi-shaped model to take its own turns."""
        self.config, self.patience, self.steers = config, patience, steers
        self.takes_floor = self.yields = True  # unless a server's client keeps these to itself

    def hears_aside(self, prediction: Prediction, settings: TurnSettings) -> bool:
        """In a group, those who sit further off have as much right to speak."""
        return prediction.aside > self.config.off_axis_p and not settings.name

    def hears_speech(self, prediction: Prediction) -> bool:
        return prediction.user_speech > self.config.thresholds.user_speech

    def decide(self, observation: Observation, prediction: Prediction, state: TurnState) -> Command:
        thresholds = self.config.thresholds
        has_floor = state.action == Action.SPEAK
        if has_floor and (not state.has_more_to_say or self._yields(prediction, state)):
            return Command.YIELD
        if observation.words:
            delegates = prediction.delegate > thresholds.delegate
            return Command.DELEGATE if delegates or _is_for_the_llm(state) else Command.RESPOND
        if has_floor or not self._may_start(state):
            return Command.GO_ON
        if prediction.speak > thresholds.start_at(self.patience):
            return Command.GO_ON if state.awaits_words else Command.START
        is_due = state.action == Action.SILENCE and state.settings.wants_backchannels
        if is_due and prediction.backchannel > thresholds.backchannel:
            return Command.BACKCHANNEL
        return Command.GO_ON

    def _yields(self, prediction: Prediction, state: TurnState) -> bool:
        may_yield = self.steers and self.yields and not state.insists
        wants_to = prediction.speak <= 1 - self.config.thresholds.stop
        return may_yield and wants_to and not self.hears_aside(prediction, state.settings)

    def _may_start(self, state: TurnState) -> bool:
        if not (self.steers and self.takes_floor) or state.settings.listening == "hold":
            return False
        if state.owed == Owed.THE_FLOOR:
            return False
        is_owed = state.has_user_words or state.was_interrupted or state.owed == Owed.A_NOD
        if state.settings.name:
            return is_owed and not state.user_is_busy
        if state.was_interrupted and state.user_is_busy:
            return not state.utterance_is_far or state.has_user_words
        return is_owed or not (state.owed == Owed.NOTHING or state.utterance_is_far)


def _is_for_the_llm(state: TurnState) -> bool:
    """The model sees the words alone, so it cannot tell a "no thanks" that answers something."""
    if not state.has_user_words:
        return False
    return (
        (state.has_role and state.move == Move.REPLY)
        or (state.awaits_answer and state.move in (Move.REPLY, Move.PASS))
        or (state.has_asked and state.move in (Move.REPLY, Move.PASS, Move.STOP))
    )
