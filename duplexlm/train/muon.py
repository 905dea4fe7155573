"""Muon, which on a matrix needs far fewer steps than Adam."""

from typing import Any

import torch
from torch import Tensor

_MOMENTUM, _ROUNDS = 0.9, 5
_A, _B, _C = 3.4445, -4.775, 2.0315  # Keller Jordan's, for the Newton-Schulz iteration
_ADAMS_RMS = 0.2  # so that both optimisers can share a learning rate


class Muon(torch.optim.Optimizer):
    """In a chosen precision. PyTorch's always uses bfloat16, which most processors emulate."""

    def __init__(self, matrices: list[Tensor], weight_decay: float, dtype: torch.dtype) -> None:
        super().__init__(matrices, {"lr": 0.0})
        self._weight_decay, self._dtype = weight_decay, dtype

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        for weight in group["params"]:
            mean = self.state[weight].setdefault("momentum_buffer", torch.zeros_like(weight))
            update = weight.grad.lerp(mean.lerp_(weight.grad, 1 - _MOMENTUM), _MOMENTUM)
            size = group["lr"] * _ADAMS_RMS * max(weight.shape) ** 0.5
            weight.mul_(1 - group["lr"] * self._weight_decay)
            weight.sub_(_orthogonal(update.to(self._dtype)), alpha=size)


def _orthogonal(matrix: Tensor) -> Tensor:
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonal(matrix.T).T
    matrix = matrix / matrix.norm().clamp(min=1e-7)
    for _ in range(_ROUNDS):
        gram = matrix @ matrix.T
        matrix = matrix.addmm(gram.addmm(gram, gram, beta=_B, alpha=_C), matrix, beta=_A)
    return matrix
