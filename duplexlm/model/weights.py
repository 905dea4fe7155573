"""Fill a Moshi-shaped model from safetensors, a tensor at a time and straight on its device."""

import re
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from duplexlm._errors import DuplexError, gist
from duplexlm.model.config import ModelConfig
from duplexlm.model.int8 import Int8Linear
from duplexlm.model.lm import DuplexLM

# Older files stack a layer's steps in one tensor.
_STACKED = re.compile(r"(.+\.self_attn\.(?:in|out)_proj)[._](weight(?:_scb)?|lora_[AB]\.weight)")
# PersonaPlex and J-Moshi also learn to predict the user, with eight more steps that nobody needs.
_USERS_STEP = re.compile(
    r"(depformer_in|linears|depformer\..+\.(gating|in_projs|out_projs))\.([89]|1[0-5])\..+"
    r"|depformer_emb\.([789]|1[0-4])\.weight"
)
_LORA, _SCALE = (".lora_A.weight", ".lora_B.weight"), "_scb"


@dataclass(frozen=True)
class _LazyTensor:
    path: Path
    name: str  # in the file
    part: Any  # its slice there, not yet read
    rows: slice
    shape: list[int]

    def read(self, device: torch.device) -> Tensor:
        return self.part[self.rows].to(device)


def merge_lora(weight: Tensor, down: Tensor, up: Tensor, scaling: float) -> Tensor:
    """The matrix with its low-rank update added, in float32."""
    return weight.float().addmm(up.float(), down.float(), alpha=scaling)


def empty_lm(config: ModelConfig, dtype: torch.dtype) -> DuplexLM:
    with torch.device("meta"):
        return DuplexLM(config).to(dtype).requires_grad_(False).eval()


def load_lm(
    config: ModelConfig,
    weights: Path,
    lora: tuple[Path, float] | None,
    device: torch.device,
    dtype: torch.dtype,
    eight_bits: bool = False,
) -> DuplexLM:
    """`lora` is a file and its scaling, which is merged in. Side heads stay float32, on the CPU."""
    lm = empty_lm(config, dtype)
    with ExitStack() as stack:
        stored = _index(weights, config, stack)
        adapter = _index(lora[0], config, stack) if lora else {}
        stored |= adapter
        _check(lm, stored, weights, adapter)
        for name, _ in list(lm.named_parameters()):
            owner, _, kind = name.rpartition(".")
            is_side, module = name.startswith("side."), lm.get_submodule(owner)
            rounds = eight_bits and isinstance(module, nn.Linear) and not is_side
            tensor = stored[name].read(torch.device("cpu") if is_side else device)
            if tensor.dtype == torch.int8:
                scales = stored[name + _SCALE].read(device) / 127
                if rounds and owner + _LORA[0] not in stored:
                    lm.set_submodule(owner, Int8Linear(tensor, None, scales))
                    continue
                tensor = tensor * scales[:, None]
            if lora and owner + _LORA[0] in stored:
                down, up = (stored[owner + half].read(device) for half in _LORA)
                tensor = merge_lora(tensor, down, up, lora[1])
            tensor = tensor.to(torch.float32 if is_side else dtype)
            setattr(module, kind, nn.Parameter(tensor, requires_grad=False))
            if rounds and isinstance(module, nn.Linear):
                lm.set_submodule(owner, Int8Linear(module.weight, module.bias))
    return lm


def _index(path: Path, config: ModelConfig, stack: ExitStack) -> dict[str, _LazyTensor]:
    """By our names, which are Kyutai's newer ones."""
    try:
        file = stack.enter_context(safe_open(path, "pt"))
    except (OSError, SafetensorError) as error:
        raise DuplexError(
            f"{path}: not readable as safetensors ({gist(error)}). Download or copy it again; "
            "pickled, GGUF and MLX weights are not read."
        ) from error
    index = {}
    for name in file.keys():  # noqa: SIM118
        part = file.get_slice(name)
        shape, plain = part.get_shape(), name.replace(".frozen_W.", ".")
        if stacked := _STACKED.fullmatch(plain):
            steps = _steps(name, shape, config)
            rows = shape[0] // steps
            for k in range(steps):
                its = slice(k * rows, (k + 1) * rows)
                piece = _LazyTensor(path, name, part, its, [rows, *shape[1:]])
                index[f"{stacked[1]}s.{k}.{stacked[2]}"] = piece
        else:
            index[plain] = _LazyTensor(path, name, part, slice(None), shape)
    return {name: stored for name, stored in index.items() if not _USERS_STEP.fullmatch(name)}


def _steps(name: str, shape: list[int], config: ModelConfig) -> int:
    if not name.startswith("depformer") or not config.depth or not shape:
        return 1
    rows = config.depth.dim * (3 if "in_proj" in name else 1)
    steps = config.codebooks * (2 if shape[0] == 2 * config.codebooks * rows else 1)
    return 1 if shape[0] % steps else steps


def _check(
    lm: DuplexLM, stored: dict[str, _LazyTensor], weights: Path, adapter: dict[str, _LazyTensor]
) -> None:
    """Before anything is read, so that a fault in a large file shows at once."""
    wanted = {name: list(weight.shape) for name, weight in lm.named_parameters()}
    for owner, linear in lm.named_modules():
        if not isinstance(linear, nn.Linear):
            continue
        if (found := stored.get(f"{owner}.weight")) and found.part.get_dtype() == "I8":
            wanted[f"{owner}.weight{_SCALE}"] = [linear.out_features]
        if halves := [owner + half for half in _LORA if owner + half in stored]:
            rank = min(stored[halves[0]].shape[:: 1 if halves[0].endswith(_LORA[0]) else -1][:1])
            wanted[owner + _LORA[0]] = [rank, linear.in_features]
            wanted[owner + _LORA[1]] = [linear.out_features, rank]
    fix = "Check that config.json is the one that came with these weights."
    for name in stored.keys() - wanted.keys():
        raise DuplexError(f"{stored[name].path}: has an extra tensor {stored[name].name}. {fix}")
    for name, shape in wanted.items():
        if name not in stored:
            path = next(iter(adapter.values())).path if ".lora_" in name and adapter else weights
            raise DuplexError(f"{path}: lacks the tensor {name}. {fix}")
        if (found := stored[name]).shape != shape:
            raise DuplexError(
                f"{found.path}: {found.name} gives the shape {found.shape}, not {shape}. {fix}"
            )
