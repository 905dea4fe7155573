"""`duplexlm run`: answer recordings."""

import json
from argparse import Namespace
from collections.abc import Callable, Iterator
from dataclasses import asdict
from functools import partial
from itertools import chain, repeat

import numpy as np
import soundfile

import duplexlm
from duplexlm._audio import checked_length, read_frames
from duplexlm._clock import FRAME_SAMPLES, SAMPLE_RATE, Audio, ticks
from duplexlm._errors import DuplexError, gist
from duplexlm._files import atomic
from duplexlm.cli.loading import load_model, open_conversation
from duplexlm.cli.plan import Task, plan
from duplexlm.cli.plot import Timeline
from duplexlm.cli.terminal import Transcript, complain, console, plain, progress_bar
from duplexlm.dialogue.event import Event

_LONGEST_TAIL_S = 60
_TIME_TO_ANSWER_S = 6.0  # It waits this long after "let me check".
_TIME_AFTER_ANSWER_S = 0.4


def main(args: Namespace) -> int:
    tasks, lengths = plan(args.input, args.output, args.plot), {}
    for task in tasks:
        try:
            lengths[task] = checked_length(task.source)
        except DuplexError as error:
            complain(str(error))
    if not lengths:
        return 1
    succeeded = 0
    with load_model(args) as model, progress_bar() as progress:
        bar = progress.add_task("Listening", total=sum(lengths.values()))
        for task, length in lengths.items():
            console.print(plain(f"{task.source} -> {task.wav}"), style="bold")
            try:
                with open_conversation(model, args, llm_delay=args.llm_delay) as talk:
                    steps = converse(talk, read_frames(task.source), length, args.tail)
                    succeeded += _write(task, steps, length, partial(progress.advance, bar))
            except DuplexError as error:
                complain(str(error))
            except (OSError, soundfile.SoundFileError) as error:
                complain(f"{task.wav}: not written ({gist(error)}). Check the disk's space.")
    if 1 < len(tasks) != succeeded:
        complain(f"{len(tasks) - succeeded} of {len(tasks)} files had errors, named above.")
    return int(succeeded < len(tasks))


def converse(
    conversation: "duplexlm.Conversation",
    frames: Iterator[Audio],
    length: int,
    tail_s: float | None,
) -> Iterator[tuple[Audio, Audio, Event]]:
    """The user's audio, the model's and the event, for each frame on the input's clock."""
    silence = np.zeros(FRAME_SAMPLES, np.float32)
    end = length + round((_LONGEST_TAIL_S if tail_s is None else tail_s) * SAMPLE_RATE)
    # What the model makes of one frame sounds during the next.
    agent, event = silence, Event(time=0.0)
    idle_ticks, answered = 0, False
    for start, user in zip(
        range(0, end, FRAME_SAMPLES), chain(frames, repeat(silence)), strict=False
    ):
        yield user[: end - start], agent[: end - start], event
        agent, event = conversation.step(user)
        answered = event.action == "speak" or (answered and not event.user_text)
        idle_ticks = idle_ticks + 1 if conversation.idle and start >= length else 0
        patience = ticks(_TIME_AFTER_ANSWER_S if answered else _TIME_TO_ANSWER_S)
        if tail_s is None and idle_ticks > patience:
            return


def _write(
    task: Task,
    steps: Iterator[tuple[Audio, Audio, Event]],
    length: int,
    advance: Callable[[int], None],
) -> bool:
    """Whether all went well. No file appears unless all of them are complete."""
    transcript, timeline = Transcript(), Timeline()
    with (
        atomic(task.wav) as wav_path,
        atomic(task.events) as events_path,
        soundfile.SoundFile(wav_path, "w", SAMPLE_RATE, 1, "PCM_16", format="WAV") as wav,
        events_path.open("w", encoding="utf-8", newline="\n") as events,
    ):
        for user, agent, event in steps:
            advance(max(0, min(len(agent), length - wav.frames)))
            wav.write(agent)
            events.write(json.dumps(asdict(event)) + "\n")
            transcript.add(event)
            if task.plot:
                timeline.add(user, agent, event)
        transcript.flush()
        if task.plot:
            timeline.save(task.plot, plain(task.source.name))
    return not transcript.failed
