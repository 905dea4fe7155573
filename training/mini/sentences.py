"""Sentences for the addressee classifier, with their labels. All are model-labelled."""

import random
import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

from rapidfuzz import fuzz, process
from wordfreq import top_n_list

from duplexlm.addressee.classifier import ME
from duplexlm.addressee.sentence import Order
from training.mini import wording
from training.mini.patterns import PATTERNS, vary
from training.mini.synthetic import QUESTION_WORDS
from training.pack import read_rows, speech_rows, split_of

# Each kind's share, and whether it is for the model in each `Situation`; a dot leaves that open.
# The marks: ALONE, DISTANT, HOLDING, THINKING, GROUP, ANSWERED, ASKED, CUT, CALLED.
KINDS = {
    "named":       (13,  "111111111"),
    "mention":     (12,  "....00000"),
    "to_other":    (4,   "....00000"),  # by name
    "to_device":   (0.5, "1.1.00000"),
    "person":      (4,   "....0000."),
    "talk":        (4,   ".0.00000."),
    "meeting":     (3,   "10..0000."),
    "resolution":  (4.5, "1..000.00"),
    "follow_up":   (7,   "1111.1111"),
    "appeal":      (3,   "111111111"),
    "question":    (3,   "1111.1111"),
    "command":     (2,   "1111.1111"),
    "task":        (3,   "1.1......"),
    "statement":   (8,   "10.000..."),
    "mistaken":    (9,   "1........"),  # everyday speech that was taken for an order or an aside
    "fragment":    (1.5, "1..000..1"),
    "dangling":    (5,   "1..0....1"),  # a request that breaks off
    "answer":      (1,   "1.1.0.1.."),
    "nod":         (1,   "100000.11"),
    "small_talk":  (1,   "1.110...."),
    "control":     (2,   "11110111."),
    "aside":       (11,  "000.00000"),
    "at_home":     (2,   "000.00000"),  # what might be for anyone, but for whom it calls
    "broadcast":   (1.5, ".00.00000"),
    "mutter":      (1.5, "100000..."),
    "garble":      (1,   "1000000.."),  # what Whisper makes of a hum
    "musing":      (2,   "1.0000..1"),
    "handover":    (1,   "1111..111"),
    "back":        (1,   "1.1.0...."),
    "near_miss":   (9,   "1.1.0...."),
    "caller":      (8,   "1.1......"),  # who gives their own name, or their firm's
    "about_talk":  (5,   "1.1......"),  # a request that names words or ways of answering
    "alarming":    (5,   "1...0...."),
    "calm":        (5,   "1...0...."),
    "role":        (3,   "........."),
    "naming":      (4.5, "111100000"),
    "duty":        (1.5, "1111....."),
    **dict.fromkeys(["patient", "prompt", "hold", "hush", "acknowledge"], (7, "111101111")),
    **dict.fromkeys(["watch", "unwatch"], (5.5, "111101111")),
    "unname":      (1,   "111111111"),
}  # fmt: skip
_ORDERS = {order.name.lower(): order for order in Order}
_NAMES = """
Tom Anna Priya Ben Sam Lucy Omar Mei Jack Sofia Dave Kate Raj Emma Leo Nina Chris Maria Paul Zoe
Ali Hannah Mike Elena Josh Grace Ken Fatima Dan Olivia Marco Jen Yuki Steve Chloe Ivan Amy Luis
Rachel Tariq Beth Nick Ingrid Joe Aisha Pete Clara Will Rosa Max Ellie Hugo Maya Rob Nora Felix
Liz Jennifer Robert Linda Michael Patricia James Jarvis Echo Nova Atlas Sage Pixel Robin Iris
""".split()  # noqa: SIM905
_SYLLABLES = "ka ri no va el an mi zu to ra li be sha or qui den ya fi gor is wen thu".split()  # noqa: SIM905
_CALLS = ["{name}, {text}"] * 4 + [
    "Hey {name}, {text}",
    "Okay {name}, {text}",
    "So, {name}, {text}",
]
_CALLS += ["{bare}, {name}{mark}"] * 4
_BARE_CALLS = ["{me}.", "{me}?", "Hey {me}.", "Hey, {me}!", "Okay, {me}.", "{me}, quick question."]
_AT_HOME = """
honey darling sweetie sweetheart babe baby Mum Mom Dad Mummy Daddy Grandma Grandpa Gran kids boys
girls children kiddo son sis pumpkin
""".split()  # noqa: SIM905
_DEVICES = ["Siri", "Alexa", "Google", "Cortana", "Bixby"]
_FIRMS = "Insurance|Motors|Clinic|Hotel|Council|School|Plumbing|Credit Union|Airlines".split("|")  # noqa: SIM905
_GREETINGS = ["", "", "Hello", "Hi", "Good morning", "Hi there", "Yes hello", "Good afternoon"]
_OF_ONESELF = [
    "this is {firm}", "this is {who} from {firm}", "my name is {who}", "it's {who} here",
    "this is {who} calling", "this is {who} speaking", "you're speaking with {who}", "I'm {who}",
    "I'm calling from {firm}", "you've reached {firm}", "the name is {who}", "call me {who}",
    "it's under {who}", "welcome to {firm}", "{who} speaking",
]  # fmt: skip
_NEVER_LAST = "the a an my your our if whether and or but because than".split()  # noqa: SIM905
_SELDOM_LAST = "to of for with in from about is are was i".split()  # noqa: SIM905
_FILLERS = ["Um,", "Okay,", "So", "Oh,", "Well,", "Right,", "Yeah,", "Actually,", "Wait,", "And"]


