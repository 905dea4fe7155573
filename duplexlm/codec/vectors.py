import torch
from torch import Tensor

from duplexlm.codec.codes import CODEBOOKS, SILENCE
from duplexlm.codec.layers import WIDTH
from duplexlm.codec.weights import load_quantizer


def no_code_vectors() -> Tensor:
    """Zeros in their place, for a model that is only to read text."""
    return torch.zeros(CODEBOOKS, 1, WIDTH)


def silent_latent() -> Tensor:
    return load_quantizer().decode(torch.tensor([[SILENCE]]))


def code_vectors() -> Tensor:
    """Every code's share of the dequantised latent, [K, card, 512]."""
    quantizer = load_quantizer()
    projections = quantizer.outputs
    return torch.stack([projections[min(k, 1)](book) for k, book in enumerate(quantizer.centroids)])
