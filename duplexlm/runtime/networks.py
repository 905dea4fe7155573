"""The networks of `mini`'s tick in PyTorch: to export them, and to run them on a GPU."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import torch
from numpy.typing import NDArray
from torch import Tensor

from duplexlm._clock import FRAME_SAMPLES
from duplexlm._device import has_bfloat16
from duplexlm.codec.mimi import Decoder, Encoder
from duplexlm.codec.vectors import code_vectors, no_code_vectors, silent_latent
from duplexlm.codec.weights import load_decoder, load_encoder
from duplexlm.model.checkpoint import load_checkpoint
from duplexlm.model.drafts import listener_of
from duplexlm.model.listener import Listener
from duplexlm.runtime.exported import PRIMING_FRAMES, Part
from duplexlm.runtime.pool import Stream
from duplexlm.runtime.stage import Stage, accelerator_for, streaming_step, to_bfloat16
from duplexlm.runtime.temporal import Temporal
from duplexlm.tts.native import voice
from duplexlm.tts.native.depth import Depth

Network = Encoder | Temporal | Depth | Decoder


def load_part(part: Part, checkpoint: Path) -> tuple[Network, Tensor]:
    """The module, and one silent frame of input for one stream."""
    if part == "encoder":
        return load_encoder(), torch.zeros(1, FRAME_SAMPLES)
    if part == "decoder":
        return load_decoder(), silent_latent()
    if part == "temporal":
        temporal = Temporal(load_checkpoint(checkpoint, code_vectors).lm)
        if temporal.lm.config.audio_input == "vectors":
            temporal.lm.audio.fold()
        return temporal.requires_grad_(False).eval(), torch.zeros(1, 1, sum(temporal.widths))
    loaded = voice.load_voice(checkpoint)
    return loaded.depth, torch.zeros(1, 1, loaded.config.plan_width)


def load_listener(folder: Path) -> Listener:
    checkpoint = load_checkpoint(folder, no_code_vectors)
    return listener_of(checkpoint.lm, checkpoint.tokenizer)


class TorchStage(Stage):
    """It runs as an `Exported` does."""

    @torch.inference_mode()
    def __init__(self, part: Part, fast: bool, checkpoint: Path, device_name: str) -> None:
        device = torch.device(device_name)
        module, example = load_part(part, checkpoint)
        rounds = fast and device.type == "cuda" and has_bfloat16(device)
        if rounds and isinstance(module, Encoder | Decoder):
            to_bfloat16(module)
        past = [example := example.to(device)] * PRIMING_FRAMES.get(part, 0)
        step, fresh = streaming_step(module.to(device), example, past)
        weight_bytes = sum(weight.nbytes for weight in module.parameters())
        super().__init__(step, fresh, accelerator_for(device), weight_bytes=weight_bytes)

    @torch.inference_mode()
    def run(self, streams: Sequence[Stream], x: NDArray) -> list[NDArray]:
        return [y.cpu().numpy() for y in self(streams, torch.from_numpy(x))]


@contextmanager
def one_thread() -> Iterator[None]:
    """A second thread would wait for the core that the worker is using."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
