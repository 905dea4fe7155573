"""Let an earlier transformer read and predict what a unified one does."""

from dataclasses import replace

from duplexlm._clock import Audio, ticks
from duplexlm.model.config import ModelConfig, shifted
from duplexlm.model.policy_config import PolicyConfig
from duplexlm.model.streams import Action, Status
from duplexlm.released.off_axis import OffAxisDetector, OffAxisTracker
from duplexlm.runtime.backend import Observation, Prediction

# It is told what lies beyond its window, in rows of the status table that now mean other things.
LONG_TURN, UNACKNOWLEDGED_TURN = 6, 7
_REPLY = ticks(2)  # Anything shorter was a false start, and the user's turn goes on.


class ReleasedTurns:
    """For one conversation. Call `told` and then `predicted` on each tick."""

    def __init__(
        self, model: ModelConfig, config: PolicyConfig, detector: OffAxisDetector | None = None
    ) -> None:
        self._model, self._config = model, config
        self._off_axis = OffAxisTracker(detector, config) if detector else None
        self._since_reply = self._since_sound = self._replying = 0
        self._status: int = Status.NO_REPLY

    def add_turn(self, audio: Audio) -> None:
        """One that was meant for the agent."""
        if self._off_axis:
            self._off_axis.add_turn(audio)

    def told(
        self, seen: Observation, quiet_s: float = 0, backchannels: bool = False
    ) -> Observation:
        config, self._status = self._config, seen.status
        status = Status.NO_REPLY if seen.status >= Status.PATIENT else seen.status
        if seen.action != Action.SPEAK and self._since_reply >= ticks(config.long_turn_s):
            waited = backchannels and self._since_sound >= ticks(config.backchannel_after_s)
            status = UNACKNOWLEDGED_TURN if waited else LONG_TURN
        if seen.reading and not self._model.reads_completion:
            seen = replace(seen, reading=as_three_endings(seen.reading, quiet_s, config))
        return replace(seen, status=status)

    def predicted(self, told: Observation, its: Prediction) -> Prediction:
        sounds, speak = its.user_speech > self._config.thresholds.user_speech, its.speak
        self._replying = self._replying + 1 if told.action == Action.SPEAK else 0
        self._since_reply = 0 if self._replying >= _REPLY else self._since_reply + sounds
        self._since_sound = self._since_sound + sounds if told.action == Action.SILENCE else 0
        if self._status == Status.PATIENT:
            speak = its.patient if self._model.patient_head else shifted(speak, -0.5)
        elif self._status == Status.IN_GROUP:
            speak = shifted(speak, self._config.group_patience_drop)
        return replace(
            its,
            speak=speak,
            backchannel=its.backchannel * (told.status == UNACKNOWLEDGED_TURN),
            aside=self._off_axis.chance(told.user) if self._off_axis else 0,
        )


def as_three_endings(
    reading: tuple[float, ...], quiet_s: float, config: PolicyConfig
) -> tuple[float, ...]:
    """Their transformers never heard dictation, so it is passed off as something they know."""
    finished, unfinished, hold, dictating = reading[:4]
    if quiet_s >= config.dictation_pause_s:
        return finished + dictating, unfinished, hold
    share = config.dictation_hold
    return finished, unfinished + (1 - share) * dictating, hold + share * dictating
