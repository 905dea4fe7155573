"""A native voice's two networks."""

from dataclasses import asdict, replace
from pathlib import Path

from torch import nn

from duplexlm.codec.weights import load_quantizer
from duplexlm.tts.native.config import VoiceConfig
from duplexlm.tts.native.depth import Depth
from duplexlm.tts.native.files import STORED, read_voice_config
from duplexlm.tts.native.planner import Planner


class VoiceModel(nn.Module):
    def __init__(self, config: VoiceConfig) -> None:
        super().__init__()
        self.config, self.planner, self.depth = config, Planner(config), Depth(config)

    def save(self, folder: Path) -> None:
        """In format 1 if it has one speaker, so that older versions read it."""
        weights = {name: weight.half() for name, weight in self.state_dict().items()}
        config, stored = asdict(self.config), STORED
        if not self.config.speakers:
            del config["speakers"]
            stored = replace(STORED, version=1)
        stored.write(folder, {"voice": config}, weights)


def load_voice(folder: Path) -> VoiceModel:
    voice = VoiceModel(read_voice_config(folder))
    with STORED.checking(folder):
        voice.load_state_dict(STORED.read_weights(folder))
    voice.depth.use_codebooks(load_quantizer())
    return voice.requires_grad_(False).eval()


def load_planner(folder: Path) -> Planner:
    planner = Planner(read_voice_config(folder))
    with STORED.checking(folder):
        planner.load_state_dict(STORED.read_weights(folder, "planner"))
    return planner.requires_grad_(False).eval()
