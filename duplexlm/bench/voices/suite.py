"""Have each voice say the texts, judge the sound, and keep both on disk."""

import json
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

import jiwer
import numpy as np
import torch
import transformers
from safetensors.torch import load_file

from duplexlm import _defaults
from duplexlm._clock import FRAME_SAMPLES, Audio, ticks
from duplexlm._errors import DuplexError
from duplexlm._files import sha256_of
from duplexlm.asr.whisper import Whisper
from duplexlm.bench.answers.marking import normalised
from duplexlm.bench.archive import archived
from duplexlm.bench.catalog import SystemCatalog
from duplexlm.bench.results import Figure, Table, ratio, resampled
from duplexlm.bench.voices.dnsmos import DNSMOS
from duplexlm.codec.weights import load_decoder
from duplexlm.model.source import find, locate
from duplexlm.tts.native.files import has_voice
from duplexlm.tts.piper import piper_voice
from duplexlm.tts.voices import is_native

TEXTS, TEACHER_CODES = (Path(__file__).with_name(n) for n in ("texts.json", "teacher.safetensors"))
_JUDGE = "openai/whisper-base"
_decoder = cache(load_decoder)
_LONGEST = ticks(30)  # all that Whisper hears


@dataclass(frozen=True, kw_only=True)
class Said:
    voice: str
    kind: str
    text: str
    heard: str
    dnsmos: float
    recording: Path


def read_texts(limit: int | None = None) -> list[tuple[str, str]]:
    """Each with its kind. `limit` counts those of each kind."""
    kinds = json.loads(TEXTS.read_bytes())
    return [(kind, text) for kind, texts in kinds.items() for text in texts[:limit]]


@torch.inference_mode()
def teachers_reading(text: str) -> Audio:
    (audio,), _ = _decoder().step(load_file(TEACHER_CODES)[text][None].long())
    return audio[0].numpy()


class VoiceSuite:
    """Every checkpoint's own voice, then Piper's or Kokoro's, then the teacher through Mimi."""

    def __init__(self, checkpoints: list[str], catalog: SystemCatalog, limit: int | None) -> None:
        self._texts, self._catalog = read_texts(limit), catalog
        large = [name for name in checkpoints if find(name).config.is_moshi]
        voice = catalog.loading["voice"]
        own = voice if is_native(voice) else "native"
        self._voices = [(n, own) for n in checkpoints if n in large or has_voice(locate(n))]
        small = next((name for name in checkpoints if name not in large), _defaults.MODEL)
        self._voices.append((small, voice if voice.startswith("kokoro") else piper_voice(voice)))

    def __len__(self) -> int:
        return len(self._texts) * (len(self._voices) + 1)

    def run(self, folder: Path) -> Iterator[Said]:
        for name, voice in self._voices:
            loading = self._catalog.loading | {"voice": voice, "llm": "none", "llm_model": None}
            with closing(SystemCatalog(loading, self._catalog.options)) as catalog:
                label = name if is_native(voice) else Path(voice).stem
                yield from self._judge(
                    label, catalog.settings(name), partial(_say, catalog, name), folder
                )
        yield from self._judge(
            "teacher through Mimi", sha256_of(TEACHER_CODES), teachers_reading, folder
        )

    @cached_property
    def _judges(self) -> tuple[Whisper, DNSMOS]:
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        return Whisper(_JUDGE, "en", torch.device("cpu")), DNSMOS()

    def _judge(
        self, voice: str, identity: object, say: Callable[[str], Audio], folder: Path
    ) -> Iterator[Said]:
        def record(text: str) -> tuple[Audio, object]:
            audio, (whisper, dnsmos) = say(text).clip(-1, 1), self._judges
            heard = whisper.transcribe(audio, shorten=False)
            return audio, {"heard": heard, "dnsmos": dnsmos.score(audio)}

        def read(kind: str, text: str, path: Path, notes: Any) -> Said:
            return Said(voice=voice, kind=kind, text=text, recording=path, **notes)

        for kind, text in self._texts:
            yield archived(
                folder, (identity, text), partial(record, text), partial(read, kind, text)
            )


def _say(catalog: SystemCatalog, name: str, text: str) -> Audio:
    """In a conversation with a silent user, as `--say` would."""
    frames: list[Audio] = []
    with catalog.model(name).conversation(**catalog.options, say=text) as conversation:
        while not frames or (not conversation.idle and len(frames) < _LONGEST):
            audio, event = conversation.step(np.zeros(FRAME_SAMPLES, np.float32))
            if event.error:
                raise DuplexError(event.error)
            frames.append(audio)
    return np.concatenate(frames)


def tabulate_voices(everything: list[Said]) -> list[Table]:
    rows: dict[str, dict[str, Figure]] = {}
    for kind, voice in dict.fromkeys((said.kind, said.voice) for said in everything):
        some = [said for said in everything if (said.kind, said.voice) == (kind, voice)]
        rows.setdefault(f"{kind}: word error", {})[voice] = _word_error(some)
        if kind == "Sentences":
            rows.setdefault(f"{kind}: DNSMOS P.808", {})[voice] = _opinion(some)
    return [Table("Voices", rows)] if rows else []


def _words(text: str, kind: str) -> str:
    """Digits count one by one, however they are grouped."""
    plain = normalised(text)
    return " ".join(filter(str.isdigit, plain.replace("one", "1"))) if kind == "Digits" else plain


def _word_error(some: list[Said]) -> Figure:
    pairs = [(_words(said.text, said.kind), _words(said.heard, said.kind)) for said in some]
    edits = [jiwer.process_words(*pair) for pair in pairs]
    errors = [edit.substitutions + edit.deletions + edit.insertions for edit in edits]
    words = [len(text.split()) for text, _ in pairs]
    return resampled(ratio(errors, words, unit="rate"), len(some))


def _opinion(some: list[Said]) -> Figure:
    scores, count = np.array([said.dnsmos for said in some]), len(some)
    figure = Figure(value=None, unit="opinion", of=count)
    return resampled((lambda draws: draws @ scores / count, figure), count)
