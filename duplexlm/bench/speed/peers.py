"""Time other implementations in the same way, each in a process of its own.

They get random weights: Kyutai's own file comes only with a large model, and costs the same time.
"""

import importlib.util
import json
import os
import subprocess
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import psutil
import torch
from safetensors.torch import save_file

from duplexlm._child import python_command
from duplexlm._clock import FRAME_SAMPLES
from duplexlm.bench.speed.report import Timing, timing_of
from duplexlm.codec.codes import CODEBOOKS
from duplexlm.codec.state import CONTEXT
from duplexlm.model import kyutai
from duplexlm.model.config import ModelConfig
from duplexlm.runtime.exported import Exported
from duplexlm.runtime.networks import TorchStage
from duplexlm.runtime.pool import Stream
from duplexlm.train.settings import read_shape

CODECS = ("duplexlm", "moshi", "transformers", "rustymimi")
INSTALL = "pip install --no-deps moshi rustymimi sphn"
_WARM_UP = CONTEXT // 2 + 5  # Some get slower until their window is full.
Tick = Callable[[], object]


def time_peer(name: str, device: str, count: int, option: str = "") -> Timing | str:
    """Or why it could not be timed. On a CPU, the better of one thread and one for each core."""
    package = name.removesuffix("-lm")
    for needed in ("moshi", package) if package == "rustymimi" else (package,):
        if needed != "duplexlm" and not importlib.util.find_spec(needed):
            return f"needs {needed}: {INSTALL}"
    if name == "rustymimi" and device != "cpu":
        return "runs on a CPU only"
    cores, timings = psutil.cpu_count(logical=False) or 1, []
    for threads in {1, cores} if device == "cpu" and name in CODECS[1:] else {cores}:
        settings = dict.fromkeys(("OMP_NUM_THREADS", "RAYON_NUM_THREADS"), str(threads))
        settings |= {"NO_TORCH_COMPILE": "1"} if device == "cpu" else {}
        command = python_command(__name__, "_time", name, device, str(count), option)
        child = subprocess.run(
            command, capture_output=True, errors="replace", env=os.environ | settings, check=False
        )
        if child.returncode:
            cause = child.stderr.strip().rpartition("\n")[2][:200]
            return f"failed: {cause or f'exit {child.returncode}'}"
        timings.append(Timing(**json.loads(child.stdout.splitlines()[-1])))
    return min(timings, key=lambda timing: timing.p50_ms)


@torch.no_grad()
def _time(name: str, device: str, count: str, option: str) -> None:
    frame = torch.randn(1, 1, FRAME_SAMPLES, device=device) * 0.05
    with ExitStack() as stack:
        if name == "duplexlm":
            tick = _ours(frame, fast=option == "fast")
        elif name == "transformers":
            tick = _transformers(frame)
        elif name == "rustymimi":
            tick = _rustymimi(frame, Path(stack.enter_context(tempfile.TemporaryDirectory())))
        else:
            tick = _moshi(frame, read_shape(option) if name == "moshi-lm" else None)
        print(json.dumps(asdict(timing_of(tick, int(count), _WARM_UP))))


def _ours(frame: torch.Tensor, fast: bool) -> Tick:
    torch.set_num_threads(1)
    stage: Any = Exported if frame.is_cpu else partial(TorchStage, device_name=str(frame.device))
    encode, decode = (stage(part, fast, Path()) for part in ("encoder", "decoder"))
    streams, audio = [Stream()], frame[0].cpu().numpy()
    return lambda: decode.run(streams, encode.run(streams, audio)[1])  # Any vector takes as long.


def _random_mimi(device: torch.device) -> Any:
    from moshi.models.loaders import get_mimi

    mimi = get_mimi(None, device=device, num_codebooks=CODEBOOKS)
    for name, buffer in mimi.named_buffers():
        if name.endswith("embedding_sum"):
            buffer.normal_()
        elif name.endswith("_initialized"):
            buffer.fill_(1)
    return mimi


def _moshi(frame: torch.Tensor, config: ModelConfig | None) -> Tick:
    """Its codec alone, or with `config` its whole tick."""
    from moshi.models import LMGen, loaders

    mimi = _random_mimi(frame.device)
    mimi.streaming_forever(1)
    if not config:
        return lambda: mimi.decode(mimi.encode(frame)).cpu()
    shape = loaders._lm_kwargs | kyutai.config_for(config)
    lm = loaders.get_moshi_lm(None, {key: shape[key] for key in loaders._lm_kwargs}, frame.device)
    generator = LMGen(lm)
    generator.streaming_forever(1)

    def tick() -> None:
        if (tokens := generator.step(mimi.encode(frame))) is not None:
            mimi.decode(tokens[:, 1:]).cpu()

    return tick


def _transformers(frame: torch.Tensor) -> Tick:
    from transformers import MimiConfig, MimiModel

    mimi = MimiModel(MimiConfig(use_cache=True, use_streaming=True)).to(frame.device).eval()
    heard: dict[str, Any] = {}
    said: dict[str, Any] = {}

    def tick() -> None:
        encoded = mimi.encode(frame, num_quantizers=CODEBOOKS, **heard)
        decoded = mimi.decode(encoded.audio_codes, **said)
        decoded.audio_values.cpu()
        for caches, output in ((heard, encoded), (said, decoded)):
            caches.update({k: v for k, v in output.items() if k.endswith(("cache", "key_values"))})

    return tick


def _rustymimi(frame: torch.Tensor, folder: Path) -> Tick:
    from rustymimi import Tokenizer

    # It reads the older names of the attention's matrices.
    weights = {
        name.replace("in_projs.0.weight", "in_proj_weight").replace("out_projs.0", "out_proj"): w
        for name, w in _random_mimi(frame.device).state_dict().items()
    }
    save_file(weights, folder / "mimi.safetensors")
    mimi = Tokenizer(str(folder / "mimi.safetensors"), num_codebooks=CODEBOOKS)
    return lambda: mimi.decode_step(mimi.encode_step(frame.numpy()))
