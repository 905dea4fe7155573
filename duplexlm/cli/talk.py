"""`duplexlm talk`: converse through a microphone and a speaker."""

import gc
import time
from argparse import Namespace
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pywebrtc_audio import AudioProcessor
from rich.live import Live
from rich.text import Text

import duplexlm
from duplexlm._clock import FRAME_SAMPLES, SAMPLE_RATE, TICK_S, Audio, ticks
from duplexlm._recorder import Recorder
from duplexlm.cli.loading import load_model, open_conversation
from duplexlm.cli.sound_card import Microphone, Speaker, device_list
from duplexlm.cli.terminal import Transcript, console, errors
from duplexlm.dialogue.event import Event

_CHECK_S = 1.0
_SILENT_DB = -90
_TOO_SLOW = "Close other programs, move the LLM to a server with --llm URL, or use --device cuda."


@dataclass
class _Pace:
    ticks: int = 0
    late: int = 0
    total_s: float = 0.0
    slowest_s: float = 0.0

    def add(self, seconds: float) -> None:
        self.ticks += 1
        self.late += seconds > TICK_S
        self.total_s += seconds
        self.slowest_s = max(self.slowest_s, seconds)

    @property
    def mean_ms(self) -> float:
        return 1000 * self.total_s / max(1, self.ticks)


def main(args: Namespace) -> int:
    if args.list_devices:
        console.print(device_list())
        return 0
    with ExitStack() as stack:
        microphone = stack.enter_context(closing(Microphone(args.input_device)))
        speaker = stack.enter_context(closing(Speaker(args.output_device)))
        recorder = (
            stack.enter_context(closing(Recorder(Path(args.record)))) if args.record else None
        )
        model = stack.enter_context(load_model(args))
        gc.freeze()  # A full collection over PyTorch's objects takes longer than a tick.
        _check(model, microphone, speaker)
        conversation = stack.enter_context(
            open_conversation(model, args, live=True, echo_cancellation=False)  # It has its own.
        )
        cancels = not args.no_echo_cancellation
        echo = AudioProcessor(SAMPLE_RATE, echo_cancellation=True) if cancels else None
        _converse(conversation, microphone, speaker, echo, recorder)
    return 0


def _level_db(audio: Audio) -> float:
    return float(10 * np.log10(np.square(audio).mean() + 1e-12))


def _check(model: "duplexlm.Model", microphone: Microphone, speaker: Speaker) -> None:
    frames, durations = [], []
    with model.conversation(live=True) as trial:
        microphone.start()
        speaker.start()
        for _ in range(ticks(_CHECK_S)):
            frames.append(microphone.read())
            start = time.perf_counter()
            trial.step(np.zeros(FRAME_SAMPLES, np.float32))
            durations.append(time.perf_counter() - start)
    heard, tick_s = np.concatenate(frames), np.median(durations)
    console.print(
        f"Microphone: {microphone.name}, {microphone.rate:.0f} Hz, level {_level_db(heard):.0f} dB"
    )
    console.print(f"Speaker:    {speaker.name}, {speaker.rate:.0f} Hz")
    console.print(f"Tick:       {1000 * tick_s:.0f} ms of the 80 ms available")
    if _level_db(heard) < _SILENT_DB:
        _warn(
            "The microphone is silent. Unmute it, let this terminal use it, or see --list-devices."
        )
    elif (np.abs(heard) > 0.99).mean() > 0.001:
        _warn("The microphone is clipping. Turn its gain down.")
    if tick_s > 0.8 * TICK_S:
        _warn(f"This machine is too slow for smooth speech. {_TOO_SLOW}")


def _converse(
    conversation: "duplexlm.Conversation",
    microphone: Microphone,
    speaker: Speaker,
    echo: AudioProcessor | None,
    recorder: Recorder | None,
) -> None:
    transcript, pace = Transcript(), _Pace()
    playing = np.zeros(FRAME_SAMPLES, np.float32)
    console.print("Listening. Press Ctrl-C to stop.", style="bold")
    microphone.discard()
    try:
        with (
            suppress(KeyboardInterrupt),
            Live(console=console, transient=True, auto_refresh=False) as live,
        ):
            while True:
                heard = microphone.read()
                start = time.perf_counter()
                if echo:
                    heard = echo.process(heard, playing)
                if recorder:
                    recorder.write(playing, heard)
                playing, event = conversation.step(heard)
                speaker.write(playing)
                pace.add(time.perf_counter() - start)
                transcript.add(event)
                live.update(_status(transcript, event, heard, pace), refresh=True)
    finally:
        transcript.flush()
        console.print(
            f"{pace.ticks} ticks, {pace.late} late; mean {pace.mean_ms:.0f} ms, slowest "
            f"{1000 * pace.slowest_s:.0f} ms; {microphone.dropped_s:.1f} s of audio dropped."
        )
        if pace.late > 0.05 * pace.ticks:
            _warn(f"Many ticks were late. {_TOO_SLOW}")
        if recorder and pace.ticks:
            console.print(f"Recorded to {recorder.path}")


def _status(transcript: Transcript, event: Event, heard: Audio, pace: _Pace) -> Text:
    meter = "#" * int(np.clip((_level_db(heard) + 60) / 5, 0, 10))
    status = Text.assemble(
        (f" {event.action:^11} ", "reverse"),
        (f"  mic [{meter:<10}]  tick {pace.mean_ms:.0f} ms, {pace.late} late", "dim"),
    )
    is_quiet = event.action == "silence" and not transcript.partial
    return status if is_quiet else Text("\n").join([transcript.open_line, status])


def _warn(message: str) -> None:
    errors.print(message, style="yellow")
