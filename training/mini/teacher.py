"""Kokoro as the native voice's teacher: speech with word times."""

import json
import re
from itertools import accumulate
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch

from duplexlm._clock import SAMPLE_RATE, Audio
from duplexlm._files import hub_file
from duplexlm.tts.phonemes import phonemizer_for
from training.mini.vocoder import INPUTS, Vocoder

Timed = tuple[str, float, float]

_VOICE = "af_heart"
_STEP_S = 600 / SAMPLE_RATE  # One unit of Kokoro's durations.
_DURATIONS = "/encoder/Clip_output_0"
# From eSpeak's American phonemes to the ones that Kokoro was trained on.
_RESPELLINGS = {
    "ʔn̩": "tᵊn", "n̩": "ᵊn", "aɪ": "I", "aʊ": "W", "eɪ": "A", "oʊ": "O", "ɔɪ": "Y", "dʒ": "ʤ",
    "tʃ": "ʧ", "ɚ": "əɹ", "ɜːɹ": "ɜɹ", "ɜː": "ɜɹ", "ː": "", "o": "ɔ", "ɾ": "T", "ʔ": "t", "r": "ɹ",
    "x": "k",
}  # fmt: skip


class Teacher:
    def __init__(self, pack: Path, bfloat16: bool) -> None:
        model = onnx.load(hub_file("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"))
        for name, rank in ((_DURATIONS, 2), *((name, 3) for name in INPUTS)):
            shape = [1, *[None] * (rank - 1)]
            info = onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)
            model.graph.value_info.append(info)
        parts = onnx.utils.Extractor(model)
        front = parts.extract_model(["input_ids", "style", "speed"], [_DURATIONS, *INPUTS])
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self._front = onnxruntime.InferenceSession(front.SerializeToString(), options)
        self._vocoder = Vocoder(model.graph, torch.bfloat16 if bfloat16 else torch.float32)
        self._ids = json.loads((pack / "voices/vocab.json").read_bytes())
        self.voices = {path.stem: path for path in sorted((pack / "voices").glob("*.bin"))}
        self._phonemize = phonemizer_for("en-us")

    def say(
        self,
        words: list[str],
        speed: float = 0.95,
        voice: str = _VOICE,
        phonemes: list[str] | None = None,
    ) -> tuple[Audio, list[Timed]]:
        """`words` are written as they are spoken: no digits or symbols."""
        sounds = [self._spell(each) for each in phonemes or map(self._phonemize, words)]
        marks = [re.search(r"([.,;:!?]?)\W*$", word) for word in words]
        pieces = [
            sound + [self._ids[c] for c in (mark[1] if mark else "") + " "]
            for sound, mark in zip(sounds, marks, strict=True)
        ]
        audio, durations = self._render([i for piece in pieces for i in piece][:-1], voice, speed)
        at = (np.append(0, durations.cumsum()) * _STEP_S).round(3).tolist()
        firsts = accumulate(map(len, pieces), initial=1)
        return audio, [
            (word, at[first], at[first + len(sound)])
            for word, sound, first in zip(words, sounds, firsts, strict=False)
            if sound
        ]

    def pronounce(self, phonemes: str, voice: str, speed: float) -> Audio:
        return self._render([self._ids[c] for c in phonemes if c in self._ids], voice, speed)[0]

    def _render(self, ids: list[int], voice: str, speed: float) -> tuple[Audio, Audio]:
        """The sound, and each id's duration."""
        style = np.fromfile(self.voices[voice], "<f4").reshape(510, 1, 256)[len(ids)]
        feed = {"input_ids": [[0, *ids, 0]], "style": style, "speed": np.array([speed], "f")}
        durations, *features = self._front.run(None, feed)
        audio = self._vocoder(*map(torch.tensor, [*features, style[0, :128]]))
        return audio.numpy().clip(-1, 1), durations

    def _spell(self, phonemes: str) -> list[int]:
        for ours, theirs in _RESPELLINGS.items():
            phonemes = phonemes.replace(ours, theirs)
        return [self._ids[letter] for letter in phonemes if letter in self._ids]
