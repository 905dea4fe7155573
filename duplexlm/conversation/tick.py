"""Step any set of conversations through the networks as one batch."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from duplexlm._clock import FRAME_SAMPLES, Audio
from duplexlm.conversation.event import Event
from duplexlm.conversation.phrase import Sound
from duplexlm.runtime.engine import Engine, Seat, Voiced

if TYPE_CHECKING:
    from duplexlm.conversation.conversation import Conversation
    from duplexlm.runtime.duet import Duet


def tick(
    engine: "Engine | Duet", frames: Mapping["Conversation", Audio]
) -> dict["Conversation", tuple[Audio, Event]]:
    """A phrase's next frame sounds whatever the model decides, since a stop fades it out.

    So that frame is made while the model listens. A frame that was not foreseen is made after.
    """
    with ExitStack() as stack:
        for conversation in sorted(frames, key=id):  # One order, so that threads cannot deadlock.
            stack.enter_context(conversation._stepping)
        stack.enter_context(_one_thread())
        percepts = [conversation._perceive(heard) for conversation, heard in frames.items()]
        seats = [percept.seat for percept in percepts]
        expected = _plans(seats, [c._dialogue.upcoming for c in frames])
        begun = engine.begin_speaking(expected)
        try:
            chances = engine.listen(percepts)
        finally:
            made = begun.result()
        chosen = [c._choose(p, odds) for c, p, odds in zip(frames, percepts, chances, strict=True)]
        plans = _plans(seats, chosen)
        for seat in made.keys() - {s for s, plan in plans.items() if plan is expected.get(s)}:
            engine.hush(seat)
            del made[seat]
        made |= engine.speak({seat: plan for seat, plan in plans.items() if seat not in made})
        sounds = [_finished(engine, s, sound, made) for s, sound in zip(seats, chosen, strict=True)]
        return {c: c._conclude(sound) for c, sound in zip(frames, sounds, strict=True)}


def _plans(seats: list[Seat], sounds: list[Sound]) -> dict[Seat, Any]:
    return {s: x.plan for s, x in zip(seats, sounds, strict=True) if x.plan is not None}


def _finished(engine: "Engine | Duet", seat: Seat, sound: Sound, made: Voiced) -> Sound:
    if seat in made:
        sound = replace(sound, audio=made[seat][0], codes=made[seat][1], tokens=made[seat][2])
    if seat not in made or sound.fades_out:
        engine.hush(seat)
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
