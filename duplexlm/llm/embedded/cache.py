"""An embedded LLM's text as tokens, and the tokens that it has read."""

import copy
import operator
from collections.abc import Generator
from itertools import takewhile
from typing import Any, TypeVar

import torch
from torch import Tensor
from transformers import DynamicCache

from duplexlm.jobs import Message, Result

_CHUNK = 32
T = TypeVar("T")
Steps = Generator[Result, None, T]  # More urgent work can run between them.


def encode(tokenizer: Any, text: str) -> list[int]:
    return tokenizer.encode(text, add_special_tokens=False)


def prompt_of(tokenizer: Any, messages: list[Message], tools: Any = None) -> list[int]:
    return tokenizer.apply_chat_template(
        messages, tools=tools, add_generation_prompt=True, return_dict=False, enable_thinking=False
    )


class KVCache:
    def __init__(self, model: Any) -> None:
        self._model, self._cache = model, DynamicCache(config=model.config)
        self.tokens: list[int] = []

    def branch(self, prompt: list[int]) -> "KVCache":
        """A copy, as far as its tokens match the prompt's. Its own request may still be running."""
        branch, cache = KVCache(self._model), self._cache
        shared = sum(takewhile(bool, map(operator.eq, self.tokens, prompt[:-1])))
        if shared and cache.get_seq_length() == len(self.tokens) and not any(cache.is_sliding):
            branch.tokens, branch._cache = self.tokens[:shared], copy.deepcopy(cache)
            if shared < len(self.tokens):
                branch._cache.crop(shared - len(self.tokens))
        return branch

    def read(self, prompt: list[int]) -> Steps[Tensor]:
        """Returns the logits of the token after it."""
        while len(self.tokens) < len(prompt):
            logits = self.feed(prompt[len(self.tokens) :][:_CHUNK])[-1]
            yield Result(done=False)
        return logits

    @torch.no_grad()
    def feed(self, tokens: list[int], kept: int = 1) -> Tensor:
        """Returns the logits after each of the last `kept` tokens."""
        ids = torch.tensor([tokens], device=self._model.device)
        output = self._model(ids, cache=self._cache, logits_to_keep=kept)
        self.tokens += tokens
        return output.logits[0].float()
