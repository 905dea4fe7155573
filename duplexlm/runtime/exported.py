"""The networks of the tick, and their steps on ONNX Runtime, exported on first use."""

import ast
import hashlib
import logging
import re
import subprocess
import threading
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from typing import Literal

import torch
from filelock import FileLock
from torch import Tensor

from duplexlm._child import python_command
from duplexlm._clock import FRAME_SAMPLES
from duplexlm._errors import DuplexError
from duplexlm._files import cache_folder
from duplexlm.codec.layers import WIDTH
from duplexlm.codec.mimi import Decoder, Encoder, Step, Streaming
from duplexlm.codec.vectors import code_vectors
from duplexlm.codec.weights import load_decoder, load_encoder, weights_path
from duplexlm.model.checkpoint import load_checkpoint
from duplexlm.model.products import cpu_session, largest_weight
from duplexlm.runtime.temporal import Temporal
from duplexlm.tts.native import files, voice
from duplexlm.tts.native.depth import Depth

Part = Literal["encoder", "temporal", "depth", "decoder"]
Network = Encoder | Temporal | Depth | Decoder

_PACKAGE = Path(__file__).parents[1]
_MIMI = ["codec/layers.py", "codec/mimi.py", "codec/state.py", "codec/weights.py"]
_SOURCES = {
    "temporal": ["model/lm.py", "model/transformer.py", "model/endings.py", "runtime/temporal.py"],
    "depth": ["tts/native/depth.py", "tts/native/block.py"],
}
_WEIGHTS = {"temporal": ("config.json", "model.safetensors"), "depth": files.FILES}
_log = logging.getLogger(__name__)
_parsing = threading.Lock()  # Early releases of Python 3.11 fail if two threads parse at once.


def load_part(part: Part, checkpoint: Path) -> tuple[Network, Tensor]:
    """The module, and one frame of input for one stream."""
    if part == "encoder":
        return load_encoder(), torch.zeros(1, FRAME_SAMPLES)
    if part == "decoder":
        return load_decoder(), torch.zeros(1, 1, WIDTH)
    if part == "temporal":
        temporal = Temporal(load_checkpoint(checkpoint, code_vectors).lm)
        return temporal.requires_grad_(False).eval(), torch.zeros(1, 1, sum(temporal.widths))
    loaded = voice.load_voice(checkpoint)
    return loaded.depth, torch.zeros(1, 1, loaded.config.plan_width)


def fingerprint(part: Part, checkpoint: Path) -> str:
    """Changes with the definition and the weights, so that a stale export is never used."""
    digest = hashlib.sha256(weights_path().parent.name.encode())
    for name in _SOURCES.get(part, _MIMI):
        digest.update(_code_of(_PACKAGE / name))
    for name in _WEIGHTS.get(part, ()):
        digest.update((checkpoint / name).read_bytes())
    return digest.hexdigest()[:16]


@cache
def _code_of(source: Path) -> bytes:
    """Without its comments, docstrings, imports and layout, none of which changes a graph."""
    with _parsing:
        code = ast.unparse(ast.parse(source.read_bytes()))
    return re.sub(r'(?m)^ *("""(?s:.*?)"""|(import|from) .*)?\n', "", code + "\n").encode()


def graph_file(part: Part, fast: bool, checkpoint: Path) -> Path:
    """The temporal step takes the decisions and is small, so it is never rounded."""
    path = exact = cache_folder() / f"{part}-{fingerprint(part, checkpoint)}-2.onnx"
    if fast and part != "temporal":
        rounding = hashlib.sha256(_code_of(_PACKAGE / "model/onnx_int8.py")).hexdigest()[:8]
        path = exact.with_stem(f"{exact.stem}-{rounding}-{largest_weight()}")
    if not path.exists():
        with ExitStack() as stack:
            with suppress(OSError):  # The export names a folder that cannot be written to.
                stack.enter_context(FileLock(exact.with_suffix(".lock")))
            if not path.exists():  # Another process may have made it meanwhile.
                _export(part, checkpoint, exact, path)
    return path


def _export(part: Part, checkpoint: Path, exact: Path, path: Path) -> None:
    _log.info("Preparing the %s step for this machine. This takes a few seconds, once.", part)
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
        try:
            # A second thread makes the tick wait for a core that the background work is using.
            self._session = cpu_session(str(path), threads=1)
        except Exception as error:  # ONNX Runtime's errors share no narrower base class.
            raise DuplexError(f"{path}: damaged. Delete it, and it is made again.") from error
        self.weight_bytes = int(self._session.get_modelmeta().description)
        # The export leaves out the position, input 1, of a network that does not read it.
        self._inputs = {int(i.name.removeprefix("input_")): i for i in self._session.get_inputs()}
        first = self._inputs[0]
        self._shapes = [i.shape[1:] for n, i in self._inputs.items() if n > 1]
        self._tails = sum(len(shape) == 2 for shape in self._shapes)
        self.ring_length = self._shapes[-1][1]  # Rings come last, if there are any.
        self.example = torch.zeros(1, *first.shape[1:])

    def forward(
        self, x: Tensor, position: Tensor, tails: list[Tensor], rings: list[Tensor]
    ) -> Step:
        past = tails + rings or [torch.zeros(len(x), *shape) for shape in self._shapes]
        tensors = [x, position, *past]
        feed = {each.name: tensors[n].numpy() for n, each in self._inputs.items()}
        results = [torch.from_numpy(array) for array in self._session.run(None, feed)]
        outputs, new = results[: -len(past)], results[-len(past) :]
        return outputs, new[: self._tails], new[self._tails :]
