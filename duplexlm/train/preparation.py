"""Label and encode recordings on every device. All of it is cached, and so it resumes."""

import json
import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import torch

from duplexlm._clock import FRAME_SAMPLES
from duplexlm._errors import DuplexError
from duplexlm._files import sha256_of
from duplexlm.train.corpus import read_stereo
from duplexlm.train.encoding import Encoder
from duplexlm.train.inspection import Inspected, inspect
from duplexlm.train.prepared import Labels, Prepared, key_of, labels_path, save_labels
from duplexlm.train.transcripts import AGENT, USER, Word, transcript_path
from duplexlm.train.voice.utterances import Utterances

if TYPE_CHECKING:
    from duplexlm.train.alignment import ForcedAligner
    from duplexlm.train.recognition import Recogniser

Item = TypeVar("Item")
Result = TypeVar("Result")
_MOST_CPU_WORKERS = 8
_loading = threading.Lock()  # `transformers` changes global settings while it loads.


@dataclass(frozen=True, kw_only=True)
class Recipe:
    language: str
    asr: str
    aligner: str
    agent_channel: int
    needs_users_words: bool
    mimi: Path | None
    bfloat16: bool


class Preparer:
    """One device's models, each loaded when it is first needed."""

    def __init__(self, recipe: Recipe, device: torch.device) -> None:
        self._recipe, self._device = recipe, device
        self._encoder = Encoder(device, recipe.mimi)
        self.utterances = Utterances(device, recipe.bfloat16)

    def label(self, recording: Path) -> Prepared | DuplexError:
        recipe, source = self._recipe, transcript_path(recording)
        try:
            digest, transcript = sha256_of(recording), source and sha256_of(source)
        except OSError as error:
            return DuplexError(
                f"{error.filename}: {error.strerror}. Check the path and its permissions."
            )
        given = digest, transcript, recipe.agent_channel
        # What was made with a model has a key of its own.
        keys = (
            key_of(*given),
            key_of(*given, recipe.asr, recipe.aligner, recipe.language, recipe.needs_users_words),
        )
        if not (key := next((key for key in keys if labels_path(key).exists()), None)):
            try:
                inspected = inspect(recording, recipe.agent_channel)
                labels, key = self._labels(inspected), keys[any(inspected.unworded.values())]
            except DuplexError as error:
                return error
            frames = -(-len(inspected.channels[AGENT]) // FRAME_SAMPLES)
            save_labels(key, labels, frames, inspected.transcript.agent)
        facts = json.loads(labels_path(key).read_bytes())["facts"]
        return Prepared(
            path=recording, digest=digest, key=key, agent_channel=recipe.agent_channel, **facts
        )

    def encode(self, recording: Prepared, speaker: str, bfloat16: bool) -> Path:
        channel = recording.agent_channel ^ (speaker == USER)
        return self._encoder.encoded(
            recording.digest, channel, bfloat16, lambda: read_stereo(recording.path)[channel]
        )

    def _labels(self, inspected: Inspected) -> Labels:
        transcript, words = inspected.transcript, list(inspected.transcript.words)
        speech = {speaker: inspected.speech(speaker) for speaker in (AGENT, USER)}
        for speaker, other in ((AGENT, USER), (USER, AGENT)):
            if (
                inspected.unworded.get(speaker)
                and (found := self._words(inspected, speaker)) is not None
            ):
                from duplexlm.train.recognition import worded_speech

                speech[speaker] = worded_speech(found, speech[speaker], inspected.speech(other))
                words += found
        words.sort(key=lambda word: word.start)
        return Labels.found(words, speech, transcript.actions, transcript.delegate)

    def _words(self, inspected: Inspected, speaker: str) -> list[Word] | None:
        audio, speech = inspected.channels[speaker], inspected.unworded[speaker]
        if text := " ".join(text for text, who in inspected.transcript.untimed if who == speaker):
            from duplexlm.train.alignment import require_torchaudio

            require_torchaudio(source := transcript_path(inspected.path))
            try:
                return self._aligner.words(audio, speech, text, speaker)
            except ValueError as error:
                raise DuplexError(
                    f"{source}: cannot be aligned ({error}). Check that it belongs to the audio."
                ) from error
        if speaker == AGENT or self._recipe.needs_users_words:
            return self._recogniser.words(audio, speech, speaker)
        return None

    @cached_property
    def _recogniser(self) -> "Recogniser":
        with _loading:
            from duplexlm.train.recognition import Recogniser

            return Recogniser(self._recipe.asr, self._recipe.language, self._device)

    @cached_property
    def _aligner(self) -> "ForcedAligner":
        with _loading:
            from duplexlm.train.alignment import ForcedAligner

            return ForcedAligner(self._recipe.aligner, self._device)


class Workshop:
    """A thread for each of these devices. A CPU gets one for each core."""

    def __init__(self, recipe: Recipe, devices: list[torch.device]) -> None:
        if devices[0].type == "cpu":
            devices = devices * min(torch.get_num_threads(), _MOST_CPU_WORKERS)
        self._size, self._idle = len(devices), queue.SimpleQueue[Preparer]()
        for device in devices:
            self._idle.put(Preparer(recipe, device))

    def map(
        self, work: Callable[[Preparer, Item], Result], items: Sequence[Item]
    ) -> Iterator[Result]:
        def run(item: Item) -> Result:
            preparer = self._idle.get()
            try:
                return work(preparer, item)
            finally:
                self._idle.put(preparer)

        threads, pool = torch.get_num_threads(), ThreadPoolExecutor(self._size)
        torch.set_num_threads(max(1, threads // self._size))
        try:
            yield from pool.map(run, items)
        finally:
            pool.shutdown(cancel_futures=True)
            torch.set_num_threads(threads)
