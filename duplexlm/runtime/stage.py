"""One part of the tick, stepped for any set of streams as one batch."""

import copy
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from duplexlm.codec.mimi import Decoder, Encoder, Streaming
from duplexlm.codec.state import State
from duplexlm.runtime.exported import Exported
from duplexlm.runtime.graphs import Accelerator, Graphed, StepFunction, accelerator_for
from duplexlm.runtime.parts import Part, load_part
from duplexlm.runtime.pool import Pool, Stream

_FIRST_CAPACITY = 16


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
        self.release = self._pool.release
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
    if exported:
        graph = Exported(part, fast, checkpoint)
        return Stage(*streaming_step(graph, graph.example), weight_bytes=graph.weight_bytes)
    module, example = load_part(part, checkpoint)
    if fast and device.type == "cuda" and isinstance(module, Encoder | Decoder):
        to_bfloat16(module)
    step = streaming_step(module.to(device), example.to(device))
    weight_bytes = sum(weight.nbytes for weight in module.parameters())
    return Stage(*step, accelerator_for(device), weight_bytes=weight_bytes)


def to_bfloat16(codec: Encoder | Decoder) -> None:
    """All but the codebooks, whose nearest entries are too close to tell apart in it."""
    quantizer = copy.deepcopy(codec.quantizer)
    codec.to(torch.bfloat16).quantizer = quantizer


def streaming_step(module: Streaming, example: Tensor) -> tuple[StepFunction, list[Tensor]]:
    """Its step and a fresh state. This runs it once."""
    _, used = module.step(example)
    tails = 1 + len(used.tails)

    def step(inputs: list[Tensor], state: list[Tensor]) -> list[Tensor]:
        return module.step(inputs[0], State(state[0], state[1:tails], state[tails:]))[0]

    # A single zero stands for each tensor.
    return step, [t.new_zeros(()).expand_as(t) for t in (used.position, *used.tails, *used.rings)]
