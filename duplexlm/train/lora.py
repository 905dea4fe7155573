"""Train a low-rank update beside each frozen matrix, and merge it in when saving."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from duplexlm.model.lm import DuplexLM
from duplexlm.train.inheritance import TEXT_LAYERS

SCALING = 2.0  # As in moshi-finetune, it is not divided by the rank.


class LoraLinear(nn.Module):
    def __init__(self, linear: nn.Linear, rank: int) -> None:
        super().__init__()
        self.weight, self.bias = linear.weight, linear.bias
        self.down = nn.Parameter(nn.Linear(linear.in_features, rank, bias=False).weight.detach())
        self.up = nn.Parameter(torch.zeros(linear.out_features, rank))

    def forward(self, x: Tensor) -> Tensor:
        update = F.linear(F.linear(x, self.down), self.up)
        return F.linear(x, self.weight, self.bias) + SCALING * update


def add_lora(lm: DuplexLM, rank: int, has_new_text_layers: bool) -> None:
    """The heads are small, and new text layers know nothing, so both are trained in full."""
    in_full = ("heads", "side", "patient", *(TEXT_LAYERS if has_new_text_layers else ()))
    for name, weight in lm.named_parameters():
        weight.requires_grad_(name.split(".")[0] in in_full)
    for name, module in list(lm.named_modules()):
        if isinstance(module, nn.Linear) and name.split(".")[0] not in (*in_full, "audio"):
            lm.set_submodule(name, LoraLinear(module, rank))


def merged(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """In place, under the names of the plain model."""
    for owner in [name.removesuffix(".down") for name in weights if name.endswith(".down")]:
        down, up, frozen = (
            weights.pop(f"{owner}.down"),
            weights.pop(f"{owner}.up"),
            weights[f"{owner}.weight"],
        )
        weights[f"{owner}.weight"] = frozen.float().addmm(up, down, alpha=SCALING).to(frozen.dtype)
    return weights
