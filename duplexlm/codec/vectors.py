import torch
from torch import Tensor

from duplexlm.codec.weights import load_quantizer


def code_vectors() -> Tensor:
    """Every code's share of the dequantised latent, [K, card, 512]."""
    quantizer = load_quantizer()
    projections = quantizer.outputs
    return torch.stack([projections[min(k, 1)](book) for k, book in enumerate(quantizer.centroids)])
