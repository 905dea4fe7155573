"""Kokoro-82M's English voices on ONNX Runtime, with word times from its duration predictor."""

import json
import re
from pathlib import Path

import numpy as np
import onnx
from numpy.typing import NDArray

from duplexlm._clock import Audio
from duplexlm._errors import DuplexError, gist
from duplexlm._files import hub_file
from duplexlm.tts.phonemes import phonemizer_for
from duplexlm.tts.pronunciation import Pronouncer, Pronunciations
from duplexlm.tts.waveform import WaveformVoice, onnx_session

_MODEL = "onnx-community/Kokoro-82M-v1.0-ONNX"
_DURATIONS = "/encoder/Clip_output_0"
_STEP_SAMPLES = 600  # One unit of those durations.
_EARLY_STEPS = 3  # Its sound runs ahead of its durations.
_MOST_IDS = 510  # A voice's file has a style vector for each length up to this.
# From eSpeak's phonemes to the ones that Kokoro was trained on.
_BOTH = {"ʔn̩": "tᵊn", "n̩": "ᵊn", "aɪ": "I", "aʊ": "W", "eɪ": "A", "ɔɪ": "Y", "dʒ": "ʤ", "tʃ": "ʧ",
         "r": "ɹ", "x": "k"}  # fmt: skip
_AMERICAN = _BOTH | {"oʊ": "O", "ɚ": "əɹ", "ɜːɹ": "ɜɹ", "ɜː": "ɜɹ", "ː": "", "o": "ɔ", "ɾ": "T",
                     "ʔ": "t"}  # fmt: skip
_BRITISH = _BOTH | {"əʊ": "Q", "eə": "ɛː", "iə": "ɪə"}


class Kokoro(WaveformVoice):
    def __init__(
        self, voice: str, threads: int = 1, pronunciations: Pronunciations | None = None
    ) -> None:
        """`voice` is a name on the hub, such as `af_heart`, or a .bin file."""
        path = _locate(voice)
        try:
            self._styles = np.fromfile(path, "<f4", _MOST_IDS * 256 + 1).reshape(_MOST_IDS, 1, 256)
            if not (np.abs(self._styles) < 100).all():
                raise ValueError("its numbers are out of range")
        except (OSError, ValueError) as error:
            raise DuplexError(
                f"{path}: not a Kokoro voice ({gist(error)}). Use a .bin file from the folder "
                f"`voices` of {_MODEL}."
            ) from error
        is_british = path.name.startswith(("bf_", "bm_"))
        self._respellings = _BRITISH if is_british else _AMERICAN
        phonemize = phonemizer_for("en" if is_british else "en-us")
        self._pronouncer = Pronouncer("en", phonemize, pronunciations)
        self._ids = json.loads(hub_file(_MODEL, "tokenizer.json").read_bytes())["model"]["vocab"]
        model = onnx.load(hub_file(_MODEL, "onnx/model.onnx"))
        model.graph.output.append(onnx.ValueInfoProto(name=_DURATIONS))
        self._session = onnx_session(model, threads)

    def _ids_of(self, sounds: str) -> list[int]:
        for ours, theirs in self._respellings.items():
            sounds = sounds.replace(ours, theirs)
        return [self._ids[symbol] for symbol in sounds if symbol in self._ids]

    def _synthesise(self, ids: list[int], seed: int, speed: float) -> tuple[Audio, NDArray]:
        if len(ids) > _MOST_IDS:
            spaces = [n for n, i in enumerate(ids[:_MOST_IDS]) if n and i == self._ids[" "]]
            cut = max(spaces, default=_MOST_IDS)
            head, head_starts = self._synthesise(ids[:cut], seed, speed)
            tail, tail_starts = self._synthesise(ids[cut:], seed, speed)
            return np.append(head, tail), np.append(head_starts[:-1], tail_starts + len(head))
        inputs = {
            "input_ids": np.array([[0, *ids, 0]], np.int64),
            "style": self._styles[len(ids) - 1],
            "speed": np.array([speed], np.float32),
        }
        audio, durations = self._session.run(None, inputs)
        return audio.ravel(), (durations.cumsum()[:-1] - _EARLY_STEPS) * _STEP_SAMPLES


def _locate(voice: str) -> Path:
    if voice.lower().endswith(".bin"):
        return Path(voice).expanduser()
    if not re.fullmatch(r"[ab][fm]_[a-z]+", voice):
        raise DuplexError(
            f"kokoro:{voice}: not one of Kokoro's English voices. Name one such as af_heart, "
            "am_michael or bf_emma, or give a voice's .bin file."
        )
    return hub_file(_MODEL, f"voices/{voice}.bin")
