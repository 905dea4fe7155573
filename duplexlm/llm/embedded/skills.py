"""Decide whether an English request needs a built-in tool, or is beyond an LLM on its own.

Shown examples, a small LLM alone decides only half of them rightly. So a layer on the sentence's
embedding proposes skills, the LLM's odds add to its odds, and the LLM writes the arguments.
"""

import json
import re
from pathlib import Path

import torch
from llguidance import LLMatcher
from safetensors.torch import load_file

from duplexlm.jobs import Call, Result
from duplexlm.llm import builtin
from duplexlm.llm.embedded.decoder import ChatModel, Steps
from duplexlm.llm.embedded.examples import MOST_LETTERS, Examples
from duplexlm.llm.embedded.meaning import Meanings, words_of
from duplexlm.llm.tools import call_id

WEIGHTS, FORMAT_VERSION = Path(__file__).with_suffix(".safetensors"), "1"  # from tools.llm_skills
TOOLS = ("clock", "date", "math", "timer")
REFUSALS = {
    "weather": "I can't know that, since I have no way to check the weather.",
    "news": "I can't know that, since I have no way to check the news.",
    "live": "I can't know that, since I have no way to look it up.",
    "action": "I can't do that. I can only talk, tell the time, do sums and set timers.",
    "memory": "I don't know that. I can't find it in what you have told me.",
}
SKILLS = ("chat", "amend", *TOOLS, *REFUSALS)
HOW_LONG = "For how long?"
_PROPOSED, _CONCEIVABLE = 2.5, 3.5  # in log odds below the likeliest skill
_WEIGHT_OF_THE_LLM = 0.5

_SPAN_OF_TIME = re.compile(r"yesterday|tomorrow|hour|min|sec|(\d|one) day|days|week|fortn", re.I)
_PLACE = re.compile(r"\bin(?: the)? ([A-Z]\w+(?: [A-Z]\w+){0,3})")
_PAST = re.compile(r"\b(ago|back|before|earlier|last|past|previous|prior)\b", re.I)

_CHOOSING = """Requests to a voice assistant, each with the tool that it needs.

Who painted the Mona Lisa? -> chat
What time is it? -> clock
Set a timer for ten minutes. -> timer
Will it rain tomorrow? -> weather
What is 14 times 6? -> math
Order me a pizza. -> action
My brother is a nurse. -> chat
What's today's date? -> date
What is my sister called? -> memory
Sorry, I meant Madrid. -> amend
What's in the headlines? -> news
When did the war end? -> chat
Is my flight delayed? -> live
"""
_NUMBER = r"\d{1,15}(\.\d{1,9})?"
_TERM = rf"\(?-?({_NUMBER}%?|sqrt\({_NUMBER}\))\)?"
_SPAN = r"\d{1,4}(\.\d)? (hour|minute|second)s?"
_ZONE = r"[\w/-]{1,40}"
_AHEAD, _AGO = r"in \d{1,4} (day|week)s?", r"\d{1,4} (day|week)s? ago"
# For each tool: examples, and the form that its argument must take.
_ARGUMENTS = {
    "clock": (
        """The place that each question names, if any, and its time zone.

Tell me the time in Sydney. -> Sydney, Australia/Sydney
What time is it? -> no place
What's the current time in mountain time? -> mountain time, America/Denver
How late is it in Germany? -> Germany, Europe/Berlin
Do you have the time right now? -> no place
I need to know what time it is in Ohio. -> Ohio, America/New_York
What is the CST time? -> CST, America/Chicago
I need to know the exact time, please. -> no place
What time is it in Dallas, Texas? -> Dallas, America/Chicago
""",
        rf"no place|[\w' .-]{{1,40}}, {_ZONE}",
    ),
    "date": (
        """The day that each question asks about.

What's the date? -> today
What day will it be in three weeks? -> in 3 weeks
What is tomorrow's date? -> tomorrow
Which day of the week is it? -> today
What date is Easter? -> other
What was the date two days ago? -> 2 days ago
Tell me the date twelve days from now. -> in 12 days
What day was it yesterday? -> yesterday
What's the day after tomorrow? -> in 2 days
What year is it? -> today
Would you tell me today's date, please? -> today
""",
        f"today|tomorrow|yesterday|other|{_AHEAD}|{_AGO}",
    ),
    "math": (
        """Each question as a sum.

What is 14 times 6? -> 14 * 6
What's twenty percent of 85? -> 20% of 85
Can you help me with some math? -> other
Add nine and thirty two. -> 9 + 32
What's the square root of 50? -> sqrt(50)
Take 7 away from 90. -> 90 - 7
What is 10% off 60? -> 60 - 10% of 60
What is a third of 81? -> 1/3 of 81
What is the cosine of 40? -> other
Divide 1,200 by 8. -> 1200 / 8
What is five squared? -> 5 ^ 2
""",
        rf"other|{_TERM}(( ?[-+*/^] ?| of ){_TERM})*",
    ),
    "timer": (
        """What each request wants of the timer.

Set a timer for ten minutes. -> 10 minutes
Start a timer. -> unknown
Cancel the timer. -> cancel
Remind me in half an hour. -> 30 minutes
How long is left? -> left
Give me a forty five second countdown. -> 45 seconds
Can you set a timer for me, please? -> unknown
I need one for an hour and 20 minutes. -> 1 hour 20 minutes
""",
        rf"unknown|cancel|left|{_SPAN}( {_SPAN})?",
    ),
}


