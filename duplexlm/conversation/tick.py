"""Step any set of conversations through the networks as one batch."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import torch
from numpy.typing import ArrayLike

from duplexlm._clock import FRAME_SAMPLES, Audio
from duplexlm.conversation.event import Event
from duplexlm.conversation.phrase import Sound
from duplexlm.runtime.engine import Engine, Seat

if TYPE_CHECKING:
    from duplexlm.conversation.conversation import Conversation


def tick(
    engine: Engine, frames: Mapping["Conversation", Audio]
) -> dict["Conversation", tuple[Audio, Event]]:
    with ExitStack() as stack:
        for conversation in sorted(frames, key=id):  # One order, so that threads cannot deadlock.
            stack.enter_context(conversation._stepping)
        stack.enter_context(_one_thread())
        percepts = [conversation._perceive(heard) for conversation, heard in frames.items()]
        chances = engine.listen(percepts)
        chosen = [c._choose(p, odds) for c, p, odds in zip(frames, percepts, chances, strict=True)]
        sounds = voiced(engine, [percept.seat for percept in percepts], chosen)
        return {c: c._conclude(sound) for c, sound in zip(frames, sounds, strict=True)}


def voiced(engine: Engine, seats: list[Seat], sounds: list[Sound]) -> list[Sound]:
    """Give each planned frame its codes and audio. The others cost nothing."""
    plans = {
        s: sound.plan for s, sound in zip(seats, sounds, strict=True) if sound.plan is not None
    }
    made = dict(zip(plans, engine.speak(plans), strict=True)) if plans else {}
    finished = []
    for seat, sound in zip(seats, sounds, strict=True):
        if seat in made:
            sound = replace(sound, audio=made[seat][0], codes=made[seat][1])
        if seat not in made or sound.fades_out:
            engine.hush(seat)
        finished.append(
            sound if sound.gain is None else replace(sound, audio=sound.audio * sound.gain)
        )
    return finished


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
