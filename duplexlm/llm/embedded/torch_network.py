"""Run any LLM of `transformers`."""

import copy
from typing import Any

import torch
import transformers
from torch import Tensor

from duplexlm.model.int8 import round_to_int8


class TorchNetwork:
    """For a GPU, and for the architectures that `QuantisedNetwork` lacks."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self.most_tokens = getattr(model.config, "max_position_embeddings", 1 << 20)
        round_to_int8(model)

    def copy(self, state: Any, length: int) -> Any:
        return (
            copy.deepcopy(state) if length else transformers.DynamicCache(config=self._model.config)
        )

    def can_rewind(self, state: Any) -> bool:
        layers = set(getattr(self._model.config, "layer_types", None) or ())
        return layers <= {"attention", "full_attention"} and not any(state.is_sliding)

    @torch.no_grad()
    def feed(self, state: Any, start: int, tokens: list[int], kept: int) -> Tensor:
        if self.can_rewind(state) and (excess := state.get_seq_length() - start):
            state.crop(-excess)
        ids = torch.tensor([tokens], device=self._model.device)
        return self._model(ids, cache=state, logits_to_keep=kept).logits[0].float().cpu()