class Skills:
    def __init__(self, decoder: ChatModel, encoder: Meanings) -> None:
        self._encoder, self._layer = encoder, load_file(WEIGHTS)
        self._tokens = [decoder.encode(f" {skill}")[0] for skill in SKILLS]
        self._choosing = Examples(decoder, _CHOOSING)
        self._writing = {tool: Examples(decoder, text) for tool, (text, _) in _ARGUMENTS.items()}
        decoder.matcher(LLMatcher.grammar_from_regex("a"))  # The first is slow.

    def prepare(self, is_idle: bool) -> Steps[None]:
        """Read the examples: all of them only after a reply, since that takes seconds."""
        yield from self._choosing.prepare()
        for examples in self._writing.values() if is_idle else ():
            yield from examples.prepare()

    def choose(self, request: str) -> Steps[str]:
        odds = self._odds(request)
        is_proposed = odds > -_PROPOSED
        if is_proposed.sum() > 1:
            logits = yield from self._choosing.logits(f"{request[-MOST_LETTERS:]} ->")
            odds += _WEIGHT_OF_THE_LLM * logits[self._tokens]
        return SKILLS[int(odds.masked_fill(~is_proposed, -torch.inf).argmax())]

    def may_be(self, skill: str, request: str, margin: float = _CONCEIVABLE) -> bool:
        return bool(self._odds(request)[SKILLS.index(skill)] > -margin)

    def use(self, tool: str, request: str) -> Steps[Result | None]:
        """None if the LLM finds that the tool does not fit after all."""
        _, form = _ARGUMENTS[tool]
        said = re.findall(r"(\d+(?:\.\d+)?)[ -](hour|minute|second)", request)
        if tool == "timer" and said and "half" not in request:  # It may choose only among those.
            form = form.replace(_SPAN, f"({'|'.join(re.escape(n) + f' {u}' for n, u in said)})s?")
        if tool == "clock" and (named := _PLACE.search(request)):  # Or it may give the local time.
            form = rf"{named[1]}, {_ZONE}"
        if tool == "date":  # It mixes up the past and the future.
            form = form.replace(_AHEAD if _PAST.search(request) else _AGO, "other")
        argument = yield from self._writing[tool].written(f"{request[-MOST_LETTERS:]} ->", form)
        if not argument or argument == "other":
            return None
        if tool == "clock":
            place, _, zone = argument.partition(", ")
            is_named = zone and words_of(place) & words_of(request)
            return Result(text=builtin.clock(place, zone) if is_named else builtin.clock())
        # It copies a value from the examples if the request has none.
        is_made_up = _SPAN_OF_TIME.search(argument) and not _SPAN_OF_TIME.search(request)
        if tool == "date":
            return Result(text=builtin.date(0 if is_made_up else _days(argument)))
        if tool == "math":
            return Result(text=builtin.calculate(argument))
        if argument == "unknown" or is_made_up:
            return Result(text=HOW_LONG)
        spans = re.findall(r"([\d.]+) (hour|minute|second)", argument)
        seconds = round(sum(float(count) * builtin.SECONDS[unit] for count, unit in {*spans}))
        order = {"action": "set", "seconds": seconds} if spans else {"action": argument}
        return Result(calls=(Call(call_id(), builtin.TIMER, json.dumps(order)),))

    def _odds(self, request: str) -> torch.Tensor:
        odds = self._layer["weight"] @ self._encoder.embed([request])[0] + self._layer["bias"]
        return odds - odds.max()


def _days(when: str) -> int:
    if not (count := re.search(r"\d+", when)):
        return ("yesterday", "today", "tomorrow").index(when) - 1
    return int(count[0]) * (7 if "week" in when else 1) * (-1 if "ago" in when else 1)
