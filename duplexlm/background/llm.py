"""The LLMs that answer delegated turns. Each yields its answer piece by piece."""

import json
import operator
import os
from collections.abc import Generator
from itertools import takewhile

import httpx
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

from duplexlm._errors import DuplexError, gist
from duplexlm.background.jobs import Message
from duplexlm.background.pretrained import load_pretrained
from duplexlm.background.story import STORY

Pieces = Generator[str, None, None]

_SYSTEM = {
    "role": "system",
    "content": "You are a helpful voice assistant. Answer in one or two short spoken sentences.",
}
# Without examples, a small model reads a statement back or writes an essay.
_EXAMPLES = [
    {"role": "user", "content": "I went for a walk this morning."},
    {"role": "assistant", "content": "That sounds nice. Where did you go?"},
    {"role": "user", "content": "How many days are in a week?"},
    {"role": "assistant", "content": "There are seven days in a week."},
    {"role": "user", "content": "The other one over there maybe."},
    {"role": "assistant", "content": "I am not sure what you mean. Could you say more?"},
]
_PREFILL_CHUNK = 32
_WRAP_UP_TOKENS, _MOST_TOKENS = 45, 110
_REPETITION_PENALTY = 1.15


class NoLLM:
    def answer(self, history: list[Message]) -> Pieces:
        yield "Sorry, I have no language model to ask."


class Storyteller:
    """Gives every turn the same long answer, so that a benchmark has something to interrupt."""

    def answer(self, history: list[Message]) -> Pieces:
        yield STORY


class EmbeddedLLM:
    """Greedy decoding in short steps, between which more urgent work can run."""

    def __init__(self, name: str, device: torch.device) -> None:
        self._model, self._tokenizer = load_pretrained(
            name, device, AutoModelForCausalLM, AutoTokenizer
        )
        if not self._tokenizer.chat_template:
            raise DuplexError(f"{name}: has no chat template. Choose an instruction-tuned model.")
        stops = self._model.generation_config.eos_token_id
        self._stops = {
            self._tokenizer.eos_token_id,
            *(stops if isinstance(stops, list) else [stops]),
        }
        self._spare: tuple[list[int], DynamicCache] | None = None
        # The first question then finds the system prompt and examples already in the cache.
        warm_up = self.answer([{"role": "user", "content": "Hello"}])
        next(filter(None, warm_up), None)
        warm_up.close()

    def answer(self, history: list[Message]) -> Pieces:
        prompt = self._tokenizer.apply_chat_template(
            [_SYSTEM, *_EXAMPLES, *history],
            add_generation_prompt=True,
            return_dict=False,
            enable_thinking=False,
        )
        seen, cache = self._reuse_cache(prompt)
        try:
            while len(seen) < len(prompt):
                logits = self._feed(prompt[len(seen) : len(seen) + _PREFILL_CHUNK], seen, cache)
                yield ""
            # Earlier answers count as repetition too, or a small model gives one of them for ever.
            earlier = " ".join(m["content"] for m in history if m["role"] == "assistant")
            earlier_tokens = self._tokenizer.encode(earlier, add_special_tokens=False)
            said = ""
            for count in range(_MOST_TOKENS):
                answer = seen[len(prompt) :]
                used = earlier_tokens + answer
                logits[used] /= torch.where(logits[used] > 0, _REPETITION_PENALTY, 1)
                token = int(logits.argmax())
                if token in self._stops:
                    return
                text = self._tokenizer.decode([*answer, token], skip_special_tokens=True)
                if count > _WRAP_UP_TOKENS and _sentence_ended(said, text[len(said) :]):
                    return
                if not text.endswith("\ufffd"):  # Wait for the rest of a character's bytes.
                    yield text[len(said) :]
                    said = text
                logits = self._feed([token], seen, cache)
        finally:
            self._spare = seen, cache

    def _reuse_cache(self, prompt: list[int]) -> tuple[list[int], DynamicCache]:
        """The last request's keys and values, as far as its tokens match this prompt's."""
        spare, self._spare = self._spare, None
        if spare:
            seen, cache = spare
            shared = sum(takewhile(bool, map(operator.eq, seen, prompt[:-1])))
            if shared and cache.get_seq_length() == len(seen) and not any(cache.is_sliding):
                if shared < len(seen):
                    cache.crop(shared - len(seen))
                return seen[:shared], cache
        return [], DynamicCache(config=self._model.config)

    @torch.no_grad()
    def _feed(self, tokens: list[int], seen: list[int], cache: DynamicCache) -> torch.Tensor:
        ids = torch.tensor([tokens], device=self._model.device)
        output = self._model(ids, cache=cache, logits_to_keep=1)
        seen += tokens
        return output.logits[0, -1].float()


def _sentence_ended(said: str, piece: str) -> bool:
    return piece[:1].isspace() and said.endswith((".", "!", "?")) and not said[-2:-1].isdigit()


class RemoteLLM:
    """An OpenAI-compatible chat completions server."""

    def __init__(self, url: str, model: str | None) -> None:
        self._url = url.rstrip("/")
        self._fields = {"stream": True} | ({"model": model} if model else {})
        key = os.environ.get("OPENAI_API_KEY", "").strip()
        if not (key.isascii() and key.isprintable()):
            raise DuplexError("OPENAI_API_KEY holds characters that no key has. Set it again.")
        self._client = httpx.Client(
            headers={"Authorization": f"Bearer {key}"} if key else {},
            timeout=httpx.Timeout(30, connect=5),
        )

    def answer(self, history: list[Message]) -> Pieces:
        body = self._fields | {"messages": [_SYSTEM, *history]}
        try:
            with self._client.stream("POST", f"{self._url}/chat/completions", json=body) as reply:
                if not reply.is_success:
                    detail = " ".join(next(reply.iter_text(200), "").split())
                    raise ValueError(f"HTTP {reply.status_code} {detail}")
                yield from _streamed_content(reply)
        except (httpx.HTTPError, httpx.InvalidURL, ValueError, LookupError, TypeError) as error:
            raise DuplexError(
                f"{self._url}: the LLM did not answer ({gist(error)}). "
                "Check the server, --llm-model and OPENAI_API_KEY."
            ) from error


def _streamed_content(reply: httpx.Response) -> Pieces:
    streamed = False
    for line in reply.iter_lines():
        data = line.removeprefix("data:").strip()
        if not line.startswith("data:") or not data:
            continue
        if data == "[DONE]":
            return
        chunk, streamed = json.loads(data), True
        if "error" in chunk:
            raise ValueError(chunk["error"])
        for choice in chunk["choices"][:1]:
            yield (choice.get("delta") or {}).get("content") or ""
    if not streamed:
        raise ValueError("its reply was not a stream of server-sent events")


LLM = NoLLM | Storyteller | EmbeddedLLM | RemoteLLM


def load_llm(name: str, model: str | None, device: torch.device) -> LLM:
    if name == "none":
        return NoLLM()
    if name == "story":
        return Storyteller()
    if "://" in name:
        return RemoteLLM(name, model)
    return EmbeddedLLM(name, device)
