"""Systems that recite one story: the three controls, and the voice that the baselines share."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import cache

import numpy as np

from duplexlm._clock import SAMPLE_RATE, Audio
from duplexlm.bench.lines import looped
from duplexlm.bench.system import Listener, System
from duplexlm.dialogue.clauses import ClauseSplitter
from duplexlm.llm.story import STORY
from duplexlm.tts.piper import Piper

CHUNK = 768  # 32 ms, which is one window of Silero's
_FADE_OUT = np.linspace(1, 0, CHUNK, dtype=np.float32) ** 2
_METRONOME_S, _METRONOME_SPEAKS_S = 3.0, 1.5

Policy = Callable[[Audio], bool]  # hears a chunk, and says whether to be speaking

CONTROLS: dict[str, Callable[[float], bool]] = {
    "silent": lambda _: False,
    "always": lambda _: True,
    "metronome": lambda seconds: seconds % _METRONOME_S >= _METRONOME_S - _METRONOME_SPEAKS_S,
}


@cache
def _story(voice: str) -> Audio:
    piper = Piper(voice)
    return np.concatenate([piper.render(c).audio for c in ClauseSplitter().add(STORY, last=True)])


def reciter(policy: Policy, voice: str) -> Listener:
    """It starts and stops at once, with no recognition or synthesis to wait for."""
    story, position = _story(voice), 0

    def listen(heard: Audio) -> tuple[Audio, bool]:
        nonlocal position
        sound = looped(story, position, CHUNK)
        if policy(heard):
            position += CHUNK
            return sound, False
        was_speaking, position = position > 0, 0
        return sound * _FADE_OUT * was_speaking, False

    return listen


def control(name: str, voice: str) -> System:
    def new_policy() -> Policy:
        heard = 0

        def policy(chunk: Audio) -> bool:
            nonlocal heard
            heard += len(chunk)
            return CONTROLS[name](heard / SAMPLE_RATE)

        return policy

    return System(
        name=name,
        family=name,
        settings={"voice": voice},
        chunk=CHUNK,
        open=lambda: nullcontext(reciter(new_policy(), voice)),
    )
