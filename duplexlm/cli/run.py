"""`duplexlm run`: answer recordings."""

import json
from argparse import Namespace
from collections.abc import Callable, Generator, Iterator
from dataclasses import asdict
from functools import partial
from itertools import chain, repeat
from typing import Any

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
_BATCH = 8
# It yields a file's frames, is sent the model's steps, and returns whether all went well.
_Answer = Generator[tuple["duplexlm.Conversation", Audio], tuple[Audio, Event], bool]


def main(args: Namespace) -> int:
    tasks, lengths = plan(args.input, args.output, args.plot), {}
    for task in tasks:
        try:
            lengths[task] = checked_length(task.source)
        except DuplexError as error:
            complain(str(error))
    if not lengths:
        return 1
    with load_model(args) as model, progress_bar() as progress:
        advance = partial(
            progress.advance, progress.add_task("Listening", total=sum(lengths.values()))
        )
        # Real waits depend on the load, and tools on their order, so those files run one by one.
        repeats_exactly = args.llm_delay is not None and not args.mcp and len(lengths) > 1
        size = min(_BATCH, getattr(model._backend, "room", _BATCH)) if repeats_exactly else 1
        answers = (_answer(model, args, *each, advance, size == 1) for each in lengths.items())
        succeeded = _run_together(model, answers, size)
    if 1 < len(tasks) != succeeded:
        complain(f"{len(tasks) - succeeded} of {len(tasks)} files had errors, named above.")
    return int(succeeded < len(tasks))


class Playback:
    """A recording and the silence after it, beside what the model makes of them."""

    def __init__(
        self,
        conversation: "duplexlm.Conversation",
        frames: Iterator[Audio],
        length: int,
        tail_s: float | None,
    ) -> None:
        self._conversation, self._length, self._tail_s = conversation, length, tail_s
        self._end = length + round((_LONGEST_TAIL_S if tail_s is None else tail_s) * SAMPLE_RATE)
        silence = np.zeros(FRAME_SAMPLES, np.float32)
        self._frames = chain(frames, repeat(silence))
        # What the model makes of one frame sounds during the next.
        self.frame, self._agent, self._event = next(self._frames), silence, Event(time=0.0)
        self._start, self._idle_ticks, self._answered, self.is_over = 0, 0, False, False

    @property
    def now(self) -> tuple[Audio, Audio, Event]:
        """The user's audio, the model's and the event, on the input's clock."""
        left = self._end - self._start
        return self.frame[:left], self._agent[:left], self._event

    def advance(self, agent: Audio, event: Event) -> None:
        """With the model's step on `frame`."""
        self._answered = event.action == "speak" or (self._answered and not event.user_text)
        is_idle = self._conversation.idle and self._start >= self._length
        self._idle_ticks, self._start = (
            (self._idle_ticks + 1) * is_idle,
            self._start + FRAME_SAMPLES,
        )
        patience = ticks(_TIME_AFTER_ANSWER_S if self._answered else _TIME_TO_ANSWER_S)
        has_finished = self._tail_s is None and self._idle_ticks > patience
        self.is_over = has_finished or self._start >= self._end
        self.frame, self._agent, self._event = next(self._frames), agent, event


def _run_together(model: "duplexlm.Model", answers: Iterator[_Answer], size: int) -> int:
    """As many at a time as `size`. Returns the number that went well."""
    asked: dict[_Answer, tuple[duplexlm.Conversation, Audio]] = {}
    succeeded = 0

    def resume(answer: _Answer, go_on: Callable[..., Any], *arguments: Any) -> None:
        nonlocal succeeded
        try:
            asked[answer] = go_on(*arguments)
        except StopIteration as end:
            asked.pop(answer, None)
            succeeded += end.value

    try:
        while True:
            while len(asked) < size and (new := next(answers, None)):
                resume(new, new.send, None)
            if not asked:
                return succeeded
            try:
                steps = model.step(dict(asked.values()))
            except DuplexError as error:
                for answer in list(asked):
                    resume(answer, answer.throw, error)
            else:
                for answer, (conversation, _) in list(asked.items()):
                    resume(answer, answer.send, steps[conversation])
    finally:
        for answer in asked:
            answer.close()


def _answer(
    model: "duplexlm.Model",
    args: Namespace,
    task: Task,
    length: int,
    advance: Callable[[int], None],
    is_alone: bool,
) -> _Answer:
    """No file appears unless all are complete. One that is not alone prints when it is over."""
    transcript, timeline = Transcript(), Timeline()
    unprinted: list[Callable[[], object]] = [
        partial(console.print, plain(f"{task.source} -> {task.wav}"), style="bold")
    ]
    fault = None
    try:
        with (
            open_conversation(model, args, llm_delay=args.llm_delay) as conversation,
            atomic(task.wav) as wav_path,
            atomic(task.events) as events_path,
            soundfile.SoundFile(wav_path, "w", SAMPLE_RATE, 1, "PCM_16", format="WAV") as wav,
            events_path.open("w", encoding="utf-8", newline="\n") as events,
        ):
            playback = Playback(conversation, read_frames(task.source), length, args.tail)
            while not playback.is_over:
                user, agent, event = playback.now
                advance(max(0, min(len(agent), length - wav.frames)))
                wav.write(agent)
                events.write(json.dumps(asdict(event)) + "\n")
                unprinted.append(partial(transcript.add, event))
                while is_alone and unprinted:
                    unprinted.pop(0)()
                if task.plot:
                    timeline.add(user, agent, event)
                playback.advance(*(yield conversation, playback.frame))
            if task.plot:
                timeline.save(task.plot, plain(task.source.name))
    except DuplexError as error:
        fault = str(error)
    except (OSError, soundfile.SoundFileError) as error:
        fault = f"{task.wav}: not written ({gist(error)}). Check the disk's space."
    for show in (*unprinted, transcript.flush):
        show()
    if fault:
        complain(fault)
    return not (fault or transcript.failed)
