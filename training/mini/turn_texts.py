"""The agent's last words and the user's so far, with how complete those are. Model-labelled.

Whole turns are finished and their beginnings are not. Where both can be, as with seven digits of a
phone number, both labels occur, and the classifier learns the odds.
"""

import random
import re
import string
from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from wordfreq import top_n_list

from duplexlm.addressee.completion import Completion, turn_text
from training.mini import wording
from training.pack import read_rows, speech_rows, split_of

_SHARES = {
    "dialogue": 24, "query": 14, "talk": 9, "read": 4, "short": 9, "hold": 6, "digits": 22,
    "spelling": 5, "address": 4, "email": 1.5, "birthday": 1.5,
}  # fmt: skip
# What is asked for, and the lengths of the groups in which people give it.
_NUMBERS = {
    "phone number|phone number|mobile number|telephone number|cell number|number|contact number|"
    "callback number|cell phone number|home phone": "334 334 334 334 3322 1334 533 56 434 34",
    "card number|credit card number|debit card number|long card number": "4444 4444 4444 465",
    "zip code|postal code": "5 5 5 32",
    "PIN|PIN number": "4 4 22",
    "room number|room|flat number|apartment number|flight number": "3 3 3 3 3 2 4",
    "extension": "3 4 4",
    "security code|CVV|area code": "3",
    "table number|seat number|gate|floor|age|house number|shoe size": "2 2 2 1",
    "social security number": "324",
    "code|confirmation code|verification code|passcode|access code": "33 33 222 6 6 4 44",
    "account number|order number|reference number|booking reference|policy number|member ID|"
    "customer number|tracking number|serial number|ticket number": "44 44 33 333 334 444 55 34 5",
}
_ASKING = [
    "What is your {}?", "What's your {}?", "What is the {}?", "Can I have your {}, please?",
    "Could you give me the {}?", "May I take your {}?", "Please tell me your {}.", "And your {}?",
    "Can you read me the {}?", "I just need your {}.", "Which {}?", "Do you have the {} handy?",
    "Could you confirm your {} for me?", "What's the best {} for you?", "Please say your {}.",
]  # fmt: skip
_REACHING = ["What number can we reach you on?", "Where can we call you back?"]
_SPELLING = [
    "Could you spell that?", "How do you spell your last name?", "Can you spell that for me?",
    "How is that spelled?", "Please spell your surname.", "What name is that under?",
    "What is your name?", "Could you spell the street name, please?", "Spell your first name.",
]  # fmt: skip
_COUNTING = [
    "How many people?", "How many guests will there be?", "For how many nights?", "What time?",
    "How many would you like?", "Pick a number from one to ten.", "Which option would you like?",
    "How old are you?", "On a scale of one to five, how was it?", "Say one for sales, or two.",
    "What is three plus four?", "Which floor are you on?", "Say a digit.", "How many tickets?",
    "What's your favourite number?", "Which room?", "Which room are you in?", "What year?",
]  # fmt: skip
_BEFORE = ["", "", "", "Sure.", "Thank you.", "Okay, I can help with that.", "Great.", "Hello!"]
_AFTER = [*[""] * 9, "Take your time.", "I will write it down.", "Go ahead."]
_LEADS = [*[""] * 7, "it's", "it is", "yes it's", "sure", "um", "yeah it's", "okay", "that's"]
_STREETS = ["street", "road", "avenue", "lane", "drive", "way", "boulevard", "court", "place"]
_MONTHS = "january february march april may june july august september october november december"
_COUNTS = dict(zip(range(3, 9), ["three", "four", "five", "six", "seven", "eight"], strict=True))
Turn = tuple[str, str, Completion]


@dataclass(frozen=True)
class Example:
    kind: str
    agent: str
    user: str
    completion: Completion

    @property
    def text(self) -> tuple[str, str]:
        return turn_text(self.agent, self.user)


