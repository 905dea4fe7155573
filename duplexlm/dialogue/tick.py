"""Step any set of conversations through the networks as one batch."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from duplexlm._clock import FRAME_SAMPLES, Audio
from duplexlm.dialogue.event import Event
from duplexlm.dialogue.phrase import Sound
from duplexlm.runtime.backend import Slot, Voiced
from duplexlm.runtime.mini import MiniBackend

if TYPE_CHECKING:
    from duplexlm.dialogue.conversation import Conversation
    from duplexlm.runtime.moshi import MoshiBackend


def tick(
    engine: "MiniBackend | MoshiBackend", frames: Mapping["Conversation", Audio]
) -> dict["Conversation", tuple[Audio, Event]]:
    """A phrase's next frame sounds whatever the model decides, since a stop fades it out.

    So that frame is made while the model listens. A frame that was not foreseen is made after.
    """
    with ExitStack() as stack:
        for conversation in sorted(frames, key=id):  # One order, so that threads cannot deadlock.
            stack.enter_context(conversation._stepping)
        stack.enter_context(_one_thread())
        observations = [conversation._perceive(heard) for conversation, heard in frames.items()]
        slots = [observation.slot for observation in observations]
        expected = _plans(slots, [c._dialogue.upcoming for c in frames])
        begun = engine.begin_speaking(expected)
        try:
            chances = engine.listen(observations)
        finally:
            made = begun.result()
        chosen = [
            c._choose(p, odds) for c, p, odds in zip(frames, observations, chances, strict=True)
        ]
        plans = _plans(slots, chosen)
        for slot in made.keys() - {s for s, plan in plans.items() if plan is expected.get(s)}:
            engine.hush(slot)
            del made[slot]
        made |= engine.speak({slot: plan for slot, plan in plans.items() if slot not in made})
        sounds = [_finished(engine, s, sound, made) for s, sound in zip(slots, chosen, strict=True)]
        return {c: c._conclude(sound) for c, sound in zip(frames, sounds, strict=True)}


def _plans(slots: list[Slot], sounds: list[Sound]) -> dict[Slot, Any]:
    return {s: x.plan for s, x in zip(slots, sounds, strict=True) if x.plan is not None}


def _finished(
    engine: "MiniBackend | MoshiBackend", slot: Slot, sound: Sound, made: Voiced
) -> Sound:
    if slot in made:
        sound = replace(sound, audio=made[slot][0], codes=made[slot][1], tokens=made[slot][2])
    if slot not in made or sound.fades_out:
        engine.hush(slot)
    return sound if sound.gain is None else replace(sound, audio=sound.audio * sound.gain)


def checked(frame: ArrayLike) -> Audio:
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
