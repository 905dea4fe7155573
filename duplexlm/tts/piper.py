"""A Piper voice on ONNX Runtime, with word times from its duration predictor."""

import json
import re
import unicodedata
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import soxr

from duplexlm._clock import FRAME_SAMPLES, SAMPLE_RATE
from duplexlm._errors import DuplexError, gist
from duplexlm._files import hub_file
from duplexlm.tts.english import spoken
from duplexlm.tts.phonemes import phonemizer_for
from duplexlm.tts.speech import Speech

_DEFAULT = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
_NOISE_LENGTH = 100_003
_PAUSE_S = {".": 0.24, "!": 0.24, "?": 0.24, ",": 0.1, ";": 0.16, ":": 0.16}
_AUDIBLE = 0.01


class Piper:
    def __init__(self, voice: str = "piper", threads: int = 1) -> None:
        path = _locate(voice)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        try:
            config = json.loads(Path(f"{path}.json").read_bytes())
            self._ids: dict[str, list[int]] = config["phoneme_id_map"]
            self._rate: int = config["audio"]["sample_rate"]
            scales = [config["inference"][k] for k in ("noise_scale", "length_scale", "noise_w")]
            reads_letters = config.get("phoneme_type") == "text"
            accent = "" if reads_letters else config["espeak"]["voice"]
            self._phonemize = phonemizer_for(accent, prefers_espeak=True) if accent else _letters
            self._is_english = config.get("espeak", {}).get("voice", "").split("-")[0] == "en"
            graph = _with_durations_and_noise_input(path)
            self._session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
        except Exception as error:  # protobuf and ONNX Runtime share no narrower base class
            raise DuplexError(
                f"{path}: not a usable Piper voice ({gist(error)}). --voice takes `native`, "
                "`piper` or a voice's .onnx file, with its .onnx.json beside it."
            ) from error
        self._fixed_inputs = {"scales": np.array(scales, np.float32)}
        if any(i.name == "sid" for i in self._session.get_inputs()):
            self._fixed_inputs["sid"] = np.zeros(1, np.int64)

    def render(self, text: str, seed: int = 0, before: str = "", after: str = "") -> Speech:
        words = text.split()
        readings = spoken(words) if self._is_english else words
        sounds = [self._phonemize(reading) for reading in readings]
        if not any(sounds):
            return Speech(np.zeros(0, np.float32), [])
        pad = self._ids["_"]
        ids, first_ids = [*self._ids["^"], *pad], []
        for reading, sound in zip(readings, sounds, strict=True):
            first_ids.append(len(ids))
            gap = " " if len(first_ids) < len(words) else ""
            for symbol in unicodedata.normalize("NFD", sound) + _punctuation(reading) + gap:
                ids += self._ids[symbol] + pad if symbol in self._ids else []
        ids += self._ids["$"]
        inputs = self._fixed_inputs | {
            "input": np.array([ids], np.int64),
            "input_lengths": np.array([len(ids)], np.int64),
            "noise": np.random.default_rng(seed).standard_normal(_NOISE_LENGTH, np.float32),
        }
        raw, *_, durations = self._session.run(None, inputs)
        audio = soxr.resample(raw.ravel(), self._rate, SAMPLE_RATE)
        audio *= 0.5 / max(np.abs(audio).max(), 1e-3)

        id_starts = np.append(0, durations.cumsum()) * len(audio) / durations.sum()
        audible = np.flatnonzero(np.abs(audio) > _AUDIBLE)
        begin, end = max(0, audible[0] - 480), audible[-1] + 960
        starts = (id_starts[first_ids].clip(begin, audible[-1]) - begin) / SAMPLE_RATE
        audio = audio[begin:end]
        pause = int(_PAUSE_S.get(_punctuation(words[-1]), 0) * SAMPLE_RATE)
        audio = np.pad(audio, (0, pause + -(len(audio) + pause) % FRAME_SAMPLES))
        return Speech(audio, list(zip(words, starts.tolist(), strict=True)))


def piper_voice(voice: str) -> str:
    """The Piper voice that goes with a value of --voice."""
    is_personaplex = Path(voice).suffix.lower() in (".pt", ".wav", ".flac", ".ogg", ".opus", ".mp3")
    return (
        "piper" if is_personaplex or re.fullmatch(r"auto|native|(NAT|VAR)[FM]\d", voice) else voice
    )


def _locate(voice: str) -> Path:
    if voice != "piper":
        return Path(voice)
    hub_file("rhasspy/piper-voices", f"{_DEFAULT}.json")
    return hub_file("rhasspy/piper-voices", _DEFAULT)


def _letters(word: str) -> str:
    return word.casefold().strip(".,;:!?")


def _punctuation(word: str) -> str:
    mark = re.search(r"([.,;:!?])[\"'”’)]*$", word)
    return mark[1] if mark else ""


def _with_durations_and_noise_input(path: Path) -> bytes:
    """Expose each phoneme's length, and replace the graph's own random numbers with an input."""
    model = onnx.load_model_from_string(path.read_bytes())
    graph, make = model.graph, onnx.helper.make_node
    graph.input.append(onnx.helper.make_tensor_value_info("noise", onnx.TensorProto.FLOAT, [None]))
    for name, value in {"noise/0": 0, "noise/1": 1, "noise/length": _NOISE_LENGTH}.items():
        graph.initializer.append(onnx.numpy_helper.from_array(np.array(value, np.int64), name))
    for node in list(graph.node):
        out = node.output[0]
        if node.op_type == "Ceil":
            graph.output.append(onnx.ValueInfoProto(name=out))
        elif node.op_type == "RandomNormalLike":
            graph.node.extend([
                make("Shape", node.input, [f"{out}/shape"]),
                make("Size", node.input, [f"{out}/size"]),
                make("Range", ["noise/0", f"{out}/size", "noise/1"], [f"{out}/count"]),
                make("Mod", [f"{out}/count", "noise/length"], [f"{out}/index"]),
                make("Gather", ["noise", f"{out}/index"], [f"{out}/flat"]),
            ])  # fmt: skip
            node.CopyFrom(make("Reshape", [f"{out}/flat", f"{out}/shape"], [out]))
    return bytes(model.SerializeToString())
