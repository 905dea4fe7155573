"""Label recordings and encode them with Mimi, on every device. All of it is cached."""

import hashlib
import json
import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
import torch.nn.functional as F
from safetensors.torch import save_file
from torch import Tensor

from duplexlm import _defaults
from duplexlm._clock import FRAME_SAMPLES, Audio, samples
from duplexlm._errors import DuplexError
from duplexlm._files import atomic, cache_folder, sha256_of
from duplexlm._language import name_of
from duplexlm.codec.mimi import Streaming
from duplexlm.codec.weights import load_encoder
from duplexlm.model.prosody import prosody_of
from duplexlm.train.activity import Span
from duplexlm.train.completions import CompletionReader
from duplexlm.train.corpus import Inspected, inspect, read_stereo
from duplexlm.train.dataset import Encoded
from duplexlm.train.floor import Floor, find_floor
from duplexlm.train.prepared import Labels, Prepared, key_of, labels_path, save_labels
from duplexlm.train.transcripts import AGENT, USER, Word, transcript_path
from duplexlm.train.voice.utterances import VoiceEncoder, VoiceUtterance, utterances_of
from duplexlm.train.word_times import ForcedAligner, Recogniser, require_torchaudio, worded_speech

Item = TypeVar("Item")
Done = TypeVar("Done")
_MOST_CPU_WORKERS = 8
_loading = threading.Lock()  # `transformers` changes global settings while it loads.
_ENCODED_VERSION = 1
_CHUNK_FRAMES = 12  # Larger chunks fall out of the processor's cache and run slower.
_BFLOAT16_CHUNK_FRAMES = 48


@dataclass(frozen=True, kw_only=True)
class PreparationConfig:
    language: str
    asr: str | None
    aligner: str
    agent_channel: int
    needs_users_words: bool
    mimi: Path | None  # a model's own file of the codec
    bfloat16: bool
    completion: Path | None = None  # the checkpoint whose head reads the user's words
    takes_earlier_labels: bool = False  # from when every language's default was Whisper base


@dataclass(frozen=True)
class Said:
    """One turn or backchannel of a user's."""

    audio: Audio
    speech: list[Span]
    is_turn: bool


