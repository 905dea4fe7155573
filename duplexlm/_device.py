"""Which device runs the networks, and what it can do. PyTorch is imported only to ask it."""

import ctypes
import logging
import os
import sys
import timeit
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import psutil

from duplexlm._errors import DuplexError, gist

if TYPE_CHECKING:
    import torch

_BANDWIDTH_BYTES = 1 << 29  # far more than any cache holds
_CGROUP = Path("/sys/fs/cgroup")
_log = logging.getLogger(__name__)


def device_name(asked: str) -> str:
    """Of the device that `choose_device` would give."""
    is_plain = asked == "cpu" or (asked == "auto" and not _has_gpu_driver())
    return "cpu" if is_plain else str(choose_device(asked))


def _has_gpu_driver() -> bool:
    """CUDA's library, or ROCm's device or library. Without one, PyTorch can find no GPU."""
    windows = ["nvcuda.dll", "amdhip64.dll", "amdhip64_6.dll", "amdhip64_7.dll"]
    for library in windows if sys.platform == "win32" else ["libcuda.so.1"]:
        with suppress(OSError):
            return bool(ctypes.CDLL(library))
    return Path("/dev/kfd").exists() or Path("/dev/dxg").exists()


def usable_cores() -> int:
    """As PyTorch counts them."""
    process, limit = psutil.Process(), os.environ.get("OMP_NUM_THREADS", "")
    cores = int(limit) if limit.isdecimal() else psutil.cpu_count(logical=False) or 1
    return min(cores, len(process.cpu_affinity())) if hasattr(process, "cpu_affinity") else cores


def choose_device(name: str) -> "torch.device":
    """`cpu` never touches CUDA. `auto` never takes MPS, on which nothing has been timed."""
    import torch

    if name == "auto":
        try:
            return choose_device("cuda" if torch.cuda.is_available() else "cpu")
        except DuplexError as error:
            _log.warning("Going on with the CPU: %s", error)
            return torch.device("cpu")
    kind, _, index = name.partition(":")
    if kind not in ("cpu", "cuda", "mps") or (index and not index.isdecimal()):
        raise DuplexError(f"unknown device '{name}'. Use auto, cpu, cuda, cuda:N or mps.")
    if (kind == "cuda" and int(index or 0) >= torch.cuda.device_count()) or (
        kind == "mps" and not torch.backends.mps.is_available()
    ):
        raise DuplexError(f"device '{name}' is not available to this PyTorch. Use --device cpu.")
    if kind == "cuda":
        try:  # A GPU that this build has no kernels for is listed all the same.
            torch.ones(1, device=name).add(1).item()
        except RuntimeError as error:
            raise DuplexError(
                f"PyTorch {torch.__version__} cannot run on '{name}' ({gist(error)}). "
                "Install a build for that GPU from pytorch.org, or use --device cpu."
            ) from error
    return torch.device(name)


def has_bfloat16(device: "torch.device | str") -> bool:
    """Whether it computes in bfloat16 itself. Emulated, that is slower than float32."""
    import torch

    if (device := torch.device(device)).type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def free_bytes(device: "torch.device | str") -> int:
    if str(device).startswith("cuda"):
        import torch

        return torch.cuda.mem_get_info(device)[0]
    free = psutil.virtual_memory().available
    with suppress(OSError, ValueError, KeyError):  # That is the host's, even in a container.
        used = dict(map(str.split, (_CGROUP / "memory.stat").read_text().splitlines()))
        free = min(free, int((_CGROUP / "memory.max").read_text()) - int(used["anon"]))
    return free


@contextmanager
def fitting_in_memory(name: str, needed: float, device: "torch.device", fix: str) -> Iterator[None]:
    """For a block that loads `needed` bytes. It checks first, since Linux kills without a word."""
    free = free_bytes(device)
    shortage = DuplexError(
        f"{name}: out of memory. It needs at least {needed / 1e9:.1f} GB, and {device} has "
        f"{free / 1e9:.1f} GB free. {fix}"
    )
    if needed > free:
        raise shortage
    try:
        yield
    except (MemoryError, RuntimeError, OSError) as error:
        signs = ("out of memory", "allocate memory", "not enough memory")
        if isinstance(error, MemoryError) or any(sign in str(error) for sign in signs):
            raise shortage from error
        raise


def release_freed_memory() -> None:
    """After loading, glibc holds on to the space of all that was converted and thrown away."""
    with suppress(OSError, AttributeError):  # Any other C library.
        ctypes.CDLL("libc.so.6").malloc_trim(0)


def memory_bandwidth(device: "torch.device") -> float:
    """Bytes a second, read by one thread of a CPU or by the whole of a GPU."""
    import torch

    values = torch.ones(_BANDWIDTH_BYTES // 4, device=device)
    read = values.numpy().max if device.type == "cpu" else lambda: values.sum().item()
    return _BANDWIDTH_BYTES / min(timeit.repeat(read, number=1, repeat=8))
