"""Replay a step as a CUDA graph, which launches all of its kernels in one call."""

import logging
from collections.abc import Callable, Sequence
from functools import cache, partial

import torch
from torch import Tensor, nn

from duplexlm._errors import gist

# Takes the inputs and the state, which it changes in place. Every tensor is batch first.
StepFunction = Callable[[list[Tensor], list[Tensor]], list[Tensor]]
# Records a call without running it. Returns how to run it, and where its results will then be.
Recorder = Callable[[Callable[[], list[Tensor]]], tuple[Callable[[], object], list[Tensor]]]

_log = logging.getLogger(__name__)


def record_on_cuda(
    device: torch.device, call: Callable[[], list[Tensor]]
) -> tuple[Callable[[], object], list[Tensor]]:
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
        try:
            for layer in layers:
                vars(layer)["forward"] = torch.compile(layer.forward, dynamic=True)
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
