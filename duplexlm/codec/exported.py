"""Mimi's step on ONNX Runtime, exported from the PyTorch modules on first use."""

import hashlib
import logging
import subprocess
from pathlib import Path
from typing import Literal

import onnxruntime
import torch
from torch import Tensor

from duplexlm._child import python_command
from duplexlm._clock import FRAME_SAMPLES
from duplexlm._errors import DuplexError
from duplexlm._files import atomic, cache_folder
from duplexlm.codec.mimi import CODEBOOKS, Decoder, Encoder, Step, Streaming
from duplexlm.codec.weights import load_decoder, load_encoder, weights_path

_log = logging.getLogger(__name__)


class Exported(Streaming):
    """Steps like the module it came from, on any number of streams and frames."""

    def __init__(self, name: Literal["encoder", "decoder"]) -> None:
        path = cache_folder() / f"mimi-{name}-{_fingerprint()}.onnx"
        if not path.exists():
            _log.info("Exporting Mimi's %s to ONNX. This takes a minute, once.", name)
            # In a child, since the exporter keeps half a gigabyte after it has finished.
            command = python_command(__name__, "_export", name, str(path))
            export = subprocess.run(command, capture_output=True, errors="replace", check=False)
            if export.returncode:
                cause = export.stderr.strip().rpartition("\n")[2] or f"exit {export.returncode}"
                raise DuplexError(
                    f"{path}: the export failed ({cause}). It needs 2 GB of memory and 200 MB of "
                    "disk; set DUPLEXLM_CACHE to use another folder."
                )
        options = onnxruntime.SessionOptions()
        # A second thread makes the tick wait for a core that the background work is using.
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        self._inputs = self._session.get_inputs()

    def forward(
        self, x: Tensor, position: Tensor, tails: list[Tensor], rings: list[Tensor]
    ) -> Step:
        past = tails + rings or [torch.zeros(len(x), *i.shape[1:]) for i in self._inputs[2:]]
        feed = {i.name: t.numpy() for i, t in zip(self._inputs, [x, position, *past], strict=True)}
        results = [torch.from_numpy(array) for array in self._session.run(None, feed)]
        outputs, new = results[: -len(past)], results[-len(past) :]
        return outputs, [t for t in new if t.ndim == 3], [t for t in new if t.ndim == 4]


def encoder_on(device: torch.device) -> Streaming:
    return Exported("encoder") if device.type == "cpu" else load_encoder().to(device)


def _fingerprint() -> str:
    """Changes with the definition and the weights, so that a stale export is never used."""
    digest = hashlib.sha256(weights_path().parent.name.encode())
    for name in ("layers.py", "mimi.py", "state.py", "weights.py"):
        digest.update(Path(__file__).with_name(name).read_bytes())
    return digest.hexdigest()[:16]


def _export(name: str, path: str) -> None:
    module: Encoder | Decoder
    if name == "encoder":
        module, example = load_encoder(), torch.zeros(2, 3 * FRAME_SAMPLES)
    else:
        module, example = load_decoder(), torch.zeros(2, 3, CODEBOOKS, dtype=torch.long)
    _, state = module.step(example)
    tails = [tail.clone() for tail in state.tails]
    any_size = torch.export.Dim.DYNAMIC
    rows = {0: any_size}
    shapes = ({0: any_size, 1: any_size}, rows, [rows] * len(tails), [rows] * len(state.rings))
    inputs = (example, state.position, tails, state.rings)
    program = torch.onnx.export(module, inputs, dynamic_shapes=shapes, verbose=False)
    assert program is not None
    with atomic(Path(path)) as partial:
        program.save(partial, external_data=False)
