"""Time real conversations, with their recognition and any LLM at work in the background."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import cycle, islice
from typing import Any

import numpy as np
import torch

from duplexlm._clock import FRAME_SAMPLES, Audio, ticks
from duplexlm.api import Conversation, Model
from duplexlm.bench.speed.probes import TimedStage, memory_mb
from duplexlm.bench.speed.report import Load
from duplexlm.bench.speed.timing import Timing, paced
from duplexlm.llm.story import STORY

_ROOM_NOISE = 1e-4
_STAGGER = 29  # frames, so that callers do not all finish on one tick
_WARM_UP = 3
_BETWEEN_QUESTIONS_S = 8
_MINUTE = ticks(60)


class Workloads:
    """What each caller does.

    listening: talks without a pause. speaking: is silent while the model tells a story.
    conversing: asks a question every ten seconds or so, and hears the answer.
    """

    def __init__(self, model: Model, device: torch.device, question: Audio) -> None:
        self._model, self._device = model, device
        stages: dict[str, Any] = model._backend.stages
        self._stages = {name: TimedStage(stage, device) for name, stage in stages.items()}
        stages.update(self._stages)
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
        with self._callers(size, doing) as callers:
            for taken in paced(callers.step, count, _WARM_UP):
                ran = {name: cost for name, stage in self._stages.items() if (cost := stage.take())}
                if doing == "conversing" or callers.sounding == size * (doing == "speaking"):
                    seconds.append(taken)
                    read.append(sum(size for _, size in ran.values()))
                    for name, (stage_s, _) in ran.items():
                        by_stage[name].append(stage_s)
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
        with self._callers(1, "conversing") as callers:
            for minute in sorted({min(3, minutes), minutes}):
                steps = paced(callers.step, _MINUTE, warm_up=(minute - 1 - played) * _MINUTE)
                timings[minute], played = Timing.of([s for s in steps if callers.sounding]), minute
        return timings

    @contextmanager
    def _callers(self, size: int, doing: str) -> Iterator["_Callers"]:
        sound = self._sounds[doing]
        frames = sound[: len(sound) // FRAME_SAMPLES * FRAME_SAMPLES].reshape(-1, FRAME_SAMPLES)
        noisy = frames + np.random.default_rng(0).normal(0, _ROOM_NOISE, frames.shape)
        story = " ".join([STORY] * 20) if doing == "speaking" else None
        with ExitStack() as stack:
            opened = (self._model.conversation(say=story, seed=n, live=True) for n in range(size))
            microphones = (islice(cycle(noisy), n * _STAGGER, None) for n in range(size))
            lines = dict(zip(map(stack.enter_context, opened), microphones, strict=True))
            yield _Callers(self._model, lines)


class _Callers:
    def __init__(self, model: Model, microphones: dict[Conversation, Any]) -> None:
        self._model, self._microphones, self.sounding = model, microphones, 0

    def step(self) -> None:
        frames = {caller: next(microphone) for caller, microphone in self._microphones.items()}
        self.sounding = sum(bool(audio.any()) for audio, _ in self._model.step(frames).values())
