"""Systems that recite one story: three controls, and Pipecat's Silero and Smart Turn v3."""

import asyncio
import importlib.util
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from functools import cache
from importlib.metadata import version
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from duplexlm._clock import SAMPLE_RATE, Audio
from duplexlm._files import sha256_of
from duplexlm._wire import Resampler
from duplexlm.bench.lines import looped
from duplexlm.bench.system import NO_EVENT, Stepper, System
from duplexlm.dialogue.clauses import ClauseSplitter
from duplexlm.dialogue.event import Event
from duplexlm.llm.story import STORY
from duplexlm.tts.piper import Piper

INSTALL = 'The baselines need Pipecat: run `pip install ".[baselines]"` in the checkout.'
TIMER_MS, THRESHOLD = 500, 0.5
CHUNK = 768  # 32 ms, which is one window of Silero's
_FADE_OUT = np.linspace(1, 0, CHUNK, dtype=np.float32) ** 2
_RATE = 16_000
_CHUNK_S = CHUNK / SAMPLE_RATE
_SPEECH_STARTS, _SPEECH_ENDS = 0.5, 0.35
_LEAD_IN_S, _WINDOW_S, _GIVE_UP_S = 0.7, 8, 3.0
SILERO_FILE = "vad/data/silero_vad.onnx"
_SMART_TURN_FILE = "turn/smart_turn/data/smart-turn-v3.2-cpu.onnx"

Rule = Callable[[Audio], bool]  # hears a chunk, and says whether to be speaking
CONTROLS: dict[str, Callable[[float], bool]] = {  # by the seconds heard
    "silent": lambda _: False,
    "always": lambda _: True,
    "metronome": lambda seconds: seconds % 3 >= 1.5,
}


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


class _SilenceTimer:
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

    def __init__(self, threshold: float) -> None:
        self._threshold, self._runner = threshold, asyncio.Runner()
        self._detector, self._narrow = _new_detector(), _downsampler()
        self._turn = np.zeros(0, np.float32)
        self._in_turn = self._replying = False
        self._quiet_s = 0.0

    def __call__(self, chunk: Audio) -> bool:
        narrow = self._narrow(chunk)
        kept_s = _WINDOW_S if self._in_turn else _LEAD_IN_S
        self._turn = np.concatenate([self._turn, narrow])[-int(kept_s * _RATE) :]
        state = self._runner.run(self._detector.analyze_audio(_pcm(narrow)))
        if state.name in ("SPEAKING", "STOPPING"):
            self._in_turn, self._replying, self._quiet_s = True, False, 0.0
        elif self._in_turn:
            complete = not self._quiet_s and _is_complete(self._turn) > self._threshold
            self._quiet_s += _CHUNK_S
            if complete or self._quiet_s >= _GIVE_UP_S:
                self._in_turn, self._replying = False, True
        return self._replying

    def close(self) -> None:
        self._runner.run(self._detector.cleanup())
        self._runner.close()


def _settings(voice: str, *models: str) -> dict[str, Any]:
    weights = {Path(model).name: sha256_of(model_file(model)) for model in models}
    return {"voice": voice, "pipecat-ai": version("pipecat-ai"), "sha256": weights}


@cache
def _story(voice: str) -> Audio:
    piper = Piper(voice)
    return np.concatenate([piper.render(c).audio for c in ClauseSplitter().add(STORY, last=True)])


def reciter(
    name: str, settings: dict[str, Any], new_rule: Callable[[], AbstractContextManager[Rule]]
) -> System:
    """It starts and stops at once, with no recognition or synthesis to wait for."""

    @contextmanager
    def open_call() -> Iterator[Stepper]:
        story, position = _story(settings["voice"]), 0

        def step(heard: Audio) -> tuple[Audio, Event]:
            nonlocal position
            sound, was_speaking = looped(story, position, CHUNK), position > 0
            position = position + CHUNK if rule(heard) else 0
            return sound if position else sound * _FADE_OUT * was_speaking, NO_EVENT

        with new_rule() as rule:
            yield step

    return System(name, name.partition("@")[0], settings, CHUNK, open_call)


def control(name: str, voice: str) -> System:
    def new_rule() -> AbstractContextManager[Rule]:
        heard = count(CHUNK, CHUNK)
        return nullcontext(lambda _: CONTROLS[name](next(heard) / SAMPLE_RATE))

    return reciter(name, {"voice": voice}, new_rule)


def silero(timer_ms: float, voice: str) -> System:
    name = "silero" if timer_ms == TIMER_MS else f"silero@{timer_ms:g}"
    settings = _settings(voice, SILERO_FILE) | {"timer_ms": timer_ms}
    return reciter(name, settings, lambda: nullcontext(_SilenceTimer(timer_ms / 1000)))


def smart_turn(threshold: float, voice: str) -> System:
    name = "smart-turn" if threshold == THRESHOLD else f"smart-turn@{threshold:g}"
    settings = _settings(voice, SILERO_FILE, _SMART_TURN_FILE) | {"threshold": threshold}
    return reciter(name, settings, lambda: closing(_SmartTurn(threshold)))
