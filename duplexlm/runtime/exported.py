"""The networks of the tick on ONNX Runtime, exported on first use.

Nothing here imports PyTorch, which would cost the tick's process a second and 200 MB.
"""

import ast
import hashlib
import json
import logging
import re
import subprocess
import threading
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from typing import Literal

import numpy as np
import onnxruntime
from filelock import FileLock
from numpy.typing import NDArray
from sentencepiece import SentencePieceProcessor

from duplexlm._child import python_command
from duplexlm._errors import DuplexError
from duplexlm._files import cache_folder, hub_file
from duplexlm.codec.codes import MIMI
from duplexlm.model.listener import Listener
from duplexlm.model.products import cpu_session, largest_weight
from duplexlm.model.source import CHECKPOINT, CONFIG, TOKENIZER, WEIGHTS, Source
from duplexlm.runtime.pool import Pool, Stream
from duplexlm.tts.native import files as voice

Part = Literal["encoder", "temporal", "depth", "decoder"]
Graph = Part | Literal["words"]
# A decoder that has never heard silence starts with a click, which can pass for a word.
PRIMING_FRAMES = {"decoder": 3}
BAD_INPUT = 3  # the exporter's exit status if the checkpoint is at fault

_PACKAGE = Path(__file__).parents[1]
_MIMI = ["codec/layers.py", "codec/mimi.py", "codec/state.py", "codec/weights.py", "codec/codes.py"]
_LM = [f"model/{name}.py" for name in ("lm", "memory", "transformer", "words", "streams")]
_SOURCES = {
    "temporal": [*_LM, "runtime/temporal.py"],
    "words": [*_LM, "model/drafts.py", "model/moves.py"],
    "depth": ["tts/native/depth.py", "tts/native/block.py"],
}
_WEIGHTS = {
    "temporal": (CONFIG, WEIGHTS),
    "words": (CONFIG, WEIGHTS, TOKENIZER),
    "depth": voice.FILES,
}
_CAPACITY = 1  # A pool grows as it must. Spare rows would take memory, in huge pages.
_log = logging.getLogger(__name__)
_parsing = threading.Lock()  # Early releases of Python 3.11 fail if two threads parse at once.


class ExportError(DuplexError):
    """The network is sound, so it can still run in PyTorch."""


def fingerprint(part: Graph, checkpoint: Path) -> str:
    """Changes with the definition and the weights, so that a stale export is never used."""
    digest = hashlib.sha256(hub_file(*MIMI).parent.name.encode())
    for name in _SOURCES.get(part, _MIMI):
        digest.update(_code_of(_PACKAGE / name))
    with (voice.STORED if part == "depth" else CHECKPOINT).checking(checkpoint):
        for name in _WEIGHTS.get(part, ()):
            digest.update((checkpoint / name).read_bytes())
    return digest.hexdigest()[:16]


@cache
def _code_of(source: Path) -> bytes:
    """Without its comments, docstrings, imports and layout, none of which changes a graph."""
    with _parsing:
        code = ast.unparse(ast.parse(source.read_bytes()))
    return re.sub(r'(?m)^ *("""(?s:.*?)"""|(import|from) .*)?\n', "", code + "\n").encode()


def graph_file(part: Graph, fast: bool, checkpoint: Path) -> Path:
    """The transformer takes the decisions and is small, so it is never rounded."""
    path = cache_folder() / f"{part}-{fingerprint(part, checkpoint)}-3.onnx"
    if fast := fast and part not in ("temporal", "words"):
        rounding = hashlib.sha256(_code_of(_PACKAGE / "model/onnx_int8.py")).hexdigest()[:8]
        path = path.with_stem(f"{path.stem}-{rounding}-{largest_weight()}")
    if not path.exists():
        with ExitStack() as stack:
            with suppress(OSError):  # The export names a folder that cannot be written to.
                stack.enter_context(FileLock(path.with_suffix(".lock")))
            if not path.exists():  # Another process may have made it meanwhile.
                _export(part, checkpoint, path, fast)
    return path


