"""Time the first word of the answer beside a whole Pipecat bot's, on the wall clock.

Both hear the bench's fluent turns and ask the same LLM. It needs an idle machine, and
`pip install "pipecat-ai[whisper,piper]"`, of which Piper is GPL.
"""

import argparse
import asyncio
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

import numpy as np

import duplexlm
from duplexlm import _defaults
from duplexlm._clock import FRAME_SAMPLES, SAMPLE_RATE, Audio, samples
from duplexlm.bench.lines import looped, room_tone
from duplexlm.bench.probe import scenes_of, steps_of
from duplexlm.bench.scene import Clip
from duplexlm.bench.system import audible_spans
from duplexlm.llm.router import JobRouter
from tools.llm_server import quick_llm, serve
from training.figures import table

_LEAD_S, _LONGEST_WAIT_S, _LONGEST_REPLY_S, _OVER_AFTER_S = 1.0, 8.0, 30.0, 1.0

# Hears a chunk, and returns what is to be played next of the LLM's answer.
Bot = Callable[[Audio], Audio]


def wait_after(bot: Bot, chunk: int, clip: Clip) -> float | None:
    """From the user's last sound to the answer. None if it came before that, or never."""
    tone, end = room_tone(clip.audio), _LEAD_S + clip.speech[-1][1]
    silence = looped(tone, 0, samples(_LONGEST_REPLY_S))
    audio = np.concatenate([silence[: samples(_LEAD_S)], clip.audio, silence])
    start, sounds = time.monotonic(), list[float]()
    for reached in range(chunk, len(audio), chunk):
        time.sleep(max(0, start + reached / SAMPLE_RATE - time.monotonic()))
        spans = audible_spans(bot(audio[reached - chunk : reached]))
        now = time.monotonic() - start
        sounds += [now + onset for onset, _ in spans]
        if now > (max(end, sounds[-1]) + _OVER_AFTER_S if sounds else end + _LONGEST_WAIT_S):
            break
    return sounds[0] - end if sounds and sounds[0] > end else None


def row(call: Callable[[], AbstractContextManager[Bot]], chunk: int, scenes: int) -> list[str]:
    calls = [[step.read() for step in steps_of([s])] for s in scenes_of("fluent")[:scenes]]
    waits = []
    for clips in [calls[-1][:1], *calls]:  # The first warms it up.
        with call() as bot:
            waits += [wait_after(bot, chunk, clip) for clip in clips]
    timed = [wait for wait in waits[1:] if wait is not None]
    return [f"{len(timed)}/{len(waits) - 1}", *(f"{s:.2f}" for s in np.percentile(timed, [50, 90]))]


def ours(model: duplexlm.Model, scenes: int) -> list[str]:
    @contextmanager
    def call() -> Iterator[Bot]:
        source: str | None = None

        def bot(frame: Audio) -> Audio:
            nonlocal source
            sound, event = conversation.step(frame)
            source = event.source or source  # Only a frame in which a word begins has one.
            return sound * (source == "llm")

        with model.conversation(live=True) as conversation:
            yield bot

    return row(call, FRAME_SAMPLES, scenes)


def main() -> None:
    from tools.pipecat_bot import CHUNK, PipecatBot

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scenes", type=int, default=6)
    scenes, loop = parser.parse_args().scenes, asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()

    def theirs(url: str) -> list[str]:
        with PipecatBot(url, loop) as bot:
            return row(bot.call, CHUNK, scenes)

    url = serve(quick_llm, loop)
    with duplexlm.load(llm=url, llm_model="quick") as model:
        rows = [["0.2 s", "`mini`", *ours(model, scenes)]]
    rows.append(["", "Pipecat", *theirs(url)])
    with duplexlm.load(llm=_defaults.LLM) as model:
        rows.append(["Embedded", "`mini`", *ours(model, scenes)])
        rows.append(["", "Pipecat", *theirs(serve(JobRouter(model._services, ()).submit, loop))])
    print(table(["LLM", "", "Turns timed", "Median, s", "p90, s"], rows))


if __name__ == "__main__":
    main()
