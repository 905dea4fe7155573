"""A chat model from `transformers`, run in short steps between which more urgent work can run."""

import json
import re
import uuid
from functools import partial

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from duplexlm._errors import DuplexError
from duplexlm.jobs import Call, Chat, Prime, Result
from duplexlm.llm.embedded.cache import KVCache, Steps, encode, prompt_of
from duplexlm.llm.embedded.messages import for_template, history_of, opening
from duplexlm.llm.embedded.probes import WarningProbes
from duplexlm.llm.prompt import CUTS_IN, KEEPS_QUIET
from duplexlm.model.int8 import round_to_int8
from duplexlm.model.pretrained import load_pretrained

_WRAP_UP_TOKENS, _MOST_TOKENS, _MOST_TOKENS_WITH_CALLS = 45, 110, 400
_REPETITION_PENALTY = 1.15
_SMALL = 1e9  # parameters
_CALL_TAG = "<tool_call>"
# In log odds. An unsure LLM cuts in on half of all harmless talk, and gives harmful advice.
_SURE_TO_CUT_IN = 2.0


class EmbeddedLLM:
    """Decodes greedily. It calls tools if its chat template asks for JSON in <tool_call> tags."""

    def __init__(self, name: str, device: torch.device) -> None:
        model, tokenizer = load_pretrained(name, device, AutoModelForCausalLM, AutoTokenizer)
        if not tokenizer.chat_template:
            raise DuplexError(f"{name}: has no chat template. Choose an instruction-tuned model.")
        self._name, self._model, self._tokenizer = name, model, tokenizer
        self._is_small = self._model.num_parameters() < _SMALL
        round_to_int8(self._model)
        stops = self._model.generation_config.eos_token_id  # one, or a list
        self._stops = {self._tokenizer.eos_token_id, *np.ravel(stops).tolist()}
        self._ellipses = [n for token, n in self._tokenizer.get_vocab().items() if "..." in token]
        # Speak-up checks come between the answers, and must not cost those their cache.
        self._latest = {speaks_up: KVCache(self._model) for speaks_up in (False, True)}
        self._encode = partial(encode, self._tokenizer)
        self._probes = WarningProbes(self._model, self._tokenizer)

    def run(self, job: Chat) -> Steps[None]:
        if job.tools and _CALL_TAG not in str(self._tokenizer.chat_template):
            raise DuplexError(
                f"{self._name}: cannot call tools. Give --llm a server's URL, or a model that "
                "can, such as ibm-granite/granite-4.0-350m."
            )
        shown, speaks_up = history_of(job, self._is_small), job.mode == "speak-up"
        messages = [*opening(job), *map(for_template, shown)]
        prompt = prompt_of(self._tokenizer, messages, list(job.tools) or None)
        if len(prompt) > getattr(self._model.config, "max_position_embeddings", len(prompt)):
            raise DuplexError(f"{self._name}: cannot read {len(prompt)} tokens. Send it less.")
        context = self._latest[speaks_up] = self._latest[speaks_up].branch(prompt)
        logits = yield from context.read(prompt)
        if isinstance(job, Prime):
            yield from self._probes.warning(job.watch) if job.watch else ()
            yield Result()
            return
        yes, no = (self._encode(verdict)[0] for verdict in (CUTS_IN, KEEPS_QUIET))
        if speaks_up and logits[yes] - logits[no] < _SURE_TO_CUT_IN:
            warning = (yield from self._probes.warning(job.watch)) if job.watch else ""
            yield Result(text=warning or KEEPS_QUIET)
            return
        # Earlier answers count as repetition too, or a small model gives one of them for ever.
        earlier = " ".join(m["content"] for m in shown if m["role"] == "assistant")
        earlier_tokens = list({*self._encode(earlier)} - {*self._encode(shown[-1]["content"])})
        said = ""
        for count in range(_MOST_TOKENS_WITH_CALLS):
            answer, calling = context.tokens[len(prompt) :], _CALL_TAG in said
            if not job.tools:  # A call has to repeat names and punctuation.
                used = earlier_tokens + answer
                logits[used] /= torch.where(logits[used] > 0, _REPETITION_PENALTY, 1)
            logits[self._ellipses] = -torch.inf  # It would copy a cut answer, and stop there.
            token = int(logits.argmax())
            if token in self._stops:
                break
            text = self._tokenizer.decode([*answer, token])
            is_enough = count > _WRAP_UP_TOKENS or speaks_up
            wraps_up = is_enough and _sentence_ended(said, text[len(said) :])
            if not calling and (wraps_up or count >= _MOST_TOKENS):
                break
            if not text.endswith("\ufffd"):  # Wait for the rest of a character's bytes.
                yield Result(text=text[len(said) :], done=False)
                said = text
            logits = context.feed([token])[-1]
        yield Result(calls=self._calls_in(said) if job.tools else ())

    def _calls_in(self, text: str) -> tuple[Call, ...]:
        try:
            written = re.findall(rf"{_CALL_TAG}(.*?)(?:</tool_call>|$)", text, re.DOTALL)
            return tuple(
                Call(f"call_{uuid.uuid4().hex[:9]}", str(call["name"]), _json(call["arguments"]))
                for call in map(json.loads, written)
            )
        except (ValueError, LookupError, TypeError) as error:
            raise DuplexError(
                f"{self._name}: wrote a tool call that is not a name and arguments in JSON. "
                "Use a larger --llm, or a server that knows this model's format."
            ) from error


def _sentence_ended(said: str, piece: str) -> bool:
    return piece[:1].isspace() and said.endswith((".", "!", "?")) and not said[-2:-1].isdigit()


def _json(arguments: object) -> str:
    return arguments if isinstance(arguments, str) else json.dumps(arguments)
