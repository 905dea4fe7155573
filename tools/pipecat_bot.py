"""A whole Pipecat bot with its default settings: Silero, Smart Turn, faster-whisper and Piper."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

import numpy as np
from ctranslate2.converters import TransformersConverter
from loguru import logger
from pipecat.audio.vad.silero import SileroVADAnalyzer
from pipecat.frames import frames
from pipecat.pipeline.pipeline import Pipeline
from pipecat.pipeline.worker import PipelineWorker
from pipecat.processors.aggregators.llm_context import LLMContext
from pipecat.processors.aggregators.llm_response_universal import (
    LLMContextAggregatorPair,
    LLMUserAggregatorParams,
)
from pipecat.processors.frame_processor import FrameDirection, FrameProcessor
from pipecat.services.openai.llm import OpenAILLMService
from pipecat.services.piper.tts import PiperTTSService
from pipecat.services.whisper.stt import WhisperSTTService
from pipecat.workers.runner import WorkerRunner

from duplexlm import _defaults
from duplexlm._clock import SAMPLE_RATE, Audio, samples
from duplexlm._files import cache_folder
from duplexlm._wire import Format, RawWriter
from duplexlm.llm.prompt import system_message
from duplexlm.tts.piper import locate_piper

CHUNK = samples(0.02)
_HEARD, _SAID = Format(rate=16_000), Format(rate=SAMPLE_RATE)


class PipecatBot:
    """`loop` runs in another thread."""

    def __init__(self, llm_url: str, loop: asyncio.AbstractEventLoop) -> None:
        self._url, self._loop, self._writer = llm_url, loop, RawWriter(_HEARD)
        self._context, self._errors = LLMContext(), list[str]()

    def __enter__(self) -> Self:
        logger.disable("pipecat")
        asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()
        return self

    def __exit__(self, *_: object) -> None:
        asyncio.run_coroutine_threadsafe(self._worker.cancel(), self._loop).result()

    @contextmanager
    def call(self) -> Iterator[Callable[[Audio], Audio]]:
        """Only the history is new, so that the models stay warm."""
        self._context.set_messages([])
        yield self._step

    def _step(self, chunk: Audio) -> Audio:
        if self._errors:
            raise RuntimeError(f"Pipecat failed: {self._errors[0]}")
        frame = frames.InputAudioRawFrame(self._writer.encode(chunk), _HEARD.rate, 1)
        asyncio.run_coroutine_threadsafe(self._worker.queue_frame(frame), self._loop)
        queued = self._speaker.queued
        return queued.popleft() if queued else np.zeros(CHUNK, np.float32)

    async def _start(self) -> None:
        voice, self._speaker = locate_piper("piper"), _Speaker()
        user, assistant = LLMContextAggregatorPair(
            self._context, user_params=LLMUserAggregatorParams(vad_analyzer=SileroVADAnalyzer())
        )
        whisper = WhisperSTTService.Settings(model=str(_converted_whisper()))
        role = OpenAILLMService.Settings(system_instruction=system_message(None)["content"])
        stages = [
            WhisperSTTService(settings=whisper, device="cpu", compute_type="int8"),
            user,
            OpenAILLMService(base_url=self._url, api_key="none", settings=role),
            PiperTTSService(
                settings=PiperTTSService.Settings(voice=voice.stem),
                download_dir=voice.parent,
                sample_rate=_SAID.rate,
            ),
            self._speaker,
            assistant,
        ]
        self._worker = PipelineWorker(Pipeline(stages), enable_rtvi=False, idle_timeout_secs=None)
        self._worker.add_event_handler(
            "on_pipeline_error", lambda _, frame: self._errors.append(frame.error)
        )
        await (workers := WorkerRunner(handle_sigint=False)).add_workers(self._worker)
        self._running = asyncio.create_task(workers.run())


class _Speaker(FrameProcessor):
    """Stands for the output transport, and adds no delay of its own."""

    def __init__(self) -> None:
        super().__init__()
        self.queued = deque[Audio]()

    async def process_frame(self, frame: frames.Frame, direction: FrameDirection) -> None:
        await super().process_frame(frame, direction)
        if isinstance(frame, frames.TTSAudioRawFrame):
            audio = _SAID.decode(frame.audio)
            self.queued.extend(np.split(audio, range(CHUNK, len(audio), CHUNK)))
        elif isinstance(frame, frames.InterruptionFrame):
            self.queued.clear()
        await self.push_frame(frame, direction)


def _converted_whisper() -> Path:
    """The weights that `mini` listens with."""
    folder = cache_folder() / "faster-whisper"
    if not (folder / "tokenizer.json").exists():
        converter = TransformersConverter(_defaults.ENGLISH_ASR, copy_files=["tokenizer.json"])
        converter.convert(str(folder), quantization="int8", force=True)
    return folder
