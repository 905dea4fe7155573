"""Typed Python functions as tools, and the running of any tool."""

import asyncio
import inspect
import re
import uuid
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, cast

import pydantic
import pydantic_core

from duplexlm._errors import DuplexError, gist
from duplexlm.jobs import Call, Result, ToolSchema

TOOL_TIMEOUT_S = 60
RESULT_LETTERS = 8000
NO_RESULT = f"No result after {TOOL_TIMEOUT_S} s. It may yet take effect."


@dataclass(frozen=True, kw_only=True)
class Tool:
    name: str
    description: str
    parameters: dict[str, Any]  # a JSON schema
    run: Callable[[str], Awaitable[str]]  # from arguments in JSON
    is_users: bool = False  # It may need the user's own event loop.

    @property
    def schema(self) -> ToolSchema:
        function = {key: getattr(self, key) for key in ("name", "description", "parameters")}
        return {"type": "function", "function": function}


def call_id() -> str:
    return uuid.uuid4().hex[:9]  # Mistral takes nine letters or digits, and nothing else.


def tool_of(function: Callable[..., object]) -> Tool:
    name = getattr(function, "__name__", repr(function))
    try:
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
            raise TypeError("it needs a name of up to 64 ASCII letters, digits and underscores")
        checked = pydantic.TypeAdapter[Any](cast(Any, function))
        parameters = checked.json_schema()
        if parameters.get("type") != "object":
            raise TypeError("an LLM can pass only named arguments")
    except (TypeError, NameError, pydantic.PydanticUserError) as error:
        raise DuplexError(
            f"{name}: cannot be a tool ({gist(error)}). Give a function whose arguments have "
            "types that JSON can carry."
        ) from error

    async def run(arguments: str) -> str:
        value = await asyncio.to_thread(checked.validate_json, arguments)  # This calls it.
        value = await value if inspect.isawaitable(value) else value
        if value is None or isinstance(value, str):
            return value or "Done."
        return pydantic_core.to_json(value, fallback=str).decode()

    description = inspect.getdoc(function) or ""
    return Tool(name=name, description=description, parameters=parameters, run=run, is_users=True)


def by_name(tools: list[Tool]) -> dict[str, Tool]:
    named: dict[str, Tool] = {}
    for tool in tools:
        if named.setdefault(tool.name, tool) is not tool:
            raise DuplexError(f"{tool.name}: two tools have this name. Rename or leave out one.")
    return named


async def run_call(call: Call, tools: dict[str, Tool]) -> Result:
    """A failure goes back to the LLM, which can try again or tell the user."""
    if call.name not in tools:
        return Result(error=f"There is no tool named {call.name}. There are: {', '.join(tools)}.")
    deadline = asyncio.timeout(TOOL_TIMEOUT_S)
    try:
        async with deadline:
            return Result(text=(await tools[call.name].run(call.arguments))[:RESULT_LETTERS])
    except pydantic.ValidationError as error:
        faults = [f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors()]
        return Result(error=f"Wrong arguments. {'; '.join(faults)}"[:RESULT_LETTERS])
    except Exception as error:  # Whatever a tool raises, the conversation goes on.
        if deadline.expired():
            return Result(error=NO_RESULT)
        return Result(error=f"{type(error).__name__}: {error}"[:RESULT_LETTERS])
