"""Silero with a timer, and Silero with Smart Turn v3: Pipecat's models, on the sample clock."""

import asyncio
import importlib.util
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from duplexlm._clock import SAMPLE_RATE, Audio
from duplexlm._files import sha256_of
from duplexlm._wire import Resampler
from duplexlm.bench.scripted import CHUNK, reciter
from duplexlm.bench.system import Listener, System

INSTALL = 'The baselines need Pipecat: run `pip install ".[baselines]"` in the checkout.'
TIMER_MS, THRESHOLD = 500, 0.5
_RATE = 16_000
_CHUNK_S = CHUNK / SAMPLE_RATE
_SPEECH_STARTS, _SPEECH_ENDS = 0.5, 0.35
_LEAD_IN_S, _WINDOW_S, _GIVE_UP_S = 0.7, 8, 3.0
SILERO_FILE = "vad/data/silero_vad.onnx"
_SMART_TURN_FILE = "turn/smart_turn/data/smart-turn-v3.2-cpu.onnx"


def installed() -> bool:
    return importlib.util.find_spec("pipecat") is not None


def model_file(name: str) -> Path:
    spec = importlib.util.find_spec("pipecat")
    assert spec and spec.origin
    return Path(spec.origin).parent / "audio" / name


def _new_detector() -> Any:
    from loguru import logger

    logger.disable("pipecat")
    from pipecat.audio.vad.silero import SileroVADAnalyzer

    detector = SileroVADAnalyzer(sample_rate=_RATE)
    detector.set_sample_rate(_RATE)
    return detector


def _downsampler() -> Resampler:
    return Resampler(SAMPLE_RATE, _RATE, delay_s=0.001)


def _pcm(audio: Audio) -> bytes:
    return (audio.clip(-1, 1) * 32767).astype(np.int16).tobytes()


class _Timer:
    """Replies after a fixed silence, and stops at any speech."""

    def __init__(self, silence_s: float) -> None:
        self._silence_s, self._detector, self._narrow = silence_s, _new_detector(), _downsampler()
        self._quiet_s: float | None = None  # None until the user has spoken

    def __call__(self, chunk: Audio) -> bool:
        probability = float(np.ravel(self._detector.voice_confidence(_pcm(self._narrow(chunk))))[0])
        if probability >= _SPEECH_STARTS:
            self._quiet_s = 0.0
        elif self._quiet_s is not None and (self._quiet_s or probability < _SPEECH_ENDS):
            self._quiet_s += _CHUNK_S
        return self._quiet_s is not None and self._quiet_s >= self._silence_s


@cache
def _smart_turn() -> tuple[onnxruntime.InferenceSession, Any]:
    from transformers import WhisperFeatureExtractor

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model_file(_SMART_TURN_FILE), options)
    return session, WhisperFeatureExtractor(chunk_length=_WINDOW_S)


def _is_complete(turn: Audio) -> float:
    session, extractor = _smart_turn()
    window = np.pad(turn, (_WINDOW_S * _RATE - len(turn), 0))
    features = extractor(window, sampling_rate=_RATE, do_normalize=True, return_tensors="np")
    return float(session.run(None, {"input_features": features.input_features})[0].item())


class _SmartTurn:
    """Asks the model at each stop of Pipecat's detector, and gives up after a long silence."""

    def __init__(self, threshold: float, runner: asyncio.Runner) -> None:
        self._threshold, self._runner = threshold, runner
        self.detector, self._narrow = _new_detector(), _downsampler()
        self._turn = np.zeros(0, np.float32)
        self._in_turn = self._replying = False
        self._quiet_s = 0.0

    def __call__(self, chunk: Audio) -> bool:
        narrow = self._narrow(chunk)
        kept_s = _WINDOW_S if self._in_turn else _LEAD_IN_S
        self._turn = np.concatenate([self._turn, narrow])[-int(kept_s * _RATE) :]
        state = self._runner.run(self.detector.analyze_audio(_pcm(narrow)))
        if state.name in ("SPEAKING", "STOPPING"):
            self._in_turn, self._replying, self._quiet_s = True, False, 0.0
        elif self._in_turn:
            complete = not self._quiet_s and _is_complete(self._turn) > self._threshold
            self._quiet_s += _CHUNK_S
            if complete or self._quiet_s >= _GIVE_UP_S:
                self._in_turn, self._replying = False, True
        return self._replying


def _settings(voice: str, *models: str) -> dict[str, Any]:
    weights = {Path(model).name: sha256_of(model_file(model)) for model in models}
    return {"voice": voice, "pipecat-ai": version("pipecat-ai"), "sha256": weights}


def silero(timer_ms: float, voice: str) -> System:
    @contextmanager
    def open_call() -> Iterator[Listener]:
        yield reciter(_Timer(timer_ms / 1000), voice)

    return System(
        name="silero" if timer_ms == TIMER_MS else f"silero@{timer_ms:g}",
        family="silero",
        settings=_settings(voice, SILERO_FILE) | {"timer_ms": timer_ms},
        chunk=CHUNK,
        open=open_call,
    )


def smart_turn(threshold: float, voice: str) -> System:
    @contextmanager
    def open_call() -> Iterator[Listener]:
        with asyncio.Runner() as runner:
            policy = _SmartTurn(threshold, runner)
            yield reciter(policy, voice)
            runner.run(policy.detector.cleanup())

    return System(
        name="smart-turn" if threshold == THRESHOLD else f"smart-turn@{threshold:g}",
        family="smart-turn",
        settings=_settings(voice, SILERO_FILE, _SMART_TURN_FILE) | {"threshold": threshold},
        chunk=CHUNK,
        open=open_call,
    )
