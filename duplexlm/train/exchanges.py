"""Text-only examples, which teach DELEGATE, the model's own phrases, and how turns end.

One JSON object per line; docs/corpus.md gives the fields.
"""

import gzip
import json
import random
import re
import string
from collections import defaultdict
from dataclasses import asdict, dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import get_args

from duplexlm._errors import DuplexError, gist
from duplexlm._files import atomic
from duplexlm._language import OwnWords
from duplexlm.addressee.sentence import Situation
from duplexlm.model.features import Context, Ending, WordFeatures, word_features
from duplexlm.model.moves import (
    CONTROL_MOVES,
    OVERLAP_MOVES,
    StockKind,
    fitted_prompt,
    stock_prompt,
)
from duplexlm.model.streams import Status

_STOCK = {kind: stock_prompt(kind) for kind in get_args(StockKind)}
FITTED = "fitted-lead-in"
_ENDINGS = {ending.name.lower(): ending for ending in Ending}
_STOCK_SHARE, _SILENCE_SHARE = 0.02, 0.03  # of each kind
_LEAST_NEW_SHARE = 0.2
_STAND_INS = {"opener": ["backchannel"], "backchannel": ["opener"], "filler": ["lead-in", "opener"],
              "lead-in": ["filler", "opener"]}  # fmt: skip
_KEPT_REPLIES, _KEPT_ENDINGS, _KEPT_SENTENCES = 14_000, 8_000, 5_000


@dataclass(frozen=True, kw_only=True)
class Exchange:
    agent: str = ""
    user: str = ""
    kind: str = "reply"
    delegate: bool = False
    context: Context = "turn"
    # For each `Situation`, 1 if the user's sentence is for the model, 0 if not, or a dot for
    # either. A line with this teaches nothing else.
    addressed: str = field(default="", repr=False)

    @property
    def status(self) -> Status:
        return self._prompt[0]

    @property
    def features(self) -> WordFeatures:
        return self._prompt[1]

    @property
    def _prompt(self) -> tuple[Status, WordFeatures]:
        if self.kind == FITTED:
            return fitted_prompt(self.user)
        return _STOCK.get(self.kind) or (Status.DRAFT_REPLY, word_features(self.user, self.context))

    @property
    def ending(self) -> Ending | None:
        return _ENDINGS.get(self.kind)


def read_exchanges(path: Path) -> list[Exchange]:
    exchanges, number = [], 0
    try:
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        for number, line in enumerate(content.splitlines(), start=1):  # noqa: B007
            if line.strip():
                exchanges.append(_checked(Exchange(**json.loads(line))))
        if not exchanges:
            raise ValueError("it is empty")
    except (OSError, EOFError, ValueError, TypeError) as error:
        raise DuplexError(
            f"{path}:{number}: not an exchange ({gist(error)}). Each line is an object with "
            "any of `user`, `agent`, `kind`, `delegate`, `context` and `addressed`."
        ) from error
    return exchanges


def write_exchanges(exchanges: list[Exchange], path: Path) -> None:
    defaults = asdict(Exchange()).items()
    rows = (dict(sorted(asdict(each).items() - defaults)) for each in exchanges)
    content = "".join(json.dumps(row) + "\n" for row in rows).encode()
    with atomic(path) as partial:
        partial.write_bytes(gzip.compress(content, mtime=0) if path.suffix == ".gz" else content)


def _checked(exchange: Exchange) -> Exchange:
    for name, kind in {"agent": str, "user": str, "delegate": bool, "addressed": str}.items():
        if not isinstance(getattr(exchange, name), kind):
            raise TypeError(f"`{name}` must be a {kind.__name__}")
    kinds = ("reply", *_STOCK, FITTED, *_ENDINGS)
    for name, choices in {"kind": kinds, "context": get_args(Context)}.items():
        if getattr(exchange, name) not in choices:
            raise ValueError(f"`{name}` must be one of {', '.join(choices)}")
    if exchange.addressed and not re.fullmatch(f"[01.]{{{len(Situation)}}}", exchange.addressed):
        raise ValueError(f"`addressed` must be {len(Situation)} of 0, 1 and a dot")
    if exchange.addressed and not exchange.user:
        raise ValueError("`addressed` needs a sentence in `user`")
    return exchange


def phrases(exchanges: list[Exchange], kind: str) -> list[str]:
    return list(dict.fromkeys(each.agent for each in exchanges if each.kind == kind))


def fits_lead_ins(exchanges: list[Exchange]) -> bool:
    return any(each.kind == FITTED for each in exchanges)


def stock_phrases(*sources: list[Exchange]) -> dict[str, list[str]]:
    """Of each kind, those of the first source that has any, or else those of a similar kind."""
    found = {k: next(filter(None, (phrases(each, k) for each in sources)), []) for k in _STOCK}
    return {k: next(filter(None, map(found.get, [k, *_STAND_INS[k]])), []) for k in _STOCK}