class Preparer:
    """One device's models, each loaded when it is first needed."""

    def __init__(self, config: PreparationConfig, device: torch.device) -> None:
        self._config, self._device = config, device

    def label(self, recording: Path) -> Prepared | DuplexError:
        config, source = self._config, transcript_path(recording)
        try:
            digest, transcript = sha256_of(recording), source and sha256_of(source)
        except OSError as error:
            fix = "Check the path and its permissions."
            return DuplexError(f"{error.filename}: {error.strerror}. {fix}")
        given = digest, transcript, config.agent_channel
        others = config.aligner, config.language, config.needs_users_words
        # What was made with a model has a key of its own.
        keys = [key_of(*given), key_of(*given, config.asr, *others)]
        keys += [key_of(*given, _defaults.ASR, *others)] * config.takes_earlier_labels
        if not (key := next((key for key in keys if labels_path(key).exists()), None)):
            try:
                inspected = inspect(recording, config.agent_channel)
                labels, key = self._labels(inspected), keys[any(inspected.unworded.values())]
            except DuplexError as error:
                return error
            frames = -(-len(inspected.channels[AGENT]) // FRAME_SAMPLES)
            save_labels(key, labels, frames, inspected.transcript.agent)
        facts = json.loads(labels_path(key).read_bytes())["facts"]
        return Prepared(recording, digest, key, config.agent_channel, **facts)

    def encode(self, recording: Prepared, speaker: str, bfloat16: bool) -> Path:
        """The file of its `codes` [T, K] and `latents` [T, D]. bfloat16 changes some codes."""
        return self._encoded(*_channel(recording, speaker), bfloat16)

    def prosody(self, recording: Prepared) -> Path:
        return _prosody_file(*_channel(recording, USER))

    def alone(self, said: Said) -> Encoded:
        """As a recording in which the agent replies a second later, unheard."""
        audio, end = np.pad(said.audio, samples(1)), said.speech[-1][1] + 1
        digest, bfloat16 = hashlib.sha256(audio.tobytes()).hexdigest(), self._config.bfloat16
        speech, frames = [(a + 1, b + 1) for a, b in said.speech], len(audio) // FRAME_SAMPLES
        span, key = [(speech[0][0], end)], key_of(digest, speech, said.is_turn)
        floor = Floor(span * said.is_turn, span * (not said.is_turn), [(end + 1, end + 2)], [])
        save_labels(key, Labels([], {AGENT: [], USER: speech}, floor, []), frames, "")
        codes = self._encoded(digest[:32], lambda: audio, bfloat16)
        prepared = Prepared(Path(), digest, key, 0, frames, "", 0, 0)
        return Encoded(prepared, codes, None, prosody=_prosody_file(digest[:32], lambda: audio))

    def readings(self, recording: Prepared) -> Path | None:
        return self._reader.file_of(recording) if self._config.completion else None

    def transcribe(self, audio: Audio) -> str:
        return self._recogniser.whisper.transcribe(audio[: samples(30)], shorten=False)

    def utterances(self, recording: Prepared) -> list[VoiceUtterance]:
        return utterances_of(recording, lambda: self._voice_encoder, self._config.bfloat16)

    def _encoded(self, name: str, audio: Callable[[], Audio], bfloat16: bool) -> Path:
        name += self._mimi_variant + "-bfloat16" * bfloat16
        return _cached(name, lambda: self._encode(torch.from_numpy(audio()), bfloat16))

    @torch.inference_mode()
    def _encode(self, audio: Tensor, bfloat16: bool) -> dict[str, Tensor]:
        whole, state, outputs = F.pad(audio, (0, -len(audio) % FRAME_SAMPLES))[None], None, []
        frames = _BFLOAT16_CHUNK_FRAMES if bfloat16 or self._device.type != "cpu" else _CHUNK_FRAMES
        with torch.autocast(self._device.type, torch.bfloat16, enabled=bfloat16):
            for chunk in whole.split(frames * FRAME_SAMPLES, 1):
                output, state = self._mimi.step(chunk.to(self._device), state)
                outputs.append(output)
        codes, latents = (torch.cat(parts, dim=1)[0].cpu() for parts in zip(*outputs, strict=True))
        return {"codes": codes.short(), "latents": latents.half()}

    def _labels(self, inspected: Inspected) -> Labels:
        transcript, words = inspected.transcript, list(inspected.transcript.words)
        speech = {speaker: inspected.speech(speaker) for speaker in (AGENT, USER)}
        for speaker, other in ((AGENT, USER), (USER, AGENT)):
            found = self._words(inspected, speaker) if inspected.unworded.get(speaker) else None
            if found is not None:
                speech[speaker] = worded_speech(found, speech[speaker], inspected.speech(other))
                words += found
        words.sort(key=lambda word: word.start)
        floor = find_floor(speech[AGENT], speech[USER], transcript.actions)
        return Labels(words, speech, floor, transcript.delegate, transcript.partials)

    def _words(self, inspected: Inspected, speaker: str) -> list[Word] | None:
        audio, speech = inspected.channels[speaker], inspected.unworded[speaker]
        if text := " ".join(text for text, who in inspected.transcript.untimed if who == speaker):
            require_torchaudio(source := transcript_path(inspected.path))
            try:
                return self._aligner.words(audio, speech, text, speaker)
            except ValueError as error:
                raise DuplexError(
                    f"{source}: cannot be aligned ({error}). Check that it belongs to the audio."
                ) from error
        if speaker == AGENT and not self._config.asr:
            raise DuplexError(
                f"{inspected.path}: has no transcript, and Whisper does not know "
                f"{name_of(self._config.language)}. Add one, or give --asr a Whisper that does."
            )
        if self._config.asr and (speaker == AGENT or self._config.needs_users_words):
            return self._recogniser.words(audio, speech, speaker)
        return None

    @cached_property
    def _mimi(self) -> Streaming:
        return load_encoder(self._config.mimi).to(self._device)

    @cached_property
    def _voice_encoder(self) -> VoiceEncoder:
        return VoiceEncoder(self._device, self._config.bfloat16)

    @cached_property
    def _mimi_variant(self) -> str:
        return f"-{sha256_of(self._config.mimi)[:16]}" if self._config.mimi else ""

    @cached_property
    def _recogniser(self) -> Recogniser:
        assert self._config.asr
        with _loading:
            return Recogniser(self._config.asr, self._config.language, self._device)

    @cached_property
    def _reader(self) -> CompletionReader:
        assert self._config.completion
        with _loading:
            return CompletionReader(self._config.completion)

    @cached_property
    def _aligner(self) -> ForcedAligner:
        with _loading:
            return ForcedAligner(self._config.aligner, self._device)


def _channel(recording: Prepared, speaker: str) -> tuple[str, Callable[[], Audio]]:
    """Its name in the cache, and how to read it."""
    number = recording.agent_channel ^ (speaker == USER)
    return f"{recording.digest[:32]}-{number}", lambda: read_stereo(recording.path)[number].copy()


def _cached(name: str, make: Callable[[], dict[str, Tensor]]) -> Path:
    path = cache_folder() / f"encoded-v{_ENCODED_VERSION}" / f"{name}.safetensors"
    if not path.exists():
        with atomic(path) as partial:
            save_file(make(), partial)
    return path


def _prosody_file(name: str, audio: Callable[[], Audio]) -> Path:
    def measure() -> dict[str, Tensor]:
        whole = np.pad(heard := audio(), (0, -len(heard) % FRAME_SAMPLES))
        step = _BFLOAT16_CHUNK_FRAMES * FRAME_SAMPLES
        rows = [prosody_of(whole[start : start + step]) for start in range(0, len(whole), step)]
        return {"prosody": torch.from_numpy(np.concatenate(rows)).half()}

    return _cached(f"{name}-prosody", measure)


class PreparerPool:
    """A thread for each of these devices. A CPU gets one for each core."""

    def __init__(self, config: PreparationConfig, devices: list[torch.device]) -> None:
        if devices[0].type == "cpu":
            devices = devices * min(torch.get_num_threads(), _MOST_CPU_WORKERS)
        self._size, self._idle = len(devices), queue.SimpleQueue[Preparer]()
        for device in devices:
            self._idle.put(Preparer(config, device))

    def map(self, work: Callable[[Preparer, Item], Done], items: Sequence[Item]) -> Iterator[Done]:
        def run(item: Item) -> Done:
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
