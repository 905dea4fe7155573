"""Tell the model what lies beyond its window: that the user has been talking for a long time."""

from duplexlm._clock import ticks
from duplexlm.model.streams import Action, Status

_REPLY = ticks(2)  # Anything shorter was a false start, and the user's turn goes on.


class LongTurn:
    """Counts frames of the user's speech. When to answer or acknowledge is up to the model."""

    def __init__(self, long_s: float = 7, unacknowledged_s: float = 17) -> None:
        self._long_s, self._unacknowledged_s = long_s, unacknowledged_s
        self._since_reply = self._since_sound = self._replying = 0

    def add(self, user_sounds: bool, action: Action) -> None:
        self._replying = self._replying + 1 if action == Action.SPEAK else 0
        self._since_reply = 0 if self._replying >= _REPLY else self._since_reply + user_sounds
        self._since_sound = self._since_sound + user_sounds if action == Action.SILENCE else 0

    def status(self, action: Action, of_reply: Status, backchannels: bool = True) -> Status:
        if action == Action.SPEAK or self._since_reply < ticks(self._long_s):
            return of_reply
        waited = backchannels and self._since_sound >= ticks(self._unacknowledged_s)
        return Status.UNACKNOWLEDGED_TURN if waited else Status.LONG_TURN
