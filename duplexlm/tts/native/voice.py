"""A native voice, and its two files in a checkpoint: voice.json and voice.safetensors."""

from dataclasses import asdict
from pathlib import Path

from torch import nn

from duplexlm._errors import DuplexError
from duplexlm._files import copy_file
from duplexlm.codec.weights import load_quantizer
from duplexlm.model.stored import StoredFormat
from duplexlm.tts.native.config import VoiceConfig
from duplexlm.tts.native.depth import Depth
from duplexlm.tts.native.planner import Planner

FILES = CONFIG_FILE, WEIGHTS_FILE = "voice.json", "voice.safetensors"
_FAULT = "its voice is not whole ({}). Copy both of its files again, or use --voice piper."
_STORED = StoredFormat(CONFIG_FILE, WEIGHTS_FILE, 1, _FAULT)


class VoiceModel(nn.Module):
    def __init__(self, config: VoiceConfig) -> None:
        super().__init__()
        self.config, self.planner, self.depth = config, Planner(config), Depth(config)

    def save(self, folder: Path) -> None:
        weights = {name: weight.half() for name, weight in self.state_dict().items()}
        _STORED.write(folder, {"voice": asdict(self.config)}, weights)


def has_voice(folder: Path) -> bool:
    return any((folder / name).exists() for name in FILES)


def copy_voice(source: Path, out: Path) -> None:
    for name in FILES[::-1]:
        copy_file(source / name, out / name)


def resolve_voice(voice: str, folder: Path) -> str:
    """`auto` is the checkpoint's own voice if it has one, and else Piper's."""
    if voice == "auto":
        voice = "native" if has_voice(folder) else "piper"
    if voice == "native":
        read_voice(folder)  # A fault shows here, and not inside a child process.
    return voice


def spoken_language(voice: str, folder: Path) -> str | None:
    """Of a resolved voice. A file of the user's is taken on trust."""
    if voice == "native":
        return str(_STORED.read_config(folder)["voice"].get("language", "en"))
    kind, _, name = voice.partition(":")
    if kind == "piper" and name:
        return name.partition("_")[0]
    return "en" if kind in ("piper", "kokoro") else None


def load_voice(folder: Path) -> VoiceModel:
    voice = read_voice(folder)
    voice.depth.use_codebooks(load_quantizer().centroids)
    return voice


def read_voice(folder: Path) -> VoiceModel:
    """Without Mimi's codebooks, which the planner does not need."""
    if not has_voice(folder):
        raise DuplexError(f"{folder}: this model has no voice of its own. Use --voice piper.")
    with _STORED.checking(folder):
        voice = VoiceModel(VoiceConfig(**_STORED.read_config(folder)["voice"]))
        voice.load_state_dict(_STORED.read_weights(folder))
    return voice.requires_grad_(False).eval()
