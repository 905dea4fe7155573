"""Work a correction into the request before it, since a small LLM overlooks it in a second turn.

The LLM can use only words from the two, so it invents nothing.
"""

import re

from duplexlm.llm.embedded.decoder import ChatModel, Steps
from duplexlm.llm.embedded.examples import MOST_LETTERS, Examples
from duplexlm.llm.embedded.meaning import Meanings, words_of

Corrected = tuple[str, str]  # the new request, and the words in it that are new
_LONGEST_SWAP, _LONGEST_CHANGE = 3, 8  # words
_ALIKE = 0.4  # The cosine of "museum" and "library" is 0.46, and of "bees" and "hungry" 0.35.
_REWRITING = """Each request is written again with the change that follows it.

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
_SWAPPING = """Each change puts new words in the place of old words of the request.

Request: Get me a taxi to the station at eight.
Change: No nine
Not eight, but nine.

Request: What sound does a cow make?
Change: Sorry, I meant a duck.
Not cow, but duck.

Request: I want three red pens for Anna.
Change: Actually can you make them green?
Not red, but green.

Request: Deliver some apples to my office.
Change: Oops pears
Not apples, but pears.

Request: Fly me to Oslo on the first of May.
Change: Wait not Oslo Cape Town.
Not Oslo, but Cape Town.

"""


class Corrections:
    def __init__(self, decoder: ChatModel, encoder: Meanings) -> None:
        self._encoder = encoder
        self._rewriting = Examples(decoder, _REWRITING)
        self._swapping = Examples(decoder, _SWAPPING)

    def prepare(self) -> Steps[None]:
        yield from self._rewriting.prepare()
        yield from self._swapping.prepare()

    def corrected(self, request: str, change: str) -> Steps[Corrected | None]:
        old = words_of(request)
        if len(request + change) > MOST_LETTERS or not old or not words_of(change) - old:
            return None
        case = f"Request: {request}\nChange: {change}\n"
        rewritten = yield from self._rewritten(case, request, change)
        return rewritten or (yield from self._swapped(case, request, change))

    def _rewritten(self, case: str, request: str, change: str) -> Steps[Corrected | None]:
        old = words_of(request)
        word = f"(?i:{'|'.join(sorted(old | words_of(change)))})"
        form = rf"[$£€]?{word}([^\w\n]{{1,3}}{word})*[.?!]?"
        new = yield from self._rewriting.written(f"{case}New request:", form)
        added = [w.strip(",.?!") for w in new.split() if words_of(w) - old]
        is_faithful = added and 2 * len(words_of(new) & old) >= len(old) and new != change
        return (new, " ".join(added)) if is_faithful else None

    def _swapped(self, case: str, request: str, change: str) -> Steps[Corrected | None]:
        """Where the recogniser left out a comma, the LLM often just copies the request.

        Here it must name a swap even if there is none, so only one of like things counts.
        """
        olds = [run for run in _runs(request) if _place(run, request)]
        news = [run for run in _runs(change) if not words_of(run) & words_of(request)]
        if len(change.split()) > _LONGEST_CHANGE or not olds or not news:
            return None
        old_form, new_form = (
            "|".join(r.replace(".", r"\.") for r in runs) for runs in (olds, news)
        )
        swap = yield from self._swapping.written(f"{case}Not", rf"({old_form}), but ({new_form})\.")
        old, _, new = swap.removesuffix(".").partition(", but ")
        if not new or self._encoder.embed([old, new]).prod(0).sum() < _ALIKE:
            return None
        start, end = _place(old, request) or (0, 0)
        return request[:start] + new + request[end:], new


def _runs(text: str) -> list[str]:
    """Each stretch of a few words. "7:30", "1.5" and "o'clock" are one word."""
    words = re.findall(r"\w+(?:[':.]\w+)*", text)
    lengths = range(1, _LONGEST_SWAP + 1)
    return sorted({" ".join(words[at : at + n]) for at in range(len(words)) for n in lengths})


def _place(run: str, text: str) -> tuple[int, int] | None:
    """None unless it stands there just once."""
    places = [found.span() for found in re.finditer(rf"\b{re.escape(run)}\b", text)]
    return places[0] if len(places) == 1 else None
