"""Cut scenes from a stereo call. Only times are needed, so any language will do."""

from dataclasses import replace
from itertools import cycle
from pathlib import Path

from duplexlm._audio import read_excerpt
from duplexlm._clock import SAMPLE_RATE
from duplexlm._errors import DuplexError
from duplexlm.bench.manifest import SHIPPED, read_manifest
from duplexlm.bench.scene import LONGEST_CLIP_S, Kind, Scene, Step, compose
from duplexlm.train.activity import join, own_speech
from duplexlm.train.corpus import LONGEST_S
from duplexlm.train.floor import find_floor
from duplexlm.train.transcripts import AGENT, USER, read_transcript, transcript_path

_LONGEST_PAUSE_S = 5.5
_ANSWERED_WITHIN_S = 5
_MARGIN_S = 0.3


def scenes_of_call(path: Path, name: str, agent_channel: int) -> list[Scene]:
    channels = read_excerpt(path, 0, None, LONGEST_S)
    if channels.shape[1] != 2:
        raise DuplexError(
            f"{path}: has {channels.shape[1]} channel(s). A call needs two, one for each side; "
            "list single clips in a manifest instead."
        )
    agent, user = channels[:, agent_channel], channels[:, 1 - agent_channel]
    transcript = transcript_path(path)
    words = read_transcript(transcript, agent_channel).words if transcript else []
    agent_speech, user_speech = (
        join([(w.start, w.end) for w in words if w.speaker == who and w.end > w.start], 0.15)
        or own_speech(own, other)
        for who, own, other in ((AGENT, agent, user), (USER, user, agent))
    )
    floor, seconds = find_floor(agent_speech, user_speech), len(user) / SAMPLE_RATE

    def step(kind: Kind, start: float, end: float) -> Step:
        inside = [(a, b) for a, b in user_speech if start <= a and b <= end]
        earliest = max((b for _, b in user_speech if b <= start), default=0)
        latest = min((a for a, _ in user_speech if a >= end), default=seconds)
        begin = max(earliest, start - _MARGIN_S)
        return Step(
            kind=kind,
            audio=path,
            channel=1 - agent_channel,
            start=begin,
            end=min(latest, end + _MARGIN_S, seconds),
            speech=[(a - begin, b - begin) for a, b in inside],
            speaker=name,
        )

    turns = []
    for start, end in floor.user_turns:
        # Only an answer shows that a turn was over, and nobody keeps the floor for ever in silence.
        start = join([s for s in user_speech if start <= s[0] <= s[1] <= end], _LONGEST_PAUSE_S)[
            -1
        ][0]
        answered = any(-0.5 < a - end < _ANSWERED_WITHIN_S for a, _ in floor.agent_turns)
        if answered and end - start < LONGEST_CLIP_S - 1:
            turns.append(step("turn", start, end))
    if not turns:
        raise DuplexError(
            f"{path}: has no turn of the user's that the agent answered. Check that each side has "
            "a channel to itself, and --agent-channel."
        )
    backchannels = [step("backchannel", *span) for span in floor.user_backchannels]
    return compose(name, "calls", turns, cycle(_overlaps(backchannels)))


def _overlaps(backchannels: list[Step]) -> list[list[Step]]:
    """The caller's own backchannels, between controls and the shipped noises."""
    noises = [
        step for scene in read_manifest(SHIPPED) for step in scene.steps if step.kind == "noise"
    ]
    others = cycle(
        s for noise in noises for s in (Step(kind="control"), replace(noise, speaker=None))
    )
    own = [[backchannel] for backchannel in backchannels] or [[]] * len(noises)
    return [[*first, other] for first, other in zip(own * 2, others, strict=False)]
