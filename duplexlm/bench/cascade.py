"""A real Pipecat pipeline as a system: Silero, Whisper and a turn strategy, on the sample clock.

The LLM and the voice are left out. The story starts when the pipeline would ask its LLM.
"""

import asyncio
import selectors
from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import contextmanager
from functools import cache
from types import SimpleNamespace
from typing import Any
from unittest import mock

import soxr
import torch
from loguru import logger
from pipecat.audio.turn.smart_turn import base_smart_turn
from pipecat.audio.vad.silero import SileroVADAnalyzer
from pipecat.frames import frames
from pipecat.pipeline.pipeline import Pipeline
from pipecat.pipeline.worker import PipelineWorker
from pipecat.processors.aggregators.llm_context import LLMContext
from pipecat.processors.aggregators.llm_response_universal import (
    LLMUserAggregator,
    LLMUserAggregatorParams,
)
from pipecat.processors.frame_processor import FrameDirection, FrameProcessor
from pipecat.services.settings import STTSettings
from pipecat.services.stt_service import SegmentedSTTService
from pipecat.turns.user_turn_strategies import UserTurnStrategies
from pipecat.workers.runner import WorkerRunner

from duplexlm._clock import SAMPLE_RATE, Audio
from duplexlm._errors import DuplexError
from duplexlm._wire import Format, RawWriter
from duplexlm.asr.whisper import load_recogniser
from duplexlm.bench.baselines import Rule
from duplexlm.jobs import Transcribe

_WIRE = Format(rate=16_000)
Recogniser = Callable[[Audio], str]


@cache
def whisper(name: str) -> Recogniser:
    return load_recogniser(name, "en", torch.device("cpu"), fast=True).transcribe


@contextmanager
def pipeline(
    strategies: UserTurnStrategies, recognise: Recogniser, context: LLMContext | None = None
) -> Iterator[Rule]:
    """Hears a chunk, and says whether the bot is speaking. Its turns go into `context`."""
    logger.disable("pipecat")
    runner = asyncio.Runner(loop_factory=_SampleClockLoop)
    loop, bot, writer = runner.get_loop(), _Bot(), RawWriter(_WIRE)

    async def start() -> tuple[PipelineWorker, asyncio.Task[None]]:
        params = LLMUserAggregatorParams(
            vad_analyzer=SileroVADAnalyzer(),
            user_turn_strategies=strategies,
            audio_idle_timeout=0,  # It goes by the wall clock.
        )
        turns = LLMUserAggregator(context or LLMContext(), params=params)
        worker = PipelineWorker(Pipeline([_Whisper(recognise), turns, bot]), enable_rtvi=False)
        worker.add_event_handler("on_pipeline_error", lambda _, f: errors.append(f.error))
        workers = WorkerRunner(handle_sigint=False)
        await workers.add_workers(worker)
        running = asyncio.create_task(workers.run())
        await asyncio.sleep(1)
        return worker, running

    async def hear(chunk: Audio) -> bool:
        await worker.queue_frame(frames.InputAudioRawFrame(writer.encode(chunk), _WIRE.rate, 1))
        await asyncio.sleep(len(chunk) / SAMPLE_RATE)
        if errors:
            raise DuplexError(f"Pipecat failed: {errors[0]}")
        return bot.speaks

    # Smart Turn cuts its audio by the clock of this module.
    clock = SimpleNamespace(monotonic=loop.time, perf_counter=loop.time)
    errors: list[str] = []
    with mock.patch.object(base_smart_turn, "time", clock):
        worker, running = runner.run(start())
        yield lambda chunk: loop.run_until_complete(hear(chunk))
    # Not after an error: a pipeline whose task was interrupted never finishes cancelling.
    runner.run(worker.cancel())
    loop.run_until_complete(running)
    runner.close()


class _SkippingSelector(selectors.DefaultSelector):
    now = 0.0

    def select(self, timeout: float | None = None) -> Any:
        self.now += timeout or 0
        return super().select(0)


class _SampleClockLoop(asyncio.SelectorEventLoop):
    """Time passes only while every task waits, so that computing takes none, as for the others."""

    def __init__(self) -> None:
        self._clock = _SkippingSelector()
        super().__init__(self._clock)

    def time(self) -> float:
        return self._clock.now

    def run_in_executor(self, executor: Any, func: Any, *args: Any) -> Any:  # type: ignore[override]
        (done := self.create_future()).set_result(func(*args))
        return done


class _Whisper(SegmentedSTTService):
    """Its words take as long as a checkpoint's do on the bench."""

    def __init__(self, recognise: Recogniser) -> None:
        super().__init__(ttfs_p99_latency=1.0, settings=STTSettings(model=None, language=None))
        self._recognise = recognise

    @property
    def wants_wav_segments(self) -> bool:
        return False

    async def run_stt(self, audio: bytes) -> AsyncGenerator[frames.Frame | None, None]:
        await asyncio.sleep(Transcribe.simulated_s)
        if text := self._recognise(soxr.resample(_WIRE.decode(audio), _WIRE.rate, SAMPLE_RATE)):
            yield frames.TranscriptionFrame(text, user_id="", timestamp="")


class _Bot(FrameProcessor):
    """Stands for the LLM, the voice and the output transport."""

    speaks = False

    async def process_frame(self, frame: frames.Frame, direction: FrameDirection) -> None:
        await super().process_frame(frame, direction)
        await self.push_frame(frame, direction)
        if isinstance(frame, frames.LLMContextFrame) and not self.speaks:
            self.speaks = True
            await self.broadcast_frame(frames.BotStartedSpeakingFrame)
        elif isinstance(frame, frames.InterruptionFrame) and self.speaks:
            self.speaks = False
            await self.broadcast_frame(frames.BotStoppedSpeakingFrame)
