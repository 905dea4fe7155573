import torch

from duplexlm.runtime.exported import Exported
from duplexlm.runtime.pool import Stream


def streamed(network, x, width):
    """Its outputs for `x`, fed in pieces of that width, whether it is a module or an export."""
    state, streams, outputs = None, [Stream() for _ in x], []
    for piece in x.split(width, dim=1):
        if isinstance(network, Exported):
            output = map(torch.from_numpy, network.run(streams, piece.numpy()))
        else:
            output, state = network.step(piece, state)
        outputs.append(output)
    return [torch.cat(parts, dim=1) for parts in zip(*outputs, strict=True)]
