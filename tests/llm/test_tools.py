import asyncio
from datetime import date
from typing import Literal

import pytest

from duplexlm import DuplexError
from duplexlm.jobs import Call
from duplexlm.llm.tools import by_name, run_call, tool_of


def book(day: date, area: Literal["inside", "terrace"] = "inside") -> dict:
    """Book a table."""
    if day.weekday() == 0:
        raise LookupError("closed on Mondays")
    return {"weekday": day.weekday(), "area": area}


async def nap(seconds: float) -> None:
    await asyncio.sleep(seconds)


def run(name, arguments):
    tools = by_name([tool_of(book), tool_of(nap)])
    return asyncio.run(run_call(Call("1", name, arguments), tools))


def test_types_and_the_docstring_become_the_schema():
    function = tool_of(book).schema["function"]
    assert (function["name"], function["description"]) == ("book", "Book a table.")
    assert function["parameters"]["required"] == ["day"]
    assert function["parameters"]["properties"]["area"]["enum"] == ["inside", "terrace"]


def test_arguments_arrive_as_their_types():
    assert run("book", '{"day": "2027-01-05"}').text == '{"weekday":1,"area":"inside"}'
    assert run("nap", '{"seconds": 0}').text == "Done."


@pytest.mark.parametrize(
    ("name", "arguments", "cause"),
    [
        ("book", '{"day": "2027-01-04"}', "closed on Mondays"),
        ("book", '{"day": "soon"}', "Wrong arguments. day"),
        ("book", '{"day": ', "Invalid JSON"),
        ("cook", "{}", "no tool named cook"),
        ("nap", '{"seconds": 600}', "No result after"),
    ],
)
def test_a_failure_is_told_to_the_llm(monkeypatch, name, arguments, cause):
    monkeypatch.setattr("duplexlm.llm.tools.TOOL_TIMEOUT_S", 0.2 if name == "nap" else 60)
    assert cause in run(name, arguments).error


def test_unusable_tools_are_refused():
    def connect(loop: asyncio.AbstractEventLoop) -> None: ...

    for function in (lambda: None, connect):
        with pytest.raises(DuplexError, match="cannot be a tool"):
            tool_of(function)
    with pytest.raises(DuplexError, match="two tools have this name"):
        by_name([tool_of(book), tool_of(book)])
