"""Hold a model's matrices as 8-bit integers, which halves or quarters what each step must read."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_VECTOR = 32  # The x86 kernel reads each row in whole vectors.


class Int8Linear(nn.Module):
    """Only the weights are rounded. Rounding the inputs too ruins a small LLM's answers."""

    steps: Tensor
    scales: Tensor

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        weight, self.bias = linear.weight.detach().float(), linear.bias
        self.register_buffer("scales", (weight.abs().amax(dim=1).clamp(min=1e-8) / 127).bfloat16())
        steps = (weight / self.scales[:, None]).round_().clamp_(-127, 127)
        self.register_buffer("steps", steps.to(torch.int8))
        self._has_kernel = _has_x86_kernel(linear.weight)

    @classmethod
    def of(cls, steps: Tensor, scales: Tensor) -> "Int8Linear":
        """From weights that are rounded already."""
        layer = cls(nn.Linear(steps.shape[1], len(steps), bias=False, device="meta"))
        # The kernel needs aligned memory, which a view into a file is not.
        layer.steps, layer.scales = steps.clone(), scales.bfloat16()
        layer._has_kernel = _has_x86_kernel(steps)
        return layer

    @property
    def weight(self) -> Tensor:
        """For the few architectures that read it themselves."""
        return self.steps * self.scales.float()[:, None]

    def forward(self, x: Tensor) -> Tensor:
        if self._has_kernel:
            rows = x.reshape(-1, x.shape[-1]).bfloat16().contiguous()
            y = torch._weight_int8pack_mm(rows, self.steps, self.scales)
            y = y.to(x.dtype).reshape(*x.shape[:-1], -1)
        else:
            y = F.linear(x, self.steps.to(x.dtype)) * self.scales
        return y if self.bias is None else y + self.bias


def round_to_int8(model: nn.Module, only_if_faster: bool = True) -> None:
    """In place. It is known to be faster only on an x86 CPU; elsewhere it just saves memory."""
    for name, child in model.named_children():
        if type(child) is not nn.Linear:
            round_to_int8(child, only_if_faster)
        elif _has_x86_kernel(child.weight) or not only_if_faster:
            setattr(model, name, Int8Linear(child))


def _has_x86_kernel(matrix: Tensor) -> bool:
    is_x86 = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    return is_x86 and matrix.is_cpu and matrix.shape[1] % _VECTOR == 0
