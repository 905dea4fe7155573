"""Hold a model's matrices as 8-bit integers, since a CPU spends each token reading them."""

import torch
from torch import Tensor, nn

_VECTOR = 32  # The kernel reads each row in whole vectors.


class _Int8Linear(nn.Module):
    """Only the weights are rounded. Rounding the inputs too ruins a small LLM's answers."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        weight, self.bias = linear.weight.detach(), linear.bias
        self._scales = (weight.abs().amax(dim=1).clamp(min=1e-8) / 127).bfloat16()
        self._steps = (weight / self._scales[:, None]).round_().clamp_(-127, 127).to(torch.int8)

    @property
    def weight(self) -> Tensor:
        """For the few architectures that read it themselves."""
        return self._steps * self._scales.float()[:, None]

    def forward(self, x: Tensor) -> Tensor:
        rows = x.reshape(-1, x.shape[-1]).bfloat16().contiguous()
        y = torch._weight_int8pack_mm(rows, self._steps, self._scales)
        y = y.to(x.dtype).reshape(*x.shape[:-1], -1)
        return y if self.bias is None else y + self.bias


def round_to_int8(model: nn.Module) -> None:
    """In place, and only on an x86 CPU, which is where it is known to be faster."""
    if torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        return
    for name, child in model.named_children():
        if type(child) is not nn.Linear:
            round_to_int8(child)
        elif child.weight.is_cpu and child.in_features % _VECTOR == 0:
            setattr(model, name, _Int8Linear(child))
