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
from duplexlm.llm.embedded.decoder import ChatModel, PrefixCache, Steps
from duplexlm.llm.embedded.meaning import SentenceEncoder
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
_MOST_ARGUMENT_TOKENS, _MOST_LETTERS = 40, 300

_SPAN_OF_TIME = re.compile(r"yesterday|tomorrow|hour|min|sec|(\d|one) day|days|week|fortn", re.I)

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
        r"no place|[\w' .-]{1,40}, [\w/-]{1,40}",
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
        r"today|tomorrow|yesterday|other|in \d{1,4} (day|week)s?|\d{1,4} (day|week)s? ago",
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
_AMENDING = """Each request is written again with the change that follows it.

Request: Get me a taxi to the station at eight.
Change: No, at nine.
New request: Get me a taxi to the station at nine.

Request: What sound does a cow make?
Change: Sorry, I meant a duck.
New request: What sound does a duck make?

Request: I want three red pens for Anna.
Change: Actually, make them green.
New request: I want three green pens for Anna.

Request: What is the weather like?
Change: And in Lima?
New request: What is the weather like in Lima?

Request: Deliver some apples to my office.
Change: Oh, pears, sorry.
New request: Deliver some pears to my office.

Request: Please send two boxes on the first of May.
Change: Wait, not two, seven.
New request: Please send seven boxes on the first of May.

"""


class Skills:
    def __init__(self, decoder: ChatModel, encoder: SentenceEncoder) -> None:
        self._decoder, self._encoder, self._layer = decoder, encoder, load_file(WEIGHTS)
        self._tokens = [decoder.encode(f" {skill}")[0] for skill in SKILLS]
        prompts = [_CHOOSING, _AMENDING, *(examples for examples, _ in _ARGUMENTS.values())]
        self._caches = {prompt: PrefixCache(decoder) for prompt in prompts}
        self._unread = set(prompts)
        decoder.matcher(LLMatcher.grammar_from_regex("a"))  # The first is slow.

    def prepare(self, is_idle: bool) -> Steps[None]:
        """Read the examples: all of them only after a reply, since that takes seconds."""
        for examples, cache in list(self._caches.items())[: None if is_idle else 1]:
            if examples in self._unread:
                yield from cache.read(self._decoder.encode(examples, True))
                self._unread.discard(examples)

    def choose(self, request: str) -> Steps[str]:
        odds = self._odds(request)
        is_proposed = odds > -_PROPOSED
        if is_proposed.sum() > 1:
            prompt = self._decoder.encode(f"{_CHOOSING}{request[-_MOST_LETTERS:]} ->", True)
            logits = yield from self._caches[_CHOOSING].read(prompt)
            odds += _WEIGHT_OF_THE_LLM * logits[self._tokens]
        return SKILLS[int(odds.masked_fill(~is_proposed, -torch.inf).argmax())]

    def may_be(self, skill: str, request: str, margin: float = _CONCEIVABLE) -> bool:
        return bool(self._odds(request)[SKILLS.index(skill)] > -margin)

    def use(self, tool: str, request: str) -> Steps[Result | None]:
        """None if the LLM finds that the tool does not fit after all."""
        examples, form = _ARGUMENTS[tool]
        said = re.findall(r"(\d+(?:\.\d+)?)[ -](hour|minute|second)", request)
        if tool == "timer" and said and "half" not in request:  # It may choose only among those.
            form = form.replace(_SPAN, f"({'|'.join(re.escape(n) + f' {u}' for n, u in said)})s?")
        argument = yield from self._written(examples, f"{request[-_MOST_LETTERS:]} ->", form)
        if not argument or argument == "other":
            return None
        if tool == "clock":
            place, _, zone = argument.partition(", ")
            is_named = zone and _words(place) & _words(request)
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

    def amended(self, request: str, change: str) -> Steps[tuple[str, str] | None]:
        """The request with the change worked in, which a small LLM overlooks; and its new words.

        It can use only words from the two, so it invents nothing.
        """
        old, offered = _words(request), _words(change)
        if len(request + change) > _MOST_LETTERS or not old or not offered - old:
            return None
        word = f"(?i:{'|'.join(sorted(old | offered))})"
        asked = f"Request: {request}\nChange: {change}\nNew request:"
        form = rf"[$£€]?{word}([^\w\n]{{1,3}}{word})*[.?!]?"
        new = (yield from self._written(_AMENDING, asked, form)) or ""
        added = [w.strip(",.?!") for w in new.split() if _words(w) - old]
        is_faithful = added and 2 * len(_words(new) & old) >= len(old) and new != change
        return (new, " ".join(added)) if is_faithful else None

    def _odds(self, request: str) -> torch.Tensor:
        odds = self._layer["weight"] @ self._encoder.embed([request])[0] + self._layer["bias"]
        return odds - odds.max()

    def _written(self, examples: str, text: str, form: str) -> Steps[str | None]:
        prompt = self._decoder.encode(examples + text, True)
        grammar = LLMatcher.grammar_from_regex(rf" ({form})\n")
        with self._caches[examples].open(prompt) as cache:
            written = yield from cache.write(prompt, grammar, _MOST_ARGUMENT_TOKENS)
        return self._decoder.decode(written).strip() if written else None


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.lower()))


def _days(when: str) -> int:
    if not (count := re.search(r"\d+", when)):
        return ("yesterday", "today", "tomorrow").index(when) - 1
    return int(count[0]) * (7 if "week" in when else 1) * (-1 if "ago" in when else 1)
