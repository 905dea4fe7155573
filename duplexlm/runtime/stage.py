"""One network of the tick, stepped for any set of streams as one batch.

On CUDA a step is replayed as a graph, which launches all of its kernels in one call.
"""

import copy
import logging
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn

from duplexlm._errors import gist
from duplexlm.codec.mimi import Decoder, Encoder, Streaming
from duplexlm.codec.state import StreamState
from duplexlm.runtime.pool import Pool, Stream

# Takes the inputs and the state, which it changes in place. Every tensor is batch first.
StepFunction = Callable[[list[Tensor], list[Tensor]], list[Tensor]]
# How to replay a call that was recorded without running, and where its results will then be.
Recorded = tuple[Callable[[], object], list[Tensor]]
Recorder = Callable[[Callable[[], list[Tensor]]], Recorded]

_FIRST_CAPACITY = 16
# A class's layers share their compiled code, which has a variant for each shape of weights and kind
# of batch. Past its limit, which is 8 by default, PyTorch runs the rest uncompiled.
_VARIANTS = 64
_log = logging.getLogger(__name__)


def record_on_cuda(device: torch.device, call: Callable[[], list[Tensor]]) -> Recorded:
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream(device)
    with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
        outputs = call()
    return graph.replay, outputs


class Accelerator:
    """A failure to compile or to record gives one notice, and the steps then run without."""

    def __init__(self, device: torch.device, record: Recorder) -> None:
        self.device, self.record = device, record
        self.failed: set[str] = set()

    def give_up(self, what: str, error: Exception) -> None:
        if what not in self.failed:
            _log.warning("Going on without %s, and so more slowly (%s).", what, gist(error))
        self.failed.add(what)

    def compile(self, layers: Sequence[nn.Module], trial: Callable[[], object]) -> None:
        """Fuse the work inside these stateless layers. `trial` runs them, which compiles them."""
        options: dict[str, Any] = {"dynamic": True, "recompile_limit": _VARIANTS}
        try:
            for layer in layers:
                vars(layer)["forward"] = torch.compile(layer.forward, **options)
            trial()
        except Exception as error:  # A missing compiler or a broken Triton can raise anything.
            self.give_up("compilation", error)
            for layer in layers:
                vars(layer).pop("forward", None)
            trial()


@cache
def accelerator_for(device: torch.device) -> Accelerator | None:
    return Accelerator(device, partial(record_on_cuda, device)) if device.type == "cuda" else None


class Graphed:
    """One graph for each batch size, recorded when that size first comes.

    The step must have run once already, since libraries cannot start up inside a recording.
    """

    def __init__(self, step: StepFunction, accelerator: Accelerator) -> None:
        self._step, self._accelerator, self._address = step, accelerator, 0
        self._graphs: dict[int, tuple[list[Tensor], Callable[[], object], list[Tensor]]] = {}

    def __call__(self, inputs: list[Tensor], state: list[Tensor]) -> list[Tensor]:
        accelerator, size = self._accelerator, len(inputs[0])
        if self._address != state[0].data_ptr():  # The pool has grown.
            self._address, self._graphs = state[0].data_ptr(), {}
        if size not in self._graphs and "CUDA graphs" not in accelerator.failed:
            fixed = [x.to(accelerator.device, copy=True) for x in inputs]
            try:
                self._graphs[size] = fixed, *accelerator.record(partial(self._step, fixed, state))
            except RuntimeError as error:
                accelerator.give_up("CUDA graphs", error)
        if size not in self._graphs:
            return self._step([x.to(accelerator.device) for x in inputs], state)
        fixed, replay, outputs = self._graphs[size]
        for target, x in zip(fixed, inputs, strict=True):
            target.copy_(x, non_blocking=True)
        replay()
        return outputs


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
        self.step: StepFunction = Graphed(step, accelerator) if accelerator else step
        self._pool = Pool(fresh, capacity, from_front=bool(accelerator))
        self._device = None if accelerator else fresh[0].device
        self.release, self.state_of = self._pool.release, self._pool.row_of
        self.weight_bytes, self.state_bytes = weight_bytes, sum(t.nbytes for t in fresh)

    def __call__(self, streams: Sequence[Stream], *inputs: Tensor) -> list[Tensor]:
        """Inputs and outputs have a row for each stream. Outputs hold until the next call."""
        rows, state = self._pool.take(streams)
        moved = [x.to(self._device) for x in inputs] if self._device else list(inputs)
        if rows == sorted(rows):
            return self.step(moved, state)
        order = sorted(range(len(rows)), key=rows.__getitem__)
        outputs = self.step([_pick(x, order) for x in moved], state)
        return [_pick(y, rows) for y in outputs]


def _pick(tensor: Tensor, rows: list[int]) -> Tensor:
    # Indexing with a list would wait for the GPU while the list is copied there.
    return torch.stack([tensor[row] for row in rows])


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
        return module.step(inputs[0], StreamState(state[0], state[1:tails], state[tails:]))[0]

    if not past:  # A single zero stands for each tensor.
        return step, [tensor.new_zeros(()).expand_as(tensor) for tensor in tensors]
    fresh = [tensor.zero_() for tensor in tensors]
    for frame in past:
        step([frame], fresh)
    return step, fresh
