"""Draw exchanges from a corpus's own text, in any language. They are model-labelled.

What several conversations say in the same few words is small talk, which the model keeps. It
delegates the rest.
"""

import math
import random
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

from duplexlm._language import joined
from duplexlm.model.features import split_words
from duplexlm.train.exchanges import Exchange
from duplexlm.train.prepared import Labels
from duplexlm.train.transcripts import AGENT, USER, Word
from duplexlm.tts.speech import NO_PAUSE, gap_after

_MOST_TURNS = 50_000
_RECURS = 3  # in this many conversations
_LEAST_SHARE, _MOST_PHRASES = 0.005, 8
_LONGEST_SMALL_TALK = 12  # words
_CLAUSE_PAUSE_S, _PAUSE_S, _HELD_S = 0.25, 0.3, 2.1
_SETTLED_S = 2
_LONGEST_OPENER_S, _LONGEST_LEAD_IN_S = 0.6, 1.6


@dataclass(frozen=True)
class _Turn:
    conversation: int
    user: str
    agent: str
    label: bool | None  # whether the corpus says that it is delegated
    first_clauses: list[tuple[str, float]]  # of the reply, but for its last; with their lengths


def derive(corpus: Iterable[Labels], openers: list[str]) -> list[Exchange]:
    """`openers` are those that the model will have anyway."""
    turns: list[_Turn] = []
    backchannels: list[tuple[int, str]] = []
    exchanges: list[Exchange] = []
    for number, labels in enumerate(corpus):
        turns += _turns(labels, number)
        # Earlier in a turn, it is more likely a short reply.
        begun = [(start + _SETTLED_S, end) for start, end in labels.floor.user_turns]
        spans = (s for s in labels.floor.agent_backchannels if any(a < s[0] < b for a, b in begun))
        backchannels += [(number, _text(labels.said(AGENT, span))) for span in spans]
        exchanges += _endings(labels, random.Random(number))
        if len(turns) > _MOST_TURNS:
            break
    stock_questions = _recurring((t.conversation, t.user) for t in turns)
    stock_replies = _recurring((t.conversation, t.agent) for t in turns)
    handed_on = []
    for turn in turns:
        is_stock = _key(turn.user) in stock_questions and _key(turn.agent) in stock_replies
        is_small = max(map(len, (_key(turn.user), _key(turn.agent)))) <= _LONGEST_SMALL_TALK
        kept = is_stock and is_small and not re.search(r"\d", turn.user + turn.agent)
        delegate = (not kept if turn.label is None else turn.label) or not turn.agent
        handed_on += [turn] * (delegate and _key(turn.agent) not in stock_replies)
        if turn.user:
            reply = "" if delegate else turn.agent
            exchanges.append(Exchange(user=turn.user, agent=reply, delegate=delegate))
    return exchanges + _stock(handed_on, backchannels, openers)


def _turns(labels: Labels, number: int) -> list[_Turn]:
    turns = []
    for (start, end), reply in labels.floor.answered:
        until = next((later for later, _ in labels.floor.user_turns if later > end), math.inf)
        words = labels.said(AGENT, (reply[0], max(reply[1], until)))
        given = (flag for flag, (a, b) in labels.delegate if a < end and start < b)
        ends = [
            n
            for n, (word, after) in enumerate(pairwise(words), start=1)
            if gap_after(word.text) != NO_PAUSE or after.start - word.end > _CLAUSE_PAUSE_S
        ]
        clauses = [
            (_text(words[a:b]), words[b - 1].end - words[a].start)
            for a, b in pairwise([0, *ends[:2]])
        ]
        if reply == labels.floor.agent_turns[0] and end - start < 1:
            clauses = []  # A greeting comes round every time.
        said = _text(labels.said(USER, (start, end)))
        turns.append(_Turn(number, said, _text(words), next(given, None), clauses))
    return turns


def _endings(labels: Labels, rng: random.Random) -> list[Exchange]:
    """How the user's words end before each silence, and what they say that needs no reply."""
    exchanges = []
    for span in labels.floor.user_backchannels:
        if text := _text(labels.said(USER, span)):
            exchanges.append(Exchange(user=text, context="overlap"))
            exchanges.append(Exchange(user=text, context="interruption"))
    for span, _ in labels.floor.answered:
        words = labels.said(USER, span)
        if not words or not words[-1].text:
            continue
        exchanges.append(Exchange(user=_text(words[-9:]), kind="finished"))
        silences = {n: after.start - word.end for n, (word, after) in enumerate(pairwise(words), 1)}
        cuts = [n for n, silence in silences.items() if silence > _PAUSE_S]
        for n in cuts or rng.sample(sorted(silences), min(1, len(silences))):
            kind = "hold" if silences[n] > _HELD_S else "unfinished"
            exchanges += [Exchange(user=_text(words[:n][-9:]), kind=kind)] * bool(words[n - 1].text)
    return exchanges


def _stock(turns: list[_Turn], hums: list[tuple[int, str]], openers: list[str]) -> list[Exchange]:
    firsts = [(t.conversation, *t.first_clauses[0]) for t in turns if t.first_clauses]
    brief = [(n, text) for n, text, seconds in firsts if seconds < _LONGEST_OPENER_S]
    found = [] if openers else _commonest(brief, 4)
    known = set(map(_key, openers + found))
    # One that is always followed by the same word is part of a fixed reply.
    sequels = defaultdict(set)
    for turn in turns:
        for text, _ in turn.first_clauses:
            sequels[_key(text)].add(_key(turn.agent.partition(text)[2][:30])[:1])
    known |= {clause for clause, words in sequels.items() if len(words) < _RECURS}
    leads = [
        (turn.conversation, text)
        for turn in turns
        for text, seconds in turn.first_clauses
        if seconds < _LONGEST_LEAD_IN_S and len(_key(text)) > 1 and _key(text) not in known
    ]
    stock = {"opener": found, "lead-in": _commonest(leads), "backchannel": _commonest(hums)}
    return [Exchange(kind=kind, agent=text) for kind, texts in stock.items() for text in texts]


def _commonest(said: list[tuple[int, str]], most: int = _MOST_PHRASES) -> list[str]:
    """Each in its usual spelling."""
    recurring = _recurring(said)
    texts = [text for _, text in said]
    counts = Counter(_key(t) for t in texts if _key(t) in recurring and not re.search(r"\d", t))
    spellings = {_key(text): text for text, _ in Counter(texts).most_common()[::-1]}
    least = max(_LEAST_SHARE * len(said), max(counts.values(), default=0) / 4)
    return [spellings[key] for key, count in counts.most_common(most) if count >= least]


def _recurring(said: Iterable[tuple[int, str]]) -> set[tuple[str, ...]]:
    conversations = defaultdict(set)
    for number, text in said:
        conversations[_key(text)].add(number)
    return {key for key, numbers in conversations.items() if key and len(numbers) >= _RECURS}


def _key(text: str) -> tuple[str, ...]:
    return tuple(split_words(text))


def _text(words: list[Word]) -> str:
    return joined([word.text for word in words if word.text])
