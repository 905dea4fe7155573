"""Hold a model's matrices as 8-bit integers, which halves or quarters what each step must read."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from duplexlm.model.products import BLOCK, HADAMARD, largest_weight, multiply, rotates

_VECTOR = 32  # The x86 kernel reads each row in whole vectors.
_ROWS_AT_ONCE = 1024  # are rounded, so that no whole matrix is copied


class Int8Linear(nn.Module):
    """Only the weights are rounded. Rounding the inputs too ruins a small LLM's answers."""

    steps: Tensor
    scales: Tensor

    def __init__(self, weight: Tensor, bias: Tensor | None, scales: Tensor | None = None) -> None:
        """With `scales`, the weights are rounded already."""
        super().__init__()
        self.bias, self._has_kernel = bias, has_x86_kernel(weight)
        # The kernel needs aligned memory, which a view into a file is not.
        steps = torch.empty(weight.shape, dtype=torch.int8, device=weight.device)
        if scales is None:
            scales = torch.empty(len(weight), dtype=torch.bfloat16, device=weight.device)
            pieces = (each.split(_ROWS_AT_ONCE) for each in (weight.detach(), steps, scales))
            for rows, its_steps, its_scales in zip(*pieces, strict=True):
                its_scales.copy_(rows.abs().amax(dim=1).float().clamp(min=1e-8) / 127)
                its_steps.copy_((rows.float() / its_scales[:, None]).round_().clamp_(-127, 127))
        else:
            steps.copy_(weight)
        self.register_buffer("scales", scales.bfloat16())
        self.register_buffer("steps", steps)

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
        elif has_x86_kernel(child.weight) or not only_if_faster:
            setattr(model, name, Int8Linear(child.weight, child.bias))


def has_x86_kernel(matrix: Tensor) -> bool:
    is_x86 = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    return is_x86 and matrix.is_cpu and matrix.shape[1] % _VECTOR == 0


class Int8Product(nn.Module):
    """A linear layer, for inference on a CPU. It rounds its inputs as well as its weights."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        weight, self._bias = self._rotated(weight), bias
        scales = weight.abs().amax(dim=1).clamp(min=1e-12) / largest_weight()
        steps = (weight / scales[:, None]).round_().to(torch.int8)
        self._steps, self._scales = steps.T.contiguous().numpy(), scales.numpy()

    def forward(self, x: Tensor) -> Tensor:
        rows = self._rotated(x.reshape(-1, x.shape[-1])).contiguous().numpy()
        y = torch.from_numpy(multiply(rows, self._steps, self._scales, torch.get_num_threads()))
        return (y if self._bias is None else y.add_(self._bias)).reshape(*x.shape[:-1], -1)

    @staticmethod
    def _rotated(rows: Tensor) -> Tensor:
        if not rotates(rows.shape[1]):
            return rows
        return (rows.reshape(-1, BLOCK) @ torch.from_numpy(HADAMARD)).reshape(rows.shape)
