"""A native voice, and its two files in a checkpoint: voice.json and voice.safetensors."""

import json
from dataclasses import asdict
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import nn

from duplexlm._errors import DuplexError, gist
from duplexlm._files import atomic, copy_file
from duplexlm.codec.weights import load_quantizer
from duplexlm.tts.native.config import VoiceConfig
from duplexlm.tts.native.depth import Depth
from duplexlm.tts.native.planner import Planner

FORMAT_VERSION = 1
FILES = CONFIG_FILE, WEIGHTS_FILE = "voice.json", "voice.safetensors"


class VoiceModel(nn.Module):
    def __init__(self, config: VoiceConfig) -> None:
        super().__init__()
        self.config, self.planner, self.depth = config, Planner(config), Depth(config)

    def save(self, folder: Path) -> None:
        config = {"format_version": FORMAT_VERSION, "voice": asdict(self.config)}
        files = {
            WEIGHTS_FILE: save({k: v.cpu().half() for k, v in self.state_dict().items()}),
            CONFIG_FILE: (json.dumps(config, indent=2, ensure_ascii=False) + "\n").encode(),
        }
        for name, content in files.items():
            with atomic(folder / name) as partial:
                partial.write_bytes(content)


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
        return str(json.loads((folder / CONFIG_FILE).read_bytes())["voice"].get("language", "en"))
    return "en" if voice == "piper" else None


def load_voice(folder: Path) -> VoiceModel:
    voice = read_voice(folder)
    voice.depth.use_codebooks(load_quantizer().centroids)
    return voice


def load_planner(folder: Path) -> Planner:
    return read_voice(folder).planner


def read_voice(folder: Path) -> VoiceModel:
    """Without Mimi's codebooks, which the planner does not need."""
    if not has_voice(folder):
        raise DuplexError(f"{folder}: this model has no voice of its own. Use --voice piper.")
    try:
        saved = json.loads((folder / CONFIG_FILE).read_bytes())
        if saved["format_version"] > FORMAT_VERSION:
            raise DuplexError(
                f"{folder}: its voice is in format {saved['format_version']}, but this duplexlm "
                f"reads up to {FORMAT_VERSION}. Upgrade duplexlm."
            )
        voice = VoiceModel(VoiceConfig(**saved["voice"]))
        voice.load_state_dict(load_file(folder / WEIGHTS_FILE))
    except (OSError, ValueError, KeyError, TypeError, RuntimeError, SafetensorError) as error:
        raise DuplexError(
            f"{folder}: its voice is not whole ({gist(error)}). Copy {CONFIG_FILE} and "
            f"{WEIGHTS_FILE} again from where it was trained, or use --voice piper."
        ) from error
    return voice.requires_grad_(False).eval()


Voice = VoiceModel
