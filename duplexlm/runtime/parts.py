"""The networks of the tick, and the files that define each."""

import hashlib
from pathlib import Path
from typing import Literal

import torch
from torch import Tensor

from duplexlm._clock import FRAME_SAMPLES
from duplexlm.codec.mimi import CODEBOOKS, Decoder, Encoder
from duplexlm.codec.vectors import code_vectors
from duplexlm.codec.weights import load_decoder, load_encoder, weights_path
from duplexlm.model.checkpoint import load_checkpoint
from duplexlm.runtime.temporal import Temporal
from duplexlm.tts.native import voice
from duplexlm.tts.native.depth import Depth

Part = Literal["encoder", "temporal", "depth", "decoder"]
Network = Encoder | Temporal | Depth | Decoder

_MIMI = ["codec/layers.py", "codec/mimi.py", "codec/state.py", "codec/weights.py"]
_SOURCES = {
    "temporal": ["model/lm.py", "model/transformer.py", "model/endings.py", "runtime/temporal.py"],
    "depth": ["tts/native/depth.py", "tts/native/block.py"],
}
_WEIGHTS = {"temporal": ("config.json", "model.safetensors"), "depth": voice.FILES}


def load_part(part: Part, checkpoint: Path) -> tuple[Network, Tensor]:
    """The module, and one frame of input for one stream."""
    if part == "encoder":
        return load_encoder(), torch.zeros(1, FRAME_SAMPLES)
    if part == "decoder":
        return load_decoder(), torch.zeros(1, 1, CODEBOOKS, dtype=torch.long)
    if part == "temporal":
        temporal = Temporal(load_checkpoint(checkpoint, code_vectors).lm)
        return temporal.requires_grad_(False).eval(), torch.zeros(1, 1, sum(temporal.widths))
    loaded = voice.load_voice(checkpoint)
    return loaded.depth, torch.zeros(1, 1, loaded.config.plan_width)


def fingerprint(part: Part, checkpoint: Path) -> str:
    """Changes with the definition and the weights, so that a stale export is never used."""
    sources = [Path(__file__).parents[1] / name for name in _SOURCES.get(part, _MIMI)]
    digest = hashlib.sha256(weights_path().parent.name.encode())
    for path in sources + [checkpoint / name for name in _WEIGHTS.get(part, ())]:
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]
