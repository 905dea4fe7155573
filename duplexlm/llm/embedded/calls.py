"""Calls of the user's tools by an embedded LLM. A grammar keeps them to each tool's schema."""

import json
import re
from collections.abc import Sequence
from typing import Any

from llguidance import LLMatcher
from num2words import num2words

from duplexlm._errors import DuplexError
from duplexlm.jobs import Call, Message, Result, ToolSchema
from duplexlm.llm.embedded.decoder import ChatModel, KVCache, PrefixCache, Steps
from duplexlm.llm.tools import call_id

OPENING, CLOSING = "<tool_call>", "</tool_call>"
_MOST_TOKENS, _MOST_MESSAGES = 300, 5
_STYLE: Any = {
    "whitespace_flexible": False,
    "item_separator": ", ",
    "key_separator": ": ",
    "lenient": True,
}
_EXAMPLES = """After each conversation stands the tool call that its last line asks for, or none.

Tools:
find_train(origin, destination): Look up a train.
water_plants(): Water the garden.
buy_stamps(count): Buy stamps.

User: Is there a train from Leeds to York?
Call: find_train {"origin": "Leeds", "destination": "York"}

User: Who wrote Emma?
Call: none

User: I'd like some stamps.
Call: buy_stamps {"count": null}

User: I love travelling by train.
Call: none

User: I need a train to Bath.
Assistant: Where from?
User: From Oxford.
Call: find_train {"origin": "Oxford", "destination": "Bath"}

User: Get me six stamps.
Assistant: I have bought six stamps.
User: Great, thank you.
Call: none

User: The garden is dry, please see to it.
Call: water_plants {}

Tools:
"""


def native_call(
    decoder: ChatModel, cache: KVCache, prompt: list[int], tools: Sequence[ToolSchema]
) -> Steps[tuple[Call, list[int]]]:
    """After a prompt that ends in OPENING. Returns the call, and its tokens up to CLOSING."""
    functions = {tool["function"]["name"]: tool["function"] for tool in tools}
    names = "|".join(map(re.escape, functions))
    grammar = LLMatcher.grammar_from_regex(rf'\n?\{{"name": "({names})", "arguments":')
    head = yield from _write(cache, prompt, grammar)
    name = decoder.decode(head).split('"')[3]
    rest = yield from _write(cache, prompt + head, _grammar(functions[name]["parameters"], "}\n"))
    return Call(call_id(), name, decoder.decode(rest).strip()[:-1]), head + rest


class PromptedCalls:
    """For an LLM that was never taught to call tools. It makes one call a turn."""

    def __init__(self, decoder: ChatModel) -> None:
        self._decoder, self._cache = decoder, PrefixCache(decoder)

    def prepare(self, tools: Sequence[ToolSchema]) -> Steps[None]:
        yield from self._cache.read(self._prompt(tools, ""))

    def call(self, tools: Sequence[ToolSchema], history: list[Message]) -> Steps[Result | None]:
        """A call, or a question for what it lacks. None if no tool is needed."""
        functions = {tool["function"]["name"]: tool["function"] for tool in tools}
        talk = "".join(
            f"{message['role'].title()}: {line}\n"
            for message in history[-_MOST_MESSAGES:]
            for line in message["content"].splitlines()
        )
        prompt = self._prompt(tools, f"{talk}Call:")
        names = "|".join(map(re.escape, functions))
        with self._cache.open(prompt) as cache:
            choice = LLMatcher.grammar_from_regex(rf' (none|({names}) \{{"?)')
            name = self._decoder.decode((yield from _write(cache, prompt, choice))).strip(' {"')
        if name not in functions:
            return None
        schema = functions[name]["parameters"]
        known = schema["properties"]
        open_ended = {key: {"anyOf": [each, {"type": "null"}]} for key, each in known.items()}
        asked = schema | {
            "properties": open_ended,
            "required": list(known),
            "additionalProperties": False,
        }
        prompt = self._prompt(tools, f"{talk}Call: {name}")
        with self._cache.open(prompt) as cache:
            rest = yield from _write(cache, prompt, _grammar(asked, "\n"))
        written = json.loads(self._decoder.decode(rest))
        said = " ".join(message["content"] for message in history)
        given = {key: value for key, value in written.items() if _is_said(value, known[key], said)}
        if lacking := [key for key in schema.get("required", ()) if key not in given]:
            return Result(text=f"I still need to know: {' and '.join(lacking).replace('_', ' ')}.")
        return Result(calls=(Call(call_id(), name, json.dumps(given)),))

    def _prompt(self, tools: Sequence[ToolSchema], talk: str) -> list[int]:
        listed = "".join(
            f"{each['name']}({', '.join(each['parameters']['properties'])}): "
            f"{' '.join((each.get('description') or '').split())}\n"
            for each in (tool["function"] for tool in tools)
        )
        return self._decoder.encode(f"{_EXAMPLES}{listed}\n{talk}", True)


def _grammar(schema: dict[str, Any], ending: str) -> str:
    closed = json.dumps({"additionalProperties": False} | schema | {"x-guidance": _STYLE})
    return LLMatcher.grammar_from_lark(f'start: " " it {json.dumps(ending)}\nit: %json {closed}')


def _write(cache: KVCache, prompt: list[int], grammar: str) -> Steps[list[int]]:
    if (written := (yield from cache.write(prompt, grammar, _MOST_TOKENS))) is None:
        raise DuplexError(
            f"the LLM's tool call ran past {_MOST_TOKENS} tokens. Try a larger --llm."
        )
    return written


def _is_said(value: object, schema: dict[str, Any], said: str) -> bool:
    """It would make up whatever a call lacks. A date and the like are never said as written."""
    if value is None or isinstance(value, bool | list | dict) or '"format"' in json.dumps(schema):
        return value is not None
    forms = (
        [str(value)]
        if isinstance(value, str)
        else [str(value).removesuffix(".0"), num2words(value)]
    )
    joined = re.sub(r"(?<=\d)[,.\s-]+(?=\d)", "", said)  # "4, 4, 1, 7" and "1,200"
    words = set(re.findall(r"[^\W_]+", f"{said} {joined}".lower()))
    return any({*re.findall(r"[^\W_]+", form.lower())} <= words for form in forms if form)