def _export(part: Graph, checkpoint: Path, path: Path, fast: bool) -> None:
    _log.info("Preparing the %s step for this machine. This takes a few seconds, once.", part)
    # In a child, since the exporter keeps half a gigabyte after it has finished.
    arguments = map(str, (part, checkpoint, path, "fast" if fast else "exact"))
    command = python_command("duplexlm.runtime.export", "build", *arguments)
    build = subprocess.run(command, capture_output=True, errors="replace", check=False)
    if build.returncode:
        cause = build.stderr.strip().rpartition("\n")[2] or f"exit {build.returncode}"
        if build.returncode == BAD_INPUT:
            raise DuplexError(cause)
        raise ExportError(
            f"{path}: the export failed ({cause}). It needs 3 GB of memory and 400 MB of disk; "
            "set DUPLEXLM_CACHE to use another folder."
        )


def _open(path: Path) -> onnxruntime.InferenceSession:
    try:
        # A second thread makes the tick wait for a core that the background work is using.
        return cpu_session(str(path), threads=1)
    except Exception as error:  # ONNX Runtime's errors share no narrower base class.
        raise DuplexError(f"{path}: damaged. Delete it, and it is made again.") from error


def exported_listener(folder: Path) -> Listener:
    session = _open(graph_file("words", False, folder))
    tokenizer = SentencePieceProcessor(model_proto=(folder / TOKENIZER).read_bytes())

    def read(*inputs: NDArray) -> list[NDArray]:
        return session.run(None, {f"input_{n}": each for n, each in enumerate(inputs)})

    return Listener(Source(str(folder), folder).config, tokenizer, read)


class Exported:
    """One network, stepped for any set of streams as one batch, as `StreamState` would."""

    def __init__(self, part: Part, fast: bool = False, checkpoint: Path = Path()) -> None:
        self._session = _open(graph_file(part, fast, checkpoint))
        facts = json.loads(self._session.get_modelmeta().description)
        # The export leaves out the position, input 1, of a network that does not read it.
        inputs = {int(i.name.removeprefix("input_")): i for i in self._session.get_inputs()}
        self._names = {n: each.name for n, each in inputs.items()}
        shapes = [(1, *each.shape[1:]) for n, each in inputs.items() if n > 1]
        fresh = [np.zeros(1, np.int64), *(np.zeros(shape, np.float32) for shape in shapes)]
        self.step = self._step
        for _ in range(PRIMING_FRAMES.get(part, 0)):
            self.step([np.array(facts["silence"], np.float32)], fresh)
        self._pool = Pool(fresh, _CAPACITY)
        self.release = self._pool.release
        self.weight_bytes, self.state_bytes = facts["weight_bytes"], sum(t.nbytes for t in fresh)
        self.run([Stream()], np.array(facts["silence"], np.float32))  # The first call is slow.

    def run(self, streams: Sequence[Stream], x: NDArray) -> list[NDArray]:
        """The input and the outputs have a row for each stream."""
        rows, state = self._pool.take(streams)
        return [y[rows] for y in self.step([x[np.argsort(rows)]], state)]

    def _step(self, inputs: list[NDArray], state: list[NDArray]) -> list[NDArray]:
        given, (position, *past) = [*inputs, *state], state
        results = self._session.run(None, {name: given[n] for n, name in self._names.items()})
        rows, steps = np.arange(len(position))[:, None], 0
        for old, new in zip(past, results[-len(past) :], strict=True):
            if old.ndim == 3:  # a tail
                old[:] = new
                continue
            if not steps:
                slots = (position[:, None] + np.arange(steps := new.shape[2])) % old.shape[2]
            old[rows, :, slots] = new.swapaxes(1, 2)
        position += steps
        return results[: -len(past)]
