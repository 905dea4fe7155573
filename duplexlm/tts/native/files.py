"""A native voice's two files in a checkpoint: voice.json and voice.safetensors."""

from pathlib import Path

from duplexlm._errors import DuplexError
from duplexlm._files import copy_file
from duplexlm.model.stored import StoredFormat
from duplexlm.tts.native.config import VoiceConfig

FILES = CONFIG_FILE, WEIGHTS_FILE = "voice.json", "voice.safetensors"
_FAULT = "its voice is not whole ({}). Copy both of its files again, or use --voice piper."
STORED = StoredFormat(CONFIG_FILE, WEIGHTS_FILE, 2, _FAULT)


def has_voice(folder: Path) -> bool:
    return any((folder / name).exists() for name in FILES)


def copy_voice(source: Path, out: Path) -> None:
    for name in FILES[::-1]:
        copy_file(source / name, out / name)


def read_voice_config(folder: Path) -> VoiceConfig:
    if not has_voice(folder):
        raise DuplexError(f"{folder}: this model has no voice of its own. Use --voice piper.")
    with STORED.checking(folder):
        return VoiceConfig(**STORED.read_config(folder)["voice"])
