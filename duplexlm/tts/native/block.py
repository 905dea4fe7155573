import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Block(nn.Module):
    """A residual layer that also reads the neighbours `dilation` away, if that is not 0."""

    def __init__(self, width: int, hidden: int, dilation: int = 0, dropout: float = 0.1) -> None:
        super().__init__()
        self.dilation, self.norm, self.dropout = dilation, nn.LayerNorm(width), dropout
        self.widen = nn.Linear(width * (3 if dilation else 1), hidden)
        self.narrow = nn.Linear(hidden, width)

    def forward(self, x: Tensor) -> Tensor:
        y = self.norm(x)
        if reach := self.dilation:
            padded = F.pad(y, (0, 0, reach, reach))
            y = torch.cat([padded[:, : -2 * reach], y, padded[:, 2 * reach :]], dim=-1)
        y = F.gelu(self.widen(y))
        if self.training:  # One mask for a whole row costs far less than one for each value.
            y = y * F.dropout(torch.ones_like(y[:, :1] if reach else y[:1]), self.dropout)
        return x + self.narrow(y)