def exchanges_of(words: OwnWords) -> list[Exchange]:
    rng, stock = (
        random.Random(0),
        (words.openers, words.backchannels, words.lead_ins, words.fillers),
    )
    kinds = zip(("opener", "backchannel", "lead-in", "filler"), stock, strict=True)
    made = [Exchange(kind=kind, agent=text) for kind, texts in kinds for text in texts]
    for talk in words.small_talk.values():
        for user, agent in product(talk["user"], talk["agent"]):
            made += [Exchange(user=user, agent=agent, context=c) for c in ("turn", "interruption")]
            over_reply = agent * (agent in OVERLAP_MOVES)
            made.append(Exchange(user=user, agent=over_reply, context="overlap"))
            made.append(Exchange(user=f"{user} {_nonsense(rng)}", delegate=True))
    for user in words.acknowledgements:
        made += [Exchange(user=user, context=c) for c in ("interruption", "overlap")]
    if not_heard := words.fixed.get("not_heard"):
        made += [Exchange(agent=not_heard)] * 10
    for kind, texts in (("hold", words.holds), ("unfinished", words.trailing_words)):
        for text in texts:
            made += [Exchange(kind=kind, user=f"{_nonsense(rng)} {text}") for _ in range(3)]
            made += [Exchange(kind=kind, user=text), Exchange(kind="finished", user=_nonsense(rng))]
            made.append(Exchange(kind="finished", user=f"{text} {_nonsense(rng)}"))
    return made + without(_basics([]), [each for each in made if each.kind == "reply"])


def replayable(exchanges: list[Exchange]) -> list[Exchange]:
    """Those that suit a model of any language, since they put no words in its mouth."""
    return [each for each in exchanges if each.agent in ("", *CONTROL_MOVES)]


def with_replay(own: list[Exchange], others: list[Exchange]) -> list[Exchange]:
    """`own` ones win, and are repeated until they are about as many."""
    others, pool = without(others, own), []
    for is_ending in (False, True):
        old, new = ([e for e in x if (e.ending is not None) == is_ending] for x in (others, own))
        pool += _repeated(new, len(old)) + old
    return pool if others else own


def mix(
    inherited: list[Exchange],
    derived: list[Exchange],
    given: list[Exchange],
    from_words: list[Exchange],
    stock: dict[str, list[str]],
) -> list[Exchange]:
    """Given ones win over those of the words file, and both over the corpus's."""
    has_basics = any(each.kind not in (*stock, FITTED) for each in inherited + given)
    if stock["lead-in"] != phrases(inherited, "lead-in"):  # It is to have new ones.
        inherited = [each for each in inherited if each.kind != FITTED]
    given = [each for each in given if each.kind not in stock]
    given += without([each for each in from_words if each.kind not in stock], given)
    inherited = without([each for each in inherited if each.kind not in stock], given)
    derived = without([each for each in derived if each.kind not in stock], given + inherited)
    pool = [*inherited, *_repeated(derived + given, int(_LEAST_NEW_SHARE * len(inherited)))]
    if not has_basics:
        pool += without(_basics(derived), given)
    # Small talk in front of a request leaves it a request.
    rng, chat = random.Random(0), [e.user for e in from_words if e.kind == "reply" and e.agent]
    for each in derived if chat else ():
        if each.delegate:
            pool.append(replace(each, user=f"{rng.choice(chat)} {each.user}".strip()))
    size = max(100, sum(each.ending is None for each in pool))
    for kind, texts in stock.items():
        examples = [Exchange(kind=kind, agent=text) for text in texts]
        pool += _repeated(examples, int(_STOCK_SHARE * size))
    return pool


def to_pass_on(
    inherited: list[Exchange],
    given: list[Exchange],
    pool: list[Exchange],
    sentences: list[Exchange],
) -> list[Exchange]:
    """What the checkpoint carries for later runs. The words of the corpus's users stay out."""
    rng, groups, fits = random.Random(0), defaultdict(list), fits_lead_ins(pool)
    for each in [*without(inherited, given), *given]:
        if each.kind not in _STOCK and (each.kind != FITTED or fits):
            groups[_KEPT_REPLIES if each.ending is None else _KEPT_ENDINGS].append(each)
    groups[_KEPT_SENTENCES] = sentences
    sample = [e for most, some in groups.items() for e in rng.sample(some, min(most, len(some)))]
    return sample + [Exchange(kind=k, agent=text) for k in _STOCK for text in phrases(pool, k)]


def without(exchanges: list[Exchange], others: list[Exchange]) -> list[Exchange]:
    """Those that ask nothing that the others answer."""

    def question(each: Exchange) -> object:
        return each.ending is None, each.features

    answered = set(map(question, others if exchanges else ()))
    return [each for each in exchanges if question(each) not in answered] if answered else exchanges


def _repeated(exchanges: list[Exchange], least: int) -> list[Exchange]:
    return exchanges * min(50, max(1, least // max(1, len(exchanges))))


def _nonsense(rng: random.Random) -> str:
    count = rng.randint(1, 9)
    return " ".join("".join(rng.choices(string.ascii_lowercase, k=6)) for _ in range(count))


def _basics(derived: list[Exchange]) -> list[Exchange]:
    """What no corpus shows: that silence is no request, and that words never seen are one."""
    rng = random.Random(0)
    turns = [each for each in derived if each.kind == "reply" and each.context == "turn"]
    count = max(20, int(_SILENCE_SHARE * len(turns)))

    nonsense = [Exchange(user=_nonsense(rng), delegate=True) for _ in range(10 * count)]
    requests = [each for each in turns if each.delegate] + nonsense
    long = [each for each in requests if len(each.features.hashes) > 8]
    return [
        *nonsense,
        *(replace(e, context="interruption") for e in rng.sample(requests, len(requests) // 3)),
        *(replace(each, context="overlap") for each in rng.sample(long, len(long) // 6)),
        *(Exchange(user=_nonsense(rng).split()[0], context="overlap") for _ in range(count)),
        *[Exchange(context="interruption"), Exchange(), Exchange(context="overlap")] * count,
    ]
