"""Time real conversations, with their recognition and any LLM at work in the background."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import cycle, islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from duplexlm._clock import FRAME_SAMPLES, Audio, ticks
from duplexlm.api import Model
from duplexlm.bench.speed.report import Load, Timing, memory_mb, paced
from duplexlm.llm.story import STORY
from duplexlm.runtime.stage import Stage

_ROOM_NOISE = 1e-4
_STAGGER = 29  # frames, so that callers do not all finish on one tick
_WARM_UP = 3
_BETWEEN_QUESTIONS_S = 8
_MINUTE = ticks(60)
_Costs = dict[str, tuple[Callable[[], float], int]]  # each stage's seconds, and the bytes it read


class Workloads:
    """What each caller does.

    listening: talks without a pause. speaking: is silent while the model tells a story.
    conversing: asks a question every ten seconds or so, and hears the answer.
    """

    def __init__(self, model: Model, device: torch.device, question: Audio) -> None:
        self._model, self._device = model, device
        self._stages: dict[str, Stage] = model._backend.stages
        loud = np.flatnonzero(np.abs(question) > 0.1 * np.abs(question).max())
        quiet = np.zeros(ticks(_BETWEEN_QUESTIONS_S) * FRAME_SAMPLES, np.float32)
        self._sounds = {
            "listening": question[loud[0] : loud[-1]],
            "speaking": quiet,
            "conversing": np.concatenate([question, quiet]),
        }

    def load(self, size: int, doing: str, count: int, bandwidth: float) -> Load | None:
        """None if the model never did that with every caller at once."""
        seconds, by_stage, read = [], defaultdict(list), []
        with self._callers(size, doing) as step, _timed(self._stages, self._device) as ran:
            for taken, sounding in paced(step, count, _WARM_UP):
                if doing == "conversing" or sounding == size * (doing == "speaking"):
                    seconds.append(taken)
                    read.append(sum(size for _, size in ran.values()))
                    for name, (stage_s, _) in ran.items():
                        by_stage[name].append(stage_s())
                ran.clear()
            memory = memory_mb(self._device)
        if not seconds:
            return None
        return Load(
            conversations=size,
            doing=doing,
            tick=Timing.of(seconds),
            stages={name: Timing.of(each) for name, each in by_stage.items()},
            floor_ms=round(1000 * float(np.median(read)) / bandwidth, 2),
            memory_mb=memory,
        )

    def by_minute(self, minutes: int) -> dict[int, Timing]:
        """One conversation's speaking ticks in its third minute and its last.

        The time between is played as fast as it goes.
        """
        timings, played = {}, 0
        with self._callers(1, "conversing") as step:
            for minute in sorted({min(3, minutes), minutes}):
                steps = paced(step, _MINUTE, warm_up=(minute - 1 - played) * _MINUTE)
                timings[minute] = Timing.of([seconds for seconds, sounding in steps if sounding])
                played = minute
        return timings

    @contextmanager
    def _callers(self, size: int, doing: str) -> Iterator[Callable[[], int]]:
        """A step of them all, which returns to how many the model spoke."""
        sound = self._sounds[doing]
        frames = sound[: len(sound) // FRAME_SAMPLES * FRAME_SAMPLES].reshape(-1, FRAME_SAMPLES)
        noisy = frames + np.random.default_rng(0).normal(0, _ROOM_NOISE, frames.shape)
        story = " ".join([STORY] * 20) if doing == "speaking" else None
        with ExitStack() as stack:
            opened = (self._model.conversation(say=story, seed=n, live=True) for n in range(size))
            microphones = (islice(cycle(noisy), n * _STAGGER, None) for n in range(size))
            lines = dict(zip(map(stack.enter_context, opened), microphones, strict=True))

            def step() -> int:
                results = self._model.step({each: next(its) for each, its in lines.items()})
                return sum(bool(audio.any()) for audio, _ in results.values())

            yield step


@contextmanager
def _timed(stages: dict[str, Stage], device: torch.device) -> Iterator[_Costs]:
    """On CUDA this reads the device's own clock, and so adds no waiting."""
    ran: _Costs = {}
    steps = {name: stage.step for name, stage in stages.items()}

    def now() -> Any:
        if device.type == "cuda":
            (event := torch.cuda.Event(enable_timing=True)).record()
            return event
        if device.type == "mps":
            torch.mps.synchronize()
        return time.perf_counter()

    def step(name: str, inputs: list[Tensor], state: list[Tensor]) -> list[Tensor]:
        start, outputs, end = now(), steps[name](inputs, state), now()
        read = stages[name].weight_bytes + len(inputs[0]) * stages[name].state_bytes
        is_cuda = device.type == "cuda"
        ran[name] = lambda: start.elapsed_time(end) / 1000 if is_cuda else end - start, read
        return outputs

    for name, stage in stages.items():
        stage.step = partial(step, name)
    try:
        yield ran
    finally:
        for name, stage in stages.items():
            stage.step = steps[name]
