import timeit

import psutil
import torch

from duplexlm._errors import DuplexError

_BANDWIDTH_BYTES = 1 << 29  # far more than any cache holds


def choose_device(name: str) -> torch.device:
    """`cpu` never touches CUDA."""
    if name == "auto":
        mps = "mps" if torch.backends.mps.is_available() else "cpu"
        name = "cuda" if torch.cuda.is_available() else mps
    kind, _, index = name.partition(":")
    if kind not in ("cpu", "cuda", "mps") or (index and not index.isdecimal()):
        raise DuplexError(f"unknown device '{name}'. Use auto, cpu, cuda, cuda:N or mps.")
    if (kind == "cuda" and int(index or 0) >= torch.cuda.device_count()) or (
        kind == "mps" and not torch.backends.mps.is_available()
    ):
        raise DuplexError(f"device '{name}' is not available to this PyTorch. Use --device cpu.")
    return torch.device(name)


def has_bfloat16(device: torch.device) -> bool:
    """Whether it computes in bfloat16 itself. Emulated, that is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def free_bytes(device: torch.device) -> int:
    is_cuda = device.type == "cuda"
    return torch.cuda.mem_get_info(device)[0] if is_cuda else psutil.virtual_memory().available


def memory_bandwidth(device: torch.device) -> float:
    """Bytes a second, read by one thread of a CPU or by the whole of a GPU."""
    values = torch.ones(_BANDWIDTH_BYTES // 4, device=device)
    read = values.numpy().max if device.type == "cpu" else lambda: values.sum().item()
    return _BANDWIDTH_BYTES / min(timeit.repeat(read, number=1, repeat=8))