class TurnTexts:
    def __init__(self, pack: Path, split: str) -> None:
        self._rng = random.Random(split)
        self._pairs = {
            kind: [pair for pair in pairs if split_of(pair[1].casefold()) == split]
            for kind, pairs in exchanges_in(pack, split).items()
        }
        self._rare = [word for word in top_n_list("en", 30_000)[4000:] if word.isalpha()]

    def seed(self, seed: object) -> None:
        self._rng.seed(str(seed))

    def draw(self) -> Example:
        kind = self._rng.choices(list(_SHARES), list(_SHARES.values()))[0]
        turn = self._sentence(kind) if kind in self._pairs else getattr(self, f"_{kind}")()
        return Example(kind, *turn)

    def _whole(self, kind: str) -> tuple[str, str]:
        agent, user = self._rng.choice(self._pairs[kind])
        if not agent and self._rng.random() < 0.5:
            agent = self._rng.choice(self._pairs["dialogue"])[0]
        return agent * (self._rng.random() > 0.12), user

    def _sentence(self, kind: str) -> Turn:
        rng, (agent, user) = self._rng, self._whole(kind)
        words = [rng.choice(self._rare) if rng.random() < 0.04 else w for w in user.split()]
        if len(words) < 2 or rng.random() < 0.58:
            return agent, " ".join(words), Completion.FINISHED
        kept = words[: rng.randint(1, len(words) - (rng.random() < 0.9))]
        if len(kept) == len(words) or rng.random() < 0.12:
            kept.append(rng.choice(wording.TRAILING_WORDS))
        elif kept[-1][-1] in ".?!":  # Only the sound can tell that more is to come.
            return agent, " ".join(kept), Completion.FINISHED
        return agent, " ".join(kept), Completion.UNFINISHED

    def _short(self) -> Turn:
        rng, draw = self._rng, self._rng.random()
        if draw < 0.5:
            agent = rng.choice(_COUNTING) if draw < 0.44 else ""
            digits = 3 if "room" in agent else 4 if "year" in agent else rng.choice([1, 1, 1, 2])
            user = "1" * digits if rng.random() < 0.95 else "one"
            return self._asked(agent), f"{rng.choice(_LEADS)} {user}", Completion.FINISHED
        if draw < 0.62:
            name = " ".join(rng.choices(self._rare, k=rng.choice([1, 2, 2])))
            return self._ask("name"), f"{rng.choice(_LEADS)} {name}", Completion.FINISHED
        answers = wording.SHORT_ANSWERS + wording.AGREEMENTS + wording.CONFIRMATIONS
        return self._whole("dialogue")[0], rng.choice(answers), Completion.FINISHED

    def _hold(self) -> Turn:
        rng, (agent, user, completion) = self._rng, self._sentence("dialogue")
        agent = self._digits()[0] if rng.random() < 0.3 else agent
        asking = " ".join(rng.choices(wording.HOLDS, k=rng.choice([1, 1, 1, 2])))
        if rng.random() < 0.15:  # What follows "hold on" takes it back.
            return agent, f"{asking} {user}", completion
        before = rng.choice([user * (completion > 0), "", rng.choice(wording.PREAMBLES)])
        return agent, f"{before} {asking} {rng.choice(wording.AFTER_HOLDS)}", Completion.HOLD

    def _digits(self) -> Turn:
        rng = self._rng
        things, shapes = rng.choices(list(_NUMBERS.items()), [9, 2, 2, 1, 3, 1, 1, 1, 1, 4, 4])[0]
        thing, groups = rng.choice(things.split("|")), list(map(int, rng.choice(shapes.split())))
        if rng.random() < 0.12:
            groups = [count := rng.choice([3, 4, 4, 5, 6, 6, 8])]
            said = rng.choice([str(count), _COUNTS[count]])
            thing = rng.choice([f"{said}-digit {thing}", f"last {said} digits of the {thing}"])
        if rng.random() < 0.25:  # a pause after every digit
            groups = [1] * sum(groups)
        agent, lead = self._ask(thing), rng.choice(_LEADS)
        if things.startswith("phone") and rng.random() < 0.1:
            agent = self._asked(rng.choice(_REACHING))
        if rng.random() < 0.3 and "digit" not in thing:  # The user names it, asked or not.
            agent = rng.choice([agent, "", "", self._whole("dialogue")[0]])
            lead = f"{rng.choice(['my', 'the', 'yes my', 'and the'])} {thing} is"
        return self._in_parts(agent, lead, ["1" * size for size in groups])

    def _spelling(self) -> Turn:
        rng, name = self._rng, self._rng.choice(self._rare)
        lead = rng.choice([*_LEADS, name, f"{name} that's", f"{name} spelled", "it's spelled"])
        agent = self._asked(rng.choice(_SPELLING)) if rng.random() < 0.85 else ""
        size, letters = (
            rng.choice([1, 2, 3, 3, 4]),
            rng.choices(string.ascii_lowercase, k=len(name)),
        )
        groups = [" ".join(letters[n : n + size]) for n in range(0, len(name), size)]
        return self._in_parts(agent, lead, groups)

    def _address(self) -> Turn:
        rng, rare = self._rng, self._rare
        parts = ["1" * rng.randint(1, 4), f"{rng.choice(rare)} {rng.choice(_STREETS)}"]
        parts += [f"apartment {rng.randint(1, 40)}"] * (rng.random() < 0.2)
        if rng.random() < 0.75:
            parts += [rng.choice(rare)] + [rng.choice(rare)] * (rng.random() < 0.3)
            parts += ["11111"] * (rng.random() < 0.6)
        thing = rng.choice(["address", "address", "delivery address", "home address"])
        if rng.random() < 0.25:
            return self._in_parts(
                "", rng.choice(["i live at", f"my {thing} is", "send it to"]), parts
            )
        agent = self._ask(thing) if rng.random() < 0.8 else "Where should we deliver it?"
        return self._in_parts(agent, rng.choice(_LEADS), parts)

    def _email(self) -> Turn:
        rng, dot = self._rng, self._rng.choice([" dot ", "."])
        host = rng.choice(["gmail", "outlook", "yahoo", "example", rng.choice(self._rare)])
        parts = [dot.join(rng.choices(self._rare, k=rng.randint(1, 2)))]
        parts += [
            f"{rng.choice(['at', '@'])} {host}",
            dot + rng.choice(["com", "com", "org", "net"]),
        ]
        return self._in_parts(self._ask(rng.choice(["email", "email address"])), "", parts)

    def _birthday(self) -> Turn:
        rng, month = self._rng, self._rng.choice(_MONTHS.split())
        day = rng.choice(["11", "11th", "3rd", "first", "2nd"])
        parts = [rng.choice([f"{month} {day}", f"the {day} of {month}"]), "1980"]
        return self._in_parts(self._ask("date of birth"), rng.choice(_LEADS), parts)

    def _in_parts(self, agent: str, lead: str, parts: list[str]) -> Turn:
        """The end is drawn more often than any one pause, since few people make them all."""
        if len(parts) == 1 or self._rng.random() < max(0.28, 1.3 / len(parts)):
            return agent, " ".join([lead, *parts]), Completion.FINISHED
        said = parts[: self._rng.randrange(1, len(parts))]
        return agent, " ".join([lead, *said]), Completion.DICTATING

    def _ask(self, thing: str) -> str:
        return self._asked(self._rng.choice(_ASKING).format(thing))

    def _asked(self, question: str) -> str:
        rng = self._rng
        before = self._whole("dialogue")[0] if rng.random() < 0.2 else rng.choice(_BEFORE)
        return f"{before} {question} {rng.choice(_AFTER)}" if question else ""


