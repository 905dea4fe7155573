"""An embedded LLM as tokens in and logits out, with the prefixes that it has read kept."""

import operator
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import takewhile
from typing import Any, TypeVar

import llguidance.hf
import numpy as np
import torch
from llguidance import LLMatcher
from torch import Tensor

from duplexlm._errors import DuplexError
from duplexlm.jobs import Message, Result
from duplexlm.llm.embedded.loading import load_llm

_CHUNK = 16
_MOST_OVERWRITTEN = 128  # tokens. More are likely to be another conversation's, which needs them.
T = TypeVar("T")
Steps = Generator[Result, None, T]  # More urgent work can run between them.


class ChatModel:
    def __init__(self, name: str, device: torch.device) -> None:
        self.network, self.tokenizer, self.parameters, self._width, stops = load_llm(name, device)
        self.name, self.stops = name, set(stops)

    def encode(self, text: str, is_start: bool = False) -> list[int]:
        return self.tokenizer.encode(text, add_special_tokens=is_start)

    def prompt(self, messages: list[Message], tools: Any = None) -> list[int]:
        return self.tokenizer.apply_chat_template(
            messages,
            tools=tools or None,
            add_generation_prompt=True,
            return_dict=False,
            enable_thinking=False,
        )

    def decode(self, tokens: list[int]) -> str:
        return self.tokenizer.decode(tokens)

    def check_length(self, tokens: int) -> None:
        if tokens > self.network.most_tokens:
            raise DuplexError(f"{self.name}: cannot read {tokens} tokens. Send it less.")

    def matcher(self, grammar: str) -> LLMatcher:
        matcher = LLMatcher(self._vocabulary, grammar, log_level=0)
        if matcher.is_error():
            cause = matcher.get_error().splitlines()[0]
            raise DuplexError(f"{self.name}: cannot follow a tool's schema ({cause}). Simplify it.")
        return matcher

    @cached_property
    def _vocabulary(self) -> Any:
        return llguidance.hf.from_tokenizer(self.tokenizer, self._width)


class KVCache:
    """The tokens that have been read, with their keys and values."""

    def __init__(
        self, decoder: ChatModel, origin: "KVCache | None" = None, shared: int = 0
    ) -> None:
        self._decoder, self.is_in_use = decoder, False
        self.tokens: list[int] = origin.tokens[:shared] if origin else []
        self._state: Any = decoder.network.copy(origin._state if origin else None, shared)

    def shared_with(self, prompt: list[int]) -> int:
        """The prompt's last token is always read again, for its logits."""
        shared = sum(takewhile(bool, map(operator.eq, self.tokens, prompt[:-1])))
        return shared if self._decoder.network.can_rewind(self._state) else 0

    def read(self, prompt: list[int]) -> Steps[Tensor]:
        """Returns the logits of the token after it."""
        while len(self.tokens) < len(prompt):
            logits = self.feed(prompt[len(self.tokens) :][:_CHUNK])[-1]
            yield Result(done=False)
        return logits

    def feed(self, tokens: list[int], kept: int = 1) -> Tensor:
        """Returns the logits after each of the last `kept` tokens."""
        self._decoder.check_length(len(self.tokens) + len(tokens))
        logits = self._decoder.network.feed(self._state, len(self.tokens), tokens, kept)
        self.tokens += tokens
        return logits

    def write(self, prompt: list[int], grammar: str, most_tokens: int) -> Steps[list[int] | None]:
        """The likeliest tokens after the prompt that the grammar allows. None if they run on."""
        matcher, written = self._decoder.matcher(grammar), list[int]()
        while not matcher.is_stopped() and len(written) < most_tokens:
            if tokens := matcher.compute_ff_tokens():  # There is no other way to go on.
                matcher.consume_tokens(tokens)
                written += tokens
                continue
            logits = yield from self.read(prompt + written)
            is_barred = np.frombuffer(matcher.compute_logit_bias(), np.uint8)[: len(logits)] == 0
            token = int(logits.masked_fill(torch.from_numpy(is_barred), -torch.inf).argmax())
            if token in self._decoder.stops or not matcher.consume_token(token):
                break
            written.append(token)
        return written if matcher.is_accepting() else None


class PrefixCache:
    """The latest few prompts of one kind, so that the next has only its new tokens to read."""

    def __init__(self, decoder: ChatModel, size: int = 1) -> None:
        self._decoder, self._size, self._kept = decoder, size, list[KVCache]()

    def read(self, prompt: list[int]) -> Steps[Tensor]:
        """Returns the logits of the token after it."""
        with self.open(prompt) as cache:
            return (yield from cache.read(prompt))

    @contextmanager
    def open(self, prompt: list[int]) -> Iterator[KVCache]:
        """One that holds a part of the prompt, and that no other request touches meanwhile."""
        self._decoder.check_length(len(prompt))
        cache = max(reversed(self._kept), key=lambda each: each.shared_with(prompt), default=None)
        shared = cache.shared_with(prompt) if cache else 0
        is_spare = cache and (self._size == 1 or len(cache.tokens) - shared <= _MOST_OVERWRITTEN)
        if cache and shared and is_spare and not cache.is_in_use:
            self._kept.remove(cache)
            del cache.tokens[shared:]
        else:
            cache = KVCache(self._decoder, cache, shared)
        self._kept, cache.is_in_use = [*self._kept, cache][-self._size :], True
        try:
            yield cache
        finally:
            cache.is_in_use = False
