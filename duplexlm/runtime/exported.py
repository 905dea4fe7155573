"""A streaming module's step on ONNX Runtime, exported from its PyTorch definition on first use."""

import hashlib
import logging
import subprocess
from pathlib import Path
from typing import Literal

import onnx
import onnxruntime
import torch
from torch import Tensor

from duplexlm._child import python_command
from duplexlm._clock import FRAME_SAMPLES
from duplexlm._errors import DuplexError
from duplexlm._files import atomic, cache_folder, sha256_of
from duplexlm.codec.mimi import CODEBOOKS, Decoder, Encoder, Step, Streaming
from duplexlm.codec.weights import load_decoder, load_encoder, weights_path
from duplexlm.native.depth import Depth
from duplexlm.native.voice import FILES, load_voice
from duplexlm.runtime import int8

Part = Literal["encoder", "decoder", "depth"]

_log = logging.getLogger(__name__)
_MIMI = ["codec/layers.py", "codec/mimi.py", "codec/state.py", "codec/weights.py"]
_DEFINITIONS = {"encoder": _MIMI, "decoder": _MIMI, "depth": ["native/depth.py", "native/block.py"]}
_FOLDED_VALUES = 1 << 30


def load_part(part: Part, checkpoint: Path) -> tuple[Encoder | Decoder | Depth, Tensor]:
    """The module, and one frame of input for one stream."""
    if part == "encoder":
        return load_encoder(), torch.zeros(1, FRAME_SAMPLES)
    if part == "decoder":
        return load_decoder(), torch.zeros(1, 1, CODEBOOKS, dtype=torch.long)
    voice = load_voice(checkpoint)
    return voice.depth, torch.zeros(1, 1, voice.config.plan_width)


class Exported(Streaming):
    """Steps like the module it came from, on any number of streams, `frames` at a time."""

    def __init__(
        self, part: Part, eight_bits: bool = False, checkpoint: Path = Path(), frames: int = 1
    ) -> None:
        exact = cache_folder() / f"{part}-{_fingerprint(part, checkpoint)}-{frames}.onnx"
        rounding = f"{sha256_of(Path(int8.__file__))[:8]}-{int8.largest_weight()}"
        path = exact.with_stem(f"{exact.stem}-{rounding}") if eight_bits else exact
        if not path.exists():
            _log.info("Preparing the %s for this machine. This takes half a minute, once.", part)
            # In a child, since the exporter keeps half a gigabyte after it has finished.
            arguments = map(str, (part, checkpoint, frames, exact, path))
            command = python_command(__name__, "_build", *arguments)
            build = subprocess.run(command, capture_output=True, errors="replace", check=False)
            if build.returncode:
                cause = build.stderr.strip().rpartition("\n")[2] or f"exit {build.returncode}"
                raise DuplexError(
                    f"{path}: the export failed ({cause}). It needs 2 GB of memory and 500 MB of "
                    "disk; set DUPLEXLM_CACHE to use another folder."
                )
        options = onnxruntime.SessionOptions()
        # A second thread makes the tick wait for a core that the background work is using.
        options.intra_op_num_threads = 1
        options.enable_mem_pattern = False  # It keeps a buffer for every batch size.
        try:
            self._session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        except Exception as error:  # ONNX Runtime's errors share no narrower base class.
            raise DuplexError(f"{path}: damaged. Delete it, and it is made again.") from error
        self.weight_bytes = int(self._session.get_modelmeta().description)
        first, _, *past = inputs = self._session.get_inputs()
        self._names, self._shapes = [i.name for i in inputs], [i.shape[1:] for i in past]
        self._tails = sum(len(shape) == 2 for shape in self._shapes)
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


def _fingerprint(part: Part, checkpoint: Path) -> str:
    """Changes with the definition and the weights, so that a stale export is never used."""
    package = Path(__file__).parents[1]
    files = [package / name for name in _DEFINITIONS[part]]
    digest = hashlib.sha256(weights_path().parent.name.encode())
    for path in files + [checkpoint / name for name in FILES if part == "depth"]:
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


def _build(part: Part, checkpoint: str, frames: str, exact: str, wanted: str) -> None:
    if not Path(exact).exists():
        module, frame = load_part(part, Path(checkpoint))
        _export(module, torch.cat([torch.cat([frame] * int(frames), dim=1)] * 2), Path(exact))
    if wanted != exact:
        int8.quantize(model := onnx.load(exact), int8.largest_weight())
        _save(model, Path(wanted))


def _save(model: onnx.ModelProto, path: Path) -> None:
    """Its description is the size of the weights that a step reads whole."""
    read = {name for node in model.graph.node if node.op_type != "Gather" for name in node.input}
    model.doc_string = str(sum(w.ByteSize() for w in model.graph.initializer if w.name in read))
    with atomic(path) as partial:
        partial.write_bytes(model.SerializeToString())


def _export(module: Encoder | Decoder | Depth, example: Tensor, path: Path) -> None:
    from onnx_ir.passes.common import DeduplicateHashedInitializersPass
    from onnxscript.optimizer import optimize

    _, state = module.step(example)
    rows = {0: torch.export.Dim.DYNAMIC}
    shapes = (rows, rows, [rows] * len(state.tails), [rows] * len(state.rings))
    inputs = (example, state.position, state.tails, state.rings)
    traced = torch.export.export(module, inputs, dynamic_shapes=shapes)
    program = torch.onnx.export(traced, optimize=False, verbose=False)
    assert program is not None
    # By default, weights this large would be transposed anew on every step.
    optimize(program.model, input_size_limit=_FOLDED_VALUES, output_size_limit=_FOLDED_VALUES)
    DeduplicateHashedInitializersPass(size_limit=_FOLDED_VALUES)(program.model)
    _save(program.model_proto, path)
