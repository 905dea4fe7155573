"""The model's turn-taking in a Pipecat bot. docs/pipecat.md shows the two lines."""

import asyncio
import os
from typing import Any

import numpy as np
from pipecat.audio.turn.base_turn_analyzer import BaseTurnAnalyzer, BaseTurnParams, EndOfTurnState
from pipecat.frames.frames import (
    BotStartedSpeakingFrame,
    BotStoppedSpeakingFrame,
    Frame,
    InputAudioRawFrame,
    TranscriptionFrame,
)
from pipecat.turns.user_start import BaseUserTurnStartStrategy
from pipecat.turns.user_stop import TurnAnalyzerUserTurnStopStrategy
from pipecat.turns.user_turn_strategies import UserTurnStrategies

from duplexlm import _defaults
from duplexlm._wire import Format, RawReader
from duplexlm.turn_detector import TurnDetector

__all__ = ["turn_strategies"]


def turn_strategies(
    model: str | os.PathLike[str] = _defaults.MODEL, *, patience: float = _defaults.PATIENCE
) -> UserTurnStrategies:
    """For one call's `LLMUserAggregatorParams(user_turn_strategies=...)`."""
    detector = TurnDetector(model, patience=patience)
    return UserTurnStrategies(
        start=[DuplexInterruptionStrategy(detector)], stop=[DuplexStopStrategy(detector)]
    )


class DuplexInterruptionStrategy(BaseUserTurnStartStrategy):
    """It feeds the detector, since Pipecat gives a turn analyser no words and no bot's state."""

    def __init__(self, detector: TurnDetector) -> None:
        super().__init__()
        self._detector, self._reader, self._bot_speaks = detector, RawReader(Format()), False

    async def process_frame(self, frame: Frame) -> None:
        if isinstance(frame, BotStartedSpeakingFrame | BotStoppedSpeakingFrame):
            self._bot_speaks = isinstance(frame, BotStartedSpeakingFrame)
        elif isinstance(frame, InputAudioRawFrame):
            if frame.sample_rate != self._reader.format.rate:
                self._reader = RawReader(Format(rate=frame.sample_rate))
            first_channel = np.frombuffer(frame.audio, "<i2")[:: frame.num_channels]
            for audio in self._reader.frames(first_channel.tobytes()):
                decision = await asyncio.to_thread(
                    self._detector.step, audio, agent_is_speaking=self._bot_speaks
                )
                if decision == "user_started":
                    await self.report_user_turn_started()
        elif isinstance(frame, TranscriptionFrame) and frame.text.strip():
            decision = await asyncio.to_thread(self._detector.add_words, frame.text)
            # Words that come after their turn has ended must still be answered.
            if decision == "user_started" or not self._bot_speaks:
                await self.report_user_turn_started()

    async def cleanup(self) -> None:
        self._detector.close()


class DuplexTurnAnalyzer(BaseTurnAnalyzer):
    """Reads the detector that a `DuplexInterruptionStrategy` feeds."""

    def __init__(self, detector: TurnDetector) -> None:
        super().__init__()
        self._detector, self._is_reported = detector, True

    @property
    def speech_triggered(self) -> bool:
        return self._detector.is_users_turn

    @property
    def params(self) -> BaseTurnParams:
        return BaseTurnParams()

    def append_audio(self, buffer: bytes, is_speech: bool) -> EndOfTurnState:
        # While Pipecat still hears speech, its last words have not gone to the recogniser.
        was_open = not self._is_reported
        self._is_reported = not (is_speech or self._detector.is_users_turn)
        has_ended = was_open and self._is_reported
        return EndOfTurnState.COMPLETE if has_ended else EndOfTurnState.INCOMPLETE

    async def analyze_end_of_turn(self) -> tuple[EndOfTurnState, None]:
        is_open = self._detector.is_users_turn
        return EndOfTurnState.INCOMPLETE if is_open else EndOfTurnState.COMPLETE, None

    def clear(self) -> None:
        self._detector.end_turn()


class DuplexStopStrategy(TurnAnalyzerUserTurnStopStrategy):
    """Pipecat's own, which waits for the transcript, but the model has the last word.

    The user may have gone on during that wait, before Pipecat's voice detector has noticed.
    """

    def __init__(self, detector: TurnDetector) -> None:
        super().__init__(turn_analyzer=DuplexTurnAnalyzer(detector))
        self._detector = detector

    async def report_user_turn_stopped(self, **options: Any) -> None:
        if not self._detector.is_users_turn:
            await super().report_user_turn_stopped(**options)
