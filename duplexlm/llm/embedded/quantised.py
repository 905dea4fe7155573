"""Run a Llama-shaped LLM's 8-bit graph on ONNX Runtime."""

from typing import Any

import numpy as np
import onnxruntime
import torch
from onnxruntime import OrtValue
from torch import Tensor

_GROWTH = 256
Arrays = list[np.ndarray]


class QuantisedNetwork:
    """Its state is each layer's keys and values, [1, heads, room, head width], written in place."""

    def __init__(self, tensors: dict[str, Tensor], facts: dict[str, Any]) -> None:
        self._embeddings, self._scale = tensors["embeddings"], facts["scale"]
        self.most_tokens, self._shape = facts["most_tokens"], facts["heads"]
        self._names = facts["state"]
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 3
        options.add_session_config_entry("session.force_spinning_stop", "1")
        options.add_session_config_entry("session.use_device_allocator_for_initializers", "1")
        names = [name for name in tensors if name.startswith("matrix")]
        matrices = [OrtValue.ortvalue_from_numpy(tensors[name].numpy()) for name in names]
        options.add_external_initializers(names, matrices)
        graph = tensors["graph"].numpy().tobytes()
        self._session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])

    def copy(self, state: Arrays | None, length: int, room: int = 0) -> Arrays:
        heads, width = self._shape
        shape = (1, heads, min(max(length, room) + _GROWTH, self.most_tokens), width)
        arrays = [np.zeros(shape, np.float32) for _ in self._names]
        for new, old in zip(arrays, state or (), strict=False):
            new[:, :, :length] = old[:, :, :length]
        return arrays

    def can_rewind(self, state: Arrays) -> bool:
        return True

    def feed(self, state: Arrays, start: int, tokens: list[int], kept: int) -> Tensor:
        if (end := start + len(tokens)) > state[0].shape[2]:
            state[:] = self.copy(state, start, end)
        binding = self._session.io_binding()
        inputs = {
            "x": (self._embeddings[tokens].float() * self._scale).numpy()[None],
            "last": np.array([end - 1], np.int32),
            "total": np.array(end, np.int32),
            "first_kept": np.array([-kept]),
        }
        for name, array in inputs.items():
            binding.bind_cpu_input(name, array)
        binding.bind_output("logits")
        for name, array in zip(self._names, state, strict=True):
            place = ("cpu", 0, np.float32, array.shape, array.ctypes.data)
            binding.bind_input(name, *place)
            binding.bind_output(f"new_{name}", *place)
        self._session.run_with_iobinding(binding)
        return torch.from_numpy(binding.get_outputs()[0].numpy()[0].copy())
