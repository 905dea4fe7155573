import torch

from duplexlm._errors import DuplexError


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
