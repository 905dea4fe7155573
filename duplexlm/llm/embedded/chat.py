"""A chat model from `transformers`, run in short steps between which more urgent work can run."""

import copy
import json
import re
import uuid

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from duplexlm._errors import DuplexError
from duplexlm.jobs import Ask, Call, Message, Prime, Result
from duplexlm.llm.embedded.cache import KVCache, Steps
from duplexlm.llm.embedded.digest import digest
from duplexlm.llm.embedded.examples import examples_for
from duplexlm.llm.embedded.probes import WarningProbes
from duplexlm.llm.prompt import CUTS_IN, IN_A_GROUP, KEEPS_QUIET, ON_THE_LOOKOUT, RECALLED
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
        self._name = name
        self._model, self._tokenizer = load_pretrained(
            name, device, AutoModelForCausalLM, AutoTokenizer
        )
        if not self._tokenizer.chat_template:
            raise DuplexError(f"{name}: has no chat template. Choose an instruction-tuned model.")
        self._is_small = self._model.num_parameters() < _SMALL
        round_to_int8(self._model)
        stops = self._model.generation_config.eos_token_id
        self._stops = {
            self._tokenizer.eos_token_id,
            *(stops if isinstance(stops, list) else [stops]),
        }
        self._ellipses = [n for token, n in self._tokenizer.get_vocab().items() if "..." in token]
        # The lookout's requests come between the answers', and must not cost those their cache.
        self._latest = {looks_out: KVCache(self._model) for looks_out in (False, True)}
        self._probes = WarningProbes(self._model, self._tokenizer)

    def run(self, job: Ask | Prime) -> Steps[None]:
        prompt = self._prompt(job)
        if len(prompt) > getattr(self._model.config, "max_position_embeddings", len(prompt)):
            raise DuplexError(f"{self._name}: cannot read {len(prompt)} tokens. Send it less.")
        looks_out = ON_THE_LOOKOUT in job.messages[0]["content"]
        context = self._latest[looks_out] = self._latest[looks_out].branch(prompt)
        logits = yield from context.read(prompt)
        if isinstance(job, Prime):
            yield from self._probes.warning(job.watch) if job.watch else ()
            yield Result()
            return
        if looks_out and self._odds_of_cutting_in(logits) < _SURE_TO_CUT_IN:
            warning = (yield from self._probes.warning(job.watch)) if job.watch else ""
            yield Result(text=warning or KEEPS_QUIET)
            return
        # Earlier answers count as repetition too, or a small model gives one of them for ever.
        shown = self._history(job)
        earlier = " ".join(m["content"] for m in shown if m["role"] == "assistant")
        earlier_tokens = list({*self._encode(earlier)} - {*self._encode(shown[-1]["content"])})
        said = ""
        for count in range(_MOST_TOKENS_WITH_CALLS):
            answer, calling = context.tokens[len(prompt) :], _CALL_TAG in said
            if not job.tools:  # A call has to repeat names and punctuation.
                used = earlier_tokens + answer
                logits[used] /= torch.where(logits[used] > 0, _REPETITION_PENALTY, 1)
            logits[self._ellipses] = -torch.inf  # It would copy `_trailing_off`, and stop there.
            token = int(logits.argmax())
            if token in self._stops:
                break
            text = self._tokenizer.decode([*answer, token])
            wraps_up = count > _WRAP_UP_TOKENS and _sentence_ended(said, text[len(said) :])
            wraps_up |= looks_out and _sentence_ended(said, text[len(said) :])
            if not calling and (wraps_up or count >= _MOST_TOKENS):
                break
            if not text.endswith("\ufffd"):  # Wait for the rest of a character's bytes.
                yield Result(text=text[len(said) :], done=False)
                said = text
            logits = context.feed([token])[-1]
        yield Result(calls=self._calls_in(said) if job.tools else ())

    def _odds_of_cutting_in(self, logits: torch.Tensor) -> float:
        return float(logits[self._encode(CUTS_IN)[0]] - logits[self._encode(KEEPS_QUIET)[0]])

    def _encode(self, text: str) -> list[int]:
        return self._tokenizer.encode(text, add_special_tokens=False)

    def _history(self, job: Ask | Prime) -> list[Message]:
        system, *history = job.messages
        role, _, recalled = system["content"].partition(RECALLED)
        history = history or [{"role": "user", "content": "Hello"}]
        if self._is_small and not job.tools and IN_A_GROUP not in role:
            return digest(history, recalled.splitlines())
        if recalled:  # Ahead of the history, they would make it read all of that again.
            last = max(n for n, message in enumerate(history) if message["role"] == "user")
            reminder = "I told you earlier: " + " ".join(recalled.splitlines())
            history[last] = {"role": "user", "content": f"{reminder}\n{history[last]['content']}"}
        return [turn for m in history for turn in _separate_turns(m)] if job.tools else history

    def _prompt(self, job: Ask | Prime) -> list[int]:
        if job.tools and _CALL_TAG not in str(self._tokenizer.chat_template):
            raise DuplexError(
                f"{self._name}: cannot call tools. Give --llm a server's URL, or a model that "
                "can, such as ibm-granite/granite-4.0-350m."
            )
        role = job.messages[0]["content"].partition(RECALLED)[0]
        system, examples = (
            {"role": "system", "content": role},
            [] if job.tools else examples_for(role),
        )
        history = self._history(job)
        return self._tokenizer.apply_chat_template(
            [system, *examples, *(_with_parsed_arguments(_trailing_off(m)) for m in history)],
            tools=list(job.tools) or None,
            add_generation_prompt=True,
            return_dict=False,
            enable_thinking=False,
        )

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


def _separate_turns(message: Message) -> list[Message]:
    """A small model calls a tool with the first value that it reads in a message."""
    if message["role"] != "user":
        return [message]
    return [message | {"content": turn} for turn in message["content"].split("\n")]


def _trailing_off(message: Message) -> Message:
    """A small model copies an interrupted answer, and stops where it was cut."""
    was_cut = message["role"] == "assistant" and message["content"][-1:].isalnum()
    return message | {"content": message["content"] + "..."} if was_cut else message


def _with_parsed_arguments(message: Message) -> Message:
    """Chat templates take a call's arguments as an object, where OpenAI has a string."""
    message = copy.deepcopy(message)
    for call in message.get("tool_calls", ()):
        call["function"]["arguments"] = json.loads(call["function"]["arguments"])
    return message
