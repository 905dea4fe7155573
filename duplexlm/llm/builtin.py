"""The tools that an embedded LLM has with no set-up.

Each answers in a whole sentence that repeats what it understood. That is spoken as it stands, since
a small LLM would garble the numbers.
"""

import ast
import json
import math
import operator
import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import cache
from typing import Any
from zoneinfo import ZoneInfo, available_timezones

from babel.dates import format_date, format_time

TIMER = "builtin_timer"
SECONDS = {"hour": 3600, "minute": 60, "second": 1}
_MOST_TIMERS, _LONGEST_TIMER_S = 20, 24 * 3600
_OPERATIONS: dict[type, Callable[..., float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: math.pow,
    ast.USub: operator.neg,
}
_SIGNS = {
    "+": " plus ",
    "-": " minus ",
    "*": " times ",
    "/": " divided by ",
    "^": " to the power of ",
    "%": " percent",
    "sqrt": " the square root of ",
}


def now() -> datetime:
    return datetime.now(UTC).astimezone()


def clock(place: str = "", zone: str = "") -> str:
    """`zone` is the LLM's guess for the place, so the answer names it."""
    if not place:
        return f"It is {format_time(now(), 'h:mm a', locale='en')}."
    zones = {name.rpartition("/")[2].replace("_", " ").lower(): name for name in _zones()}
    if not (name := zones.get(place.lower()) or (zone in _zones() and zone)):
        return f"I don't know the time zone of {place}."
    time = format_time(now().astimezone(ZoneInfo(name)), "h:mm a", locale="en")
    return f"It is {time}, {name.rpartition('/')[2].replace('_', ' ')} time."


@cache
def _zones() -> list[str]:
    """Those of places. "EST" and the like know no summer time."""
    return sorted(name for name in available_timezones() if len(name) > 3 or name == "UTC")


def date(days_ahead: int) -> str:
    day = format_date(now().date() + timedelta(days_ahead), "full", locale="en")
    named = {0: "Today is", 1: "Tomorrow is", -1: "Yesterday was"}.get(days_ahead)
    counted = f"In {days_ahead} days it is" if days_ahead > 0 else f"{-days_ahead} days ago it was"
    return f"{named or counted} {day}."


def calculate(expression: str) -> str:
    """Of numbers, + - * / ^, sqrt(), brackets, and "15% of"."""
    source = re.sub(r"([\d.]+)%", r"(\1/100)", expression).replace(" of ", "*").replace("^", "**")
    words = re.sub(r"sqrt|[-+*/^%]", lambda sign: _SIGNS[sign[0]], expression)
    words = " ".join(words.replace("(", " ").replace(")", " ").split())
    try:
        value = _value(ast.parse(source, mode="eval").body) + 0.0
        shown = f"{value:,.{4 if abs(value) >= 0.01 else 10}f}".rstrip("0").rstrip(".")
        is_exact = math.isclose(float(shown.replace(",", "")), value) and abs(int(value)) < 2**53
    except (ArithmeticError, ValueError, SyntaxError, KeyError):
        return f"I cannot work out {words}."
    return f"{words[0].upper()}{words[1:]} is {'about ' * (not is_exact)}{shown}."


def _value(node: Any) -> float:
    if isinstance(node, ast.BinOp):
        return _OPERATIONS[type(node.op)](_value(node.left), _value(node.right))
    if isinstance(node, ast.UnaryOp):
        return _OPERATIONS[type(node.op)](_value(node.operand))
    if isinstance(node, ast.Call) and ast.unparse(node.func) == "sqrt" and len(node.args) == 1:
        return math.sqrt(_value(node.args[0]))
    return float(ast.unparse(node))


class Timers:
    """One conversation's, on its own clock. They end with it."""

    def __init__(self) -> None:
        self._now, self._running = 0.0, list[tuple[float, int]]()  # when each ends, and its length

    def due(self, now: float) -> list[str]:
        """Call it on every tick. Returns what to say of those that have just ended."""
        ended = [seconds for end, seconds in self._running if end <= now]
        self._now, self._running = now, [each for each in self._running if each[0] > now]
        return [f"Your timer for {_duration(seconds)} is up." for seconds in ended]

    def run(self, arguments: str) -> str:
        """{"action": "set", "seconds": 90}; or "cancel", for the latest; or "left"."""
        order = json.loads(arguments)
        if order["action"] == "set":
            if not 0 < order["seconds"] <= _LONGEST_TIMER_S or len(self._running) >= _MOST_TIMERS:
                return f"I can only keep {_MOST_TIMERS} timers, each of a second to a day."
            self._running.append((self._now + order["seconds"], order["seconds"]))
            return f"Timer set for {_duration(order['seconds'])}."
        if not self._running:
            return "No timer is running."
        if order["action"] == "cancel":
            return f"I have cancelled the timer for {_duration(self._running.pop()[1])}."
        return " ".join(
            f"The timer for {_duration(seconds)} has {_duration(math.ceil(end - self._now))} left."
            for end, seconds in self._running
        )


def _duration(seconds: int) -> str:
    parts = []
    for unit, length in SECONDS.items():
        count, seconds = divmod(seconds, length)
        parts += [f"{count} {unit}{'s' * (count != 1)}"] * bool(count)
    return " and ".join(parts)
