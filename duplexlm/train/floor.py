"""Work out who holds the floor when."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from duplexlm.train.activity import Span, join
from duplexlm.train.transcripts import AGENT, USER, Word

LONGEST_BACKCHANNEL_S = 1.0
_LONGEST_GAP_S = 5


@dataclass(frozen=True)
class Floor:
    """Spans in seconds. A turn includes its pauses."""

    user_turns: list[Span]
    user_backchannels: list[Span]
    agent_turns: list[Span]
    agent_backchannels: list[Span]
    asides: list[Span] = field(default_factory=list)  # those user turns that are not aimed at it

    @property
    def answered(self) -> list[tuple[Span, Span]]:
        """Each turn of the user's that got a reply, with that reply."""
        return _followed(self.user_turns, self.agent_turns)

    @property
    def gaps(self) -> list[float]:
        """At each change of speaker. A negative one is an overlap."""
        changes = self.answered + _followed(join(self.agent_turns, 0), self.user_turns)
        return [after[0] - before[1] for before, after in changes]


def _followed(turns: list[Span], others: list[Span]) -> list[tuple[Span, Span]]:
    ends, pairs = [end for _, end in others], []
    for turn, later in zip(turns, [*turns[1:], None], strict=False):
        if (n := bisect_right(ends, turn[1])) < len(others):
            start = others[n][0]
            if turn[0] < start < turn[1] + _LONGEST_GAP_S and not (later and later[0] < start):
                pairs.append((turn, others[n]))
    return pairs


def spans_of(words: Sequence[Word], speaker: str) -> list[Span]:
    return [(word.start, word.end) for word in words if word.speaker == speaker]


def find_floor(
    agent_speech: list[Span], user_speech: list[Span], given: Sequence[Word] = ()
) -> Floor:
    """`given` actions replace those that would be found for their speaker."""

    def labelled(action: str, speaker: str) -> list[Span]:
        return sorted(spans_of([label for label in given if label.text == action], speaker))

    agent, user = join(agent_speech, 0.5), join(user_speech, 0.2)
    agent_backchannels = [
        (start, end)
        for (start, end), (again, until) in pairwise([*agent, (math.inf, math.inf)])
        if end - start < LONGEST_BACKCHANNEL_S
        and any(a < end + 1 and b > end for a, b in user)
        and not (again < end + 1 and until - again > LONGEST_BACKCHANNEL_S)  # It opens a reply.
    ]
    agent_turns = [span for span in agent if span not in agent_backchannels]
    if spans_of(given, AGENT):
        agent_turns, agent_backchannels = labelled("speak", AGENT), labelled("backchannel", AGENT)
    if spans_of(given, USER):
        asides = labelled("aside", USER)
        users = sorted(labelled("speak", USER) + asides), labelled("backchannel", USER)
        return Floor(*users, agent_turns, agent_backchannels, asides)
    user_backchannels = [
        (start, end)
        for start, end in user
        if end - start < LONGEST_BACKCHANNEL_S
        and any(a < start and end + 0.5 < b for a, b in agent_turns)
    ]
    user_turns: list[Span] = []
    for start, end in (span for span in user if span not in user_backchannels):
        if user_turns and not any(user_turns[-1][1] - 0.5 < a < start for a, _ in agent_turns):
            user_turns[-1] = (user_turns[-1][0], end)
        else:
            user_turns.append((start, end))
    return Floor(user_turns, user_backchannels, agent_turns, agent_backchannels)