def exchanges_in(pack: Path, split: str) -> dict[str, list[tuple[str, str]]]:
    pairs: dict[str, list[tuple[str, str]]] = defaultdict(list)
    for name in ("sgd", "ccpe"):
        for dialogue in read_rows(pack / f"text/dialogues_{name}.jsonl.gz"):
            pairs["dialogue" if name == "sgd" else "talk"] += _turn_changes(dialogue["turns"])
    for call in read_rows(pack / "timing/primock57.jsonl.gz"):
        pairs["talk"] += _turn_changes(call["segments"]) * 2
    for name in ("clinc", "nq_open", "slurp", "disfl_qa"):
        pairs["query"] += [
            ("", r["text"]) for r in read_rows(pack / f"text/queries_{name}.jsonl.gz")
        ]
    pairs["read"] += [("", row["text"]) for row in speech_rows(pack, split) if row["text"]]
    for meeting in read_rows(pack / "timing/ami.jsonl.gz")[:40]:
        whole = (s["text"] for s in meeting["segments"] if s["text"][-1:] in (".", "?"))
        pairs["read"] += [("", text) for text in whole if len(text.split()) > 3]
    return pairs


def _turn_changes(turns: list[dict[str, str]]) -> list[tuple[str, str]]:
    """Those whose answer ends with a whole sentence."""
    changes = ((a["text"], b["text"]) for a, b in pairwise(turns) if a["speaker"] != b["speaker"])
    return [
        (a, b)
        for a, b in changes
        if re.search(r"\w[.?!]$", b) and "[" not in a + b and not any(h in b for h in wording.HOLDS)
    ]
