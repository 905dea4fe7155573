"""One part of the tick, stepped for any set of streams as one batch."""

import copy
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from duplexlm.codec.mimi import SILENCE, Decoder, Encoder, Streaming
from duplexlm.codec.state import State
from duplexlm.runtime.exported import Exported
from duplexlm.runtime.graphs import Accelerator, Graphed, StepFunction, accelerator_for
from duplexlm.runtime.parts import Part, load_part
from duplexlm.runtime.pool import Pool, Stream

_FIRST_CAPACITY = 16
_PRIMING_FRAMES = 3


class Stage:
    """`fresh` is the state of one new stream. With an accelerator, `step` must have run before."""

    def __init__(
        self,
        step: StepFunction,
        fresh: list[Tensor],
        accelerator: Accelerator | None = None,
        capacity: int = _FIRST_CAPACITY,
        weight_bytes: int = 0,
    ) -> None:
        self._step = Graphed(step, accelerator) if accelerator else step
        self._pool = Pool(fresh, capacity, from_front=bool(accelerator))
        self._device = None if accelerator else fresh[0].device
        self.release, self.state_of = self._pool.release, self._pool.row_of
        self.weight_bytes, self.state_bytes = weight_bytes, sum(t.nbytes for t in fresh)

    def __call__(self, streams: Sequence[Stream], *inputs: Tensor) -> list[Tensor]:
        """Inputs and outputs have a row for each stream. Outputs hold until the next call."""
        rows, state = self._pool.take(streams)
        moved = [x.to(self._device) for x in inputs] if self._device else list(inputs)
        if rows == sorted(rows):
            return self._step(moved, state)
        order = sorted(range(len(rows)), key=rows.__getitem__)
        outputs = self._step([_pick(x, order) for x in moved], state)
        return [_pick(y, rows) for y in outputs]


def _pick(tensor: Tensor, rows: list[int]) -> Tensor:
    # Indexing with a list would wait for the GPU while the list is copied there.
    return torch.stack([tensor[row] for row in rows])


@torch.inference_mode()
def streaming_stage(
    part: Part, checkpoint: Path, device: torch.device, fast: bool, exported: bool
) -> Stage:
    network: Streaming
    if exported:
        network = Exported(part, fast, checkpoint)
        example, weight_bytes = network.example, network.weight_bytes
    else:
        module, example = load_part(part, checkpoint)
        if fast and device.type == "cuda" and isinstance(module, Encoder | Decoder):
            to_bfloat16(module)
        network, weight_bytes = module.to(device), sum(w.nbytes for w in module.parameters())
    # A decoder that has never heard silence starts with a click, which can pass for a word.
    past = [torch.tensor([[SILENCE]], device=device)] * _PRIMING_FRAMES if part == "decoder" else []
    step, fresh = streaming_step(network, example.to(device), past)
    return Stage(step, fresh, accelerator_for(device), weight_bytes=weight_bytes)


def to_bfloat16(codec: Encoder | Decoder) -> None:
    """All but the codebooks, whose nearest entries are too close to tell apart in it."""
    quantizer = copy.deepcopy(codec.quantizer)
    codec.to(torch.bfloat16).quantizer = quantizer


def streaming_step(
    module: Streaming, example: Tensor, past: Sequence[Tensor] = ()
) -> tuple[StepFunction, list[Tensor]]:
    """Its step, which this runs once, and the state of a stream that has had only `past`."""
    _, used = module.step(example)
    tensors, tails = [used.position, *used.tails, *used.rings], 1 + len(used.tails)

    def step(inputs: list[Tensor], state: list[Tensor]) -> list[Tensor]:
        return module.step(inputs[0], State(state[0], state[1:tails], state[tails:]))[0]

    if not past:  # A single zero stands for each tensor.
        return step, [tensor.new_zeros(()).expand_as(tensor) for tensor in tensors]
    fresh = [tensor.zero_() for tensor in tensors]
    for frame in past:
        step([frame], fresh)
    return step, fresh
