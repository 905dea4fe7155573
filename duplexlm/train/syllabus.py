"""Bring together the exchanges that a model had, those of the corpus, and those that were given."""

import random
import string
from collections import defaultdict
from dataclasses import replace
from typing import get_args

from duplexlm.model.drafts import StockKind
from duplexlm.train.exchanges import Exchange

_STOCK_SHARE, _SILENCE_SHARE = 0.02, 0.03  # of each kind
_LEAST_NEW_SHARE = 0.2
_STAND_INS = {"opener": ["backchannel"], "backchannel": ["opener"], "filler": ["lead-in", "opener"],
              "lead-in": ["filler", "opener"]}  # fmt: skip
_KEPT_REPLIES, _KEPT_ENDINGS = 14_000, 8_000


def phrases(exchanges: list[Exchange], kind: str) -> list[str]:
    return list(dict.fromkeys(each.agent for each in exchanges if each.kind == kind))


def blend(
    inherited: list[Exchange], derived: list[Exchange], given: list[Exchange], a_word: str
) -> list[Exchange]:
    """Given ones win over the corpus's. `a_word` is the agent's, for want of any stock phrase."""
    stock = {
        kind: phrases(given, kind) or phrases(derived, kind) or phrases(inherited, kind)
        for kind in get_args(StockKind)
    }
    inherited, derived, given = (
        [e for e in each if e.kind not in stock] for each in (inherited, derived, given)
    )
    inherited = without(inherited, given)
    derived = without(derived, given + inherited)
    pool = [*inherited, *_repeated(derived + given, int(_LEAST_NEW_SHARE * len(inherited)))]
    if not inherited and not given:
        pool += _basics(derived)
    size = max(100, sum(each.ending is None for each in pool))
    for kind, texts in stock.items():
        texts = texts or next(filter(None, map(stock.get, _STAND_INS[kind])), [a_word])
        pool += _repeated(
            [Exchange(kind=kind, agent=text) for text in texts], int(_STOCK_SHARE * size)
        )
    return pool


def to_pass_on(
    inherited: list[Exchange], given: list[Exchange], pool: list[Exchange]
) -> list[Exchange]:
    """What a model trained from this one rehearses. The words of the corpus's users stay out."""
    rng, groups = random.Random(0), defaultdict(list)
    for each in [*without(inherited, given), *given]:
        if each.kind not in get_args(StockKind):
            groups[_KEPT_REPLIES if each.ending is None else _KEPT_ENDINGS].append(each)
    sample = [e for most, some in groups.items() for e in rng.sample(some, min(most, len(some)))]
    return sample + [
        Exchange(kind=k, agent=text) for k in get_args(StockKind) for text in phrases(pool, k)
    ]


def without(exchanges: list[Exchange], others: list[Exchange]) -> list[Exchange]:
    """Those that ask nothing that the others answer."""

    def question(each: Exchange) -> object:
        return each.ending is None, *each.features

    answered = set(map(question, others if exchanges else ()))
    return [each for each in exchanges if question(each) not in answered] if answered else exchanges


def _repeated(exchanges: list[Exchange], least: int) -> list[Exchange]:
    return exchanges * min(50, max(1, least // max(1, len(exchanges))))


def _basics(derived: list[Exchange]) -> list[Exchange]:
    """What no corpus shows: that silence is no request, and that words never seen are one."""
    rng, turns = (
        random.Random(0),
        [each for each in derived if each.kind == "reply" and each.context == "turn"],
    )
    count = max(20, int(_SILENCE_SHARE * len(turns)))

    def unknown() -> str:
        return " ".join(
            "".join(rng.choices(string.ascii_lowercase, k=6)) for _ in range(rng.randint(1, 9))
        )

    requests = [e for e in turns if e.delegate] + [
        Exchange(user=unknown(), delegate=True) for _ in range(10 * count)
    ]
    long = [each for each in requests if len(each.features) > 8]
    return [
        *requests[-10 * count :],
        *(
            replace(each, context="interruption")
            for each in rng.sample(requests, len(requests) // 3)
        ),
        *(replace(each, context="overlap") for each in rng.sample(long, len(long) // 6)),
        *(Exchange(user=unknown().split()[0], context="overlap") for _ in range(count)),
        *[Exchange(context="interruption"), Exchange(), Exchange(context="overlap")] * count,
    ]
