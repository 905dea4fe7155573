"""A network's step on ONNX Runtime, exported on first use and then cached."""

import logging
import subprocess
from contextlib import ExitStack, suppress
from pathlib import Path

import onnxruntime
import torch
from filelock import FileLock
from torch import Tensor

from duplexlm._child import python_command
from duplexlm._errors import DuplexError
from duplexlm._files import cache_folder, sha256_of
from duplexlm.codec.mimi import Step, Streaming
from duplexlm.runtime import int8
from duplexlm.runtime.parts import Part, fingerprint

_log = logging.getLogger(__name__)


def graph_file(part: Part, fast: bool, checkpoint: Path) -> Path:
    """The temporal step takes the decisions and is small, so it is never rounded."""
    path = exact = cache_folder() / f"{part}-{fingerprint(part, checkpoint)}-1.onnx"
    if fast and part != "temporal":
        rounding = f"{sha256_of(Path(int8.__file__))[:8]}-{int8.largest_weight()}"
        path = exact.with_stem(f"{exact.stem}-{rounding}")
    if not path.exists():
        with ExitStack() as stack:
            with suppress(OSError):  # The export names a folder that cannot be written to.
                stack.enter_context(FileLock(exact.with_suffix(".lock")))
            if not path.exists():  # Another process may have made it meanwhile.
                _export(part, checkpoint, exact, path)
    return path


def _export(part: Part, checkpoint: Path, exact: Path, path: Path) -> None:
    _log.info("Preparing the %s step for this machine. This takes half a minute, once.", part)
    # In a child, since the exporter keeps half a gigabyte after it has finished.
    arguments = map(str, (part, checkpoint, exact, path))
    command = python_command("duplexlm.runtime.export", "build", *arguments)
    build = subprocess.run(command, capture_output=True, errors="replace", check=False)
    if build.returncode:
        cause = build.stderr.strip().rpartition("\n")[2] or f"exit {build.returncode}"
        raise DuplexError(
            f"{path}: the export failed ({cause}). It needs 3 GB of memory and 600 MB of disk; "
            "set DUPLEXLM_CACHE to use another folder."
        )


class Exported(Streaming):
    """Steps like the module it came from, on any number of streams."""

    def __init__(self, part: Part, fast: bool = False, checkpoint: Path = Path()) -> None:
        path = graph_file(part, fast, checkpoint)
        options = onnxruntime.SessionOptions()
        # A second thread makes the tick wait for a core that the background work is using.
        options.intra_op_num_threads = 1
        try:
            self._session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        except Exception as error:  # ONNX Runtime's errors share no narrower base class.
            raise DuplexError(f"{path}: damaged. Delete it, and it is made again.") from error
        self.weight_bytes = int(self._session.get_modelmeta().description)
        first, _, *past = inputs = self._session.get_inputs()
        self._names, self._shapes = [i.name for i in inputs], [i.shape[1:] for i in past]
        self._tails = sum(len(shape) == 2 for shape in self._shapes)
        self.ring_length = self._shapes[-1][1]  # Rings come last, if there are any.
        dtype = torch.long if "int64" in first.type else torch.float32
        self.example = torch.zeros(1, *first.shape[1:], dtype=dtype)

    def forward(
        self, x: Tensor, position: Tensor, tails: list[Tensor], rings: list[Tensor]
    ) -> Step:
        past = tails + rings or [torch.zeros(len(x), *shape) for shape in self._shapes]
        feed = {name: t.numpy() for name, t in zip(self._names, [x, position, *past], strict=True)}
        results = [torch.from_numpy(array) for array in self._session.run(None, feed)]
        outputs, new = results[: -len(past)], results[-len(past) :]
        return outputs, new[: self._tails], new[self._tails :]