@dataclass(frozen=True)
class Sentence:
    kind: str
    text: str
    addressed: str
    orders: frozenset[Order] = frozenset()
    name: str = ""


class Sentences:
    def __init__(self, pack: Path, split: str) -> None:
        """`dev` has a tenth of the written lines, and `train` the rest."""
        written = {
            path.stem: path.read_text(encoding="utf-8").splitlines()
            for path in Path(__file__).with_name("said").glob("*.txt")
        }
        self._vocabulary = [word for word in top_n_list("en", 6000) if word.isalpha()]
        is_dev, self._rng = split == "dev", random.Random(split)
        self._lines = {
            kind: [t for t in texts if (split_of(t) == "dev") == is_dev]
            for kind, texts in written.items()
        } | {
            kind: [t for t in texts if split_of(t.casefold()) == ("dev" if is_dev else "train")]
            for kind, texts in _from_pack(pack, "dev" if is_dev else "train").items()
        }
        self._lines["mistaken"] = self._lines["statement"]
        self._alike = cache(partial(process.extract, choices=self._vocabulary, scorer=fuzz.ratio))

    def seed(self, seed: object) -> None:
        self._rng.seed(str(seed))

    def keep_mistaken(self, chances: Callable[[list[str]], list[float]]) -> None:
        """The everyday sentences that are likeliest to be taken for an order or an aside."""
        everyday = sorted({*self._lines["statement"], *self._lines["meeting"][::6]}, key=_by_length)
        ranked = sorted(zip(chances(everyday), everyday, strict=True), reverse=True)
        self._lines["mistaken"] = [text for _, text in ranked[: len(ranked) // 12]]

    def draw(self) -> Sentence:
        rng = self._rng
        kind = rng.choices(list(KINDS), [share for share, _ in KINDS.values()])[0]
        orders = frozenset([_ORDERS[kind]] if kind in _ORDERS else [])
        sentence = self._combined(Sentence(kind, self._text(kind), KINDS[kind][1], orders))
        is_new = kind == "naming" and rng.random() < 0.85
        name = self._new_name() if is_new else ""
        text = sentence.text.replace("{me}", name or ME).replace("{now}", ME)
        text = re.sub(r"\{other\}", lambda _: self._name(made_up=0.15), text)
        return replace(sentence, text=self._as_recognised(text, kind, name), name=name)

    def _text(self, kind: str) -> str:
        rng, draw = self._rng, self._rng.random()
        if kind == "named" and draw < 0.45:
            asked = self._line("question", "command", "follow_up", "follow_up", "control", "appeal")
            return rng.choice(_BARE_CALLS) if draw < 0.02 else self._called("{me}", asked)
        if kind == "named" and draw < 0.6:
            return self._called(
                "{me}", self._line("person", "talk", "small_talk", without="{other}")
            )
        if kind == "mention" and draw < 0.15:
            while not re.search(
                r"\b([Hh]e|[Ss]he|it|him|them)\b(?!')", text := self._line("meeting")
            ):
                pass
            return re.sub(r"\b([Hh]e|[Ss]he|it|him|them)\b(?!')", "{me}", text, count=1)
        if kind == "mention" and draw < 0.22:  # The name is also a word, or sounds like one.
            words = self._line("talk", "person", "meeting").split()
            place = rng.randrange(len(words))
            return (
                " ".join([*words[:place], "{me}", *words[place:]])
                if place > 0
                else self._line(kind)
            )
        if kind == "to_other":
            asked = self._line("follow_up", "person", "talk", without="{other}")
            return (
                self._line("named").replace("{me}", "{other}")
                if draw < 0.4
                else self._called("{other}", asked)
            )
        if kind == "at_home":
            said = self._line("person", "talk", "aside", without="{other}")
            return self._called(rng.choice(_AT_HOME), said)
        if kind == "to_device":
            call = rng.choice(["Hey ", "Okay ", ""]) + rng.choice(_DEVICES)
            return f"{call}, {self._line('command')}"
        if kind == "about_talk":
            topic = rng.choice(self._vocabulary[400:3000])
            return self._line(kind).replace("{topic}", topic)
        if kind == "caller":
            return self._caller()
        if kind == "garble":
            return " ".join(self._name(made_up=1) for _ in range(rng.randint(1, 2)))
        if kind == "fragment":
            words = self._line("question", "task", "statement", "musing").rstrip(".?!").split()
            cut = rng.randint(1, min(3, len(words)))
            return " ".join(words[:cut]) + rng.choice([" um", "...", ", uh", ", let me check.", ""])
        return self._dangling() if kind == "dangling" else self._line(kind)

    def _caller(self) -> str:
        rng = self._rng
        places = [word.capitalize() for word in rng.sample(self._vocabulary[800:], 2)]
        firm = " ".join([*places[: rng.randint(1, 2)], rng.choice(_FIRMS)])
        who = rng.choice(["{other}", "{other} {other}", "Mr. {other}", "Dr. {other}"])
        parts = [rng.choice(_GREETINGS), *rng.sample(_OF_ONESELF, rng.choice([1, 1, 2]))]
        parts += [self._line("question", "task", "command")] * (rng.random() < 0.5)
        return _punctuated(
            ", ".join(filter(None, parts)).replace("{firm}", firm).replace("{who}", who)
        )

    def _dangling(self) -> str:
        """Whisper may end it with any mark, but "What is it for?" is whole."""
        while True:
            words = self._line("question", "question", "command", "appeal", "follow_up").split()
            begun = words[: self._rng.randrange(len(words))]
            if len(begun) > 1 and begun[-1].lower() in _NEVER_LAST + _SELDOM_LAST:
                marks = ["", "", "...", ".", ", um", " uh..."] + ["?"] * (begun[-1] in _NEVER_LAST)
                return " ".join(begun) + self._rng.choice(marks)

    def _line(self, *kinds: str, without: str = "\n") -> str:
        kind, rng = self._rng.choice(kinds), self._rng
        if kind == "nod":
            return _punctuated(rng.choice(wording.ACKNOWLEDGEMENTS + wording.AGREEMENTS))
        if kind in ("control", "small_talk"):
            topics = (
                ["stop", "repeat", "resume"]
                if kind == "control"
                else ["hello", "greeting", "thank_you", "goodbye"]
            )
            topic = rng.choice(topics)
            text = rng.choice(
                [vary(PATTERNS[topic], rng), rng.choice(wording.SMALL_TALK[topic][0])]
            )
            asks_for_time = re.search(r"second|sec\b|moment|minute|bit|while|hold|hang|wait", text)
            return self._line(kind) if asks_for_time else _punctuated(text)
        while without in (text := rng.choice(self._lines[kind])):
            pass
        return text

    def _combined(self, sentence: Sentence) -> Sentence:
        """Whisper often joins two sentences with a comma."""
        kind, text, draw = sentence.kind, sentence.text, self._rng.random()
        if sentence.orders and draw < 0.15:
            name = "{now}" if kind == "naming" else "{me}"
            return replace(sentence, text=self._called(name, text), addressed=KINDS["named"][1])
        if kind in ("patient", "hush", "watch") and draw < 0.25:
            other = self._rng.choice([k for k in ("patient", "hush", "watch") if k != kind])
            text = f"{text.rstrip('.?!')}, and {self._line(other)}"
            return replace(sentence, text=text, orders=sentence.orders | {_ORDERS[other]})
        if kind == "naming" and draw < 0.35:
            return replace(sentence, text=f"{text.rstrip('.?!')}, {self._line('duty')}")
        if kind == "named" and draw < 0.08:
            return replace(sentence, text=f"{self._line('talk').rstrip('.?!')}, {text}")
        if kind == "question" and draw < 0.2:
            before = self._rng.choice([self._line("back"), *self._rng.sample(wording.HOLDS, 2)])
            return replace(sentence, text=f"{before.rstrip('.?!')}, {text}", addressed="1111.....")
        if kind in ("question", "command", "task") and draw < 0.35:  # as in a role-played call
            return replace(
                sentence,
                text=f"{self._rng.choice(['Hi', 'Hey', 'Thanks', 'Okay'])} {{other}}, {text}",
                addressed="1.1.00000",
            )
        return sentence

    def _called(self, name: str, text: str) -> str:
        bare, mark = text.rstrip(".?!"), text[-1] if text[-1] in ".?!" else ""
        return self._rng.choice(_CALLS).format(name=name, text=text, bare=bare, mark=mark)

    def _name(self, made_up: float) -> str:
        if self._rng.random() > made_up:
            return self._rng.choice(_NAMES)
        return "".join(self._rng.choices(_SYLLABLES, k=self._rng.randint(2, 3))).capitalize()

    def _new_name(self) -> str:
        """It may be two words, or be misheard as an everyday one."""
        draw, word = self._rng.random(), self._rng.choice(self._vocabulary[500:])
        if draw < 0.12:
            return f"{word} {self._rng.choice([self._name(made_up=0.5), self._rng.randrange(30)])}"
        return word if draw < 0.3 else self._name(made_up=0.5)

    def _misheard(self, word: str) -> str:
        bare = word.rstrip(",.?!")
        return self._rng.choice(self._alike(bare.lower(), limit=6))[0] + word[len(bare) :]

    def _as_recognised(self, text: str, kind: str, name: str) -> str:
        rng, words = self._rng, text.split()
        for place, word in enumerate(words if len(words) > 3 else ()):
            is_a_name = ME in word or word.rstrip(",.?!") in name.split()
            words[place] = self._misheard(word) if rng.random() < 0.05 and not is_a_name else word
        if len(words) > 5 and rng.random() < 0.1 and kind != "naming":
            place = rng.randrange(len(words))
            if ME not in words[place]:
                words[place] = rng.choice(self._line("meeting").split())
        text = " ".join([rng.choice(_FILLERS)] * (rng.random() < 0.08) + words)
        text = text.replace(",", "") if rng.random() < 0.3 else text
        return text.rstrip(".?!") + rng.choice(["", "."]) if rng.random() < 0.2 else text


def _by_length(text: str) -> tuple[int, str]:
    return len(text), text


def _punctuated(text: str) -> str:
    is_question = text.lower().startswith(QUESTION_WORDS)
    return text if text[-1] in ".?!" else text + ("?" if is_question else ".")


def _from_pack(pack: Path, split: str) -> dict[str, list[str]]:
    texts = defaultdict(list)
    for name, kind in (("nq_open", "question"), ("clinc", "question"), ("slurp", "command")):
        for row in read_rows(pack / f"text/queries_{name}.jsonl.gz"):
            if row.get("domain") not in ("meta", "small_talk") and len(row["text"].split()) > 2:
                texts[kind].append(_punctuated(row["text"]))
    for name in ("sgd", "ccpe"):
        for dialogue in read_rows(pack / f"text/dialogues_{name}.jsonl.gz")[:500]:
            for turn in dialogue["turns"]:
                for text in re.split(r"(?<=[.?!]) ", turn["text"]):
                    is_task = name == "sgd" or turn["speaker"] == "agent" or "?" in text
                    texts["task" if is_task else "statement"].append(text)
    read = [row["text"].capitalize() + "." for row in speech_rows(pack, split) if row["text"]]
    texts["statement"] += [" ".join(text.split()[:20]) for text in read] * 8
    for meeting in read_rows(pack / "timing/ami.jsonl.gz"):
        texts["meeting"] += [s["text"] for s in meeting["segments"] if len(s["text"].split()) > 3]
    return {
        kind: [t for t in lines if re.search(r"\w", t) and len(t.split()) <= 20 and "{" not in t]
        for kind, lines in texts.items()
    }
