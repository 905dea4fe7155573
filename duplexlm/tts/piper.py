"""A Piper voice on ONNX Runtime, with word times from its duration predictor."""

import json
import re
import unicodedata
from pathlib import Path

import numpy as np
import onnx
import soxr
from numpy.typing import NDArray

from duplexlm._clock import SAMPLE_RATE, Audio
from duplexlm._errors import DuplexError, gist
from duplexlm._files import hub_file
from duplexlm.tts.phonemes import phonemizer_for
from duplexlm.tts.pronunciation import Pronouncer, Pronunciations
from duplexlm.tts.waveform import WaveformVoice, onnx_session

_VOICES = "rhasspy/piper-voices"
_NOISE_LENGTH = 100_003


class Piper(WaveformVoice):
    def __init__(
        self, voice: str = "piper", threads: int = 1, pronunciations: Pronunciations | None = None
    ) -> None:
        """`voice` is `piper`, `piper:NAME` or an .onnx file."""
        path = locate_piper(voice)
        try:
            config = json.loads(Path(f"{path}.json").read_bytes())
            self._ids: dict[str, list[int]] = config["phoneme_id_map"]
            self._rate: int = config["audio"]["sample_rate"]
            scales = [config["inference"][k] for k in ("noise_scale", "length_scale", "noise_w")]
            self._scales = np.array(scales, np.float32)
            accent = (config.get("espeak") or {"voice": ""})["voice"]
            self._session = onnx_session(_with_durations_and_noise_input(path), threads)
        except Exception as error:  # protobuf and ONNX Runtime share no narrower base class
            raise DuplexError(
                f"{path}: not a usable Piper voice ({gist(error)}). --voice takes `native`, "
                "`piper:NAME`, `kokoro:NAME`, or a Piper .onnx file with its .onnx.json beside it."
            ) from error
        reads_letters = config.get("phoneme_type") == "text" or not accent
        phonemize = None if reads_letters else phonemizer_for(accent, prefers_espeak=True)
        self._pronouncer = Pronouncer(accent.split("-")[0], phonemize, pronunciations)

    def _ids_of(self, sounds: str) -> list[int]:
        symbols = filter(self._ids.__contains__, unicodedata.normalize("NFD", sounds))
        return [i for symbol in symbols for i in self._ids[symbol] + self._ids["_"]]

    def _synthesise(self, ids: list[int], seed: int, speed: float) -> tuple[Audio, NDArray]:
        opening = self._ids_of("^")
        ids = [*opening, *ids, *self._ids["$"]]
        inputs = {
            "input": np.array([ids], np.int64),
            "input_lengths": np.array([len(ids)], np.int64),
            "scales": self._scales / np.array([1, speed, 1], np.float32),
            "noise": np.random.default_rng(seed).standard_normal(_NOISE_LENGTH, np.float32),
        }
        if any(i.name == "sid" for i in self._session.get_inputs()):
            inputs["sid"] = np.zeros(1, np.int64)
        raw, *_, durations = self._session.run(None, inputs)
        audio = soxr.resample(raw.ravel(), self._rate, SAMPLE_RATE)
        starts = np.append(0, durations.cumsum()) * len(audio) / durations.sum()
        return audio, starts[len(opening) :]


def piper_voice(voice: str) -> str:
    """The Piper voice that goes with a value of --voice."""
    is_personaplex = Path(voice).suffix.lower() in (".pt", ".wav", ".flac", ".ogg", ".opus", ".mp3")
    is_other = is_personaplex or re.fullmatch(r"auto|(native|kokoro)(:.*)?|(NAT|VAR)[FM]\d", voice)
    return "piper" if is_other else voice


def locate_piper(voice: str) -> Path:
    name = "piper:en_US-ljspeech-medium" if voice == "piper" else voice
    if not name.startswith("piper:"):
        return Path(voice)
    if not (parts := re.fullmatch(r"piper:((([a-z]+)_[A-Z]+)-(\w+)-(\w+))", name)):
        raise DuplexError(
            f"{voice}: not the name of a Piper voice. Name one from {_VOICES} on the hub, such "
            "as piper:en_US-john-medium."
        )
    file = parts.expand(r"\3/\2/\4/\5/\1.onnx")
    hub_file(_VOICES, f"{file}.json")
    return hub_file(_VOICES, file)


def _with_durations_and_noise_input(path: Path) -> onnx.ModelProto:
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
    return model
