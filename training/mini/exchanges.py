"""Write the text exchanges that teach DELEGATE, small talk, endings and whom words are for. They
are model-labelled: the labels follow from each corpus's intents by the rules here."""

import argparse
import random
import re
import string
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import get_args

from duplexlm.bench.answers.prompts import read_prompts
from duplexlm.model.features import Context, split_words
from duplexlm.model.moves import OVERLAP_MOVES, Move
from duplexlm.train.exchanges import Exchange, write_exchanges
from training.mini import wording as english
from training.mini.endings import compose_endings, english_sentences
from training.mini.lead_ins import compose_lead_ins
from training.mini.patterns import OTHER_SPEEDS, PATTERNS, vary
from training.mini.sentences import Sentences
from training.mini.turn_texts import exchanges_in
from training.pack import read_rows, split_of

_ASKS_HOW = re.compile(r"\b(how|what|whats|are|is|you)\b")
_CLOSING = re.compile(
    r"\b(thanks?|bye|goodbye|appreciate|that's all|that is all|will be all)\b", re.I
)
_SOCIAL = re.compile(
    rf"{_CLOSING.pattern}|\b(hello|hi|morning|afternoon|how are you|repeat|again|pardon|stop)\b",
    re.I,
)
_AGREES = re.compile(r"ye[sap]|sure", re.I)
# CLINC has one intent for them all. The first that matches counts.
_SPEEDS = {
    "usual_speed": "normal",
    "faster": "too slow|so slo|faster|quicker|speed (it )?up|more (quickly|rapidly)|increase",
    "slower": "slow|fast|quickly|rapidly|decrease|reduce",
}
# Requests, plain statements and answers, and small talk by kind.
Texts = tuple[list[str], list[str], dict[str, list[str]]]


def collect(pack: Path) -> Texts:
    requests: list[str] = []
    statements: list[str] = []
    small_talk: dict[str, list[str]] = {kind: [] for kind in english.SMALL_TALK}
    for row in read_rows(pack / "text/queries_clinc.jsonl.gz"):
        kind = row["intent"]
        if kind == "greeting" and not _ASKS_HOW.search(row["text"]):
            kind = "hello"
        if kind == "change_speed":
            kind = next((k for k, cue in _SPEEDS.items() if re.search(cue, row["text"])), kind)
        if kind != "cancel":  # It mixes "stop talking" with tasks to cancel.
            small_talk.get(kind, requests).append(row["text"])
    for name, most in (("nq_open", 4000), ("slurp", 6000), ("disfl_qa", 2500), ("gsm8k", 500)):
        rows = read_rows(pack / f"text/queries_{name}.jsonl.gz")[:most]
        requests += [row["text"] for row in rows if len(row["text"].split()) > 2]
    for name in ("sgd", "ccpe"):
        for dialogue in read_rows(pack / f"text/dialogues_{name}.jsonl.gz"):
            turns = [turn["text"] for turn in dialogue["turns"] if turn["speaker"] == "user"]
            statements += [t for t in turns if not _CLOSING.search(t) and len(t.split()) > 2]
            if name == "sgd" and _CLOSING.search(turns[-1]) and not _AGREES.match(turns[-1]):
                small_talk["goodbye" if "bye" in turns[-1].lower() else "thank_you"].append(
                    turns[-1]
                )
    # Without talk of every kind, a sentence that asks for nothing is taken for thanks.
    others = exchanges_in(pack, "train")
    said = sorted({user for kind in ("talk", "read") for _, user in others[kind]})
    statements += [t for t in said if 3 < len(t.split()) < 25 and not _SOCIAL.search(t)]
    return requests, statements, small_talk


def compose(
    wording: ModuleType,
    patterns: dict[str, list[str]],
    texts: Texts,
    count: int,
    holds: Sequence[str] = (),
) -> list[Exchange]:
    """`wording` is a language's module of that name. Its `holds` may come before a "go on"."""
    rng = random.Random("train")
    all_requests, all_statements, all_small_talk = texts
    stock = {
        "opener": wording.OPENERS,
        "backchannel": wording.BACKCHANNELS,
        "lead-in": wording.LEAD_INS,
        "filler": wording.FILLERS,
    }

    def of_split(texts: list[str]) -> list[str]:
        return [text for text in texts if split_of(text.casefold()) == "train"]

    requests, statements = of_split(all_requests), of_split(all_statements)
    small_talk = {kind: of_split(texts) for kind, texts in all_small_talk.items()}

    def context() -> Context:
        return "interruption" if rng.random() < 0.25 else "turn"

    def misheard(text: str) -> str:
        """So that a word never seen, as a name or Whisper's slip is, decides nothing."""
        words = text.split()
        if len(words) > 2 and rng.random() < 0.25:
            words[rng.randrange(len(words))] = "".join(rng.choices(string.ascii_lowercase, k=6))
        return " ".join(words)

    def delegated() -> Exchange:
        text, form = rng.choice(requests if rng.random() < 0.55 else statements), rng.random()
        if rng.random() < 0.03:
            text = rng.choice(wording.SUMS).format(*(rng.randint(2, 120) for _ in range(2)))
        if form < 0.2:
            text = f"{rng.choice(wording.PREAMBLES)} {text}"
        elif form < 0.25:
            text += f" {rng.choice(wording.AFTERTHOUGHTS)}"
        elif form < 0.33:  # The end of a turn that was cut in two, or a short answer.
            text = " ".join(text.split()[-rng.randint(1, 3) :])
        elif form < 0.35:
            text = rng.choice(wording.CONFIRMATIONS)
        return Exchange(user=misheard(text), delegate=True, context=context())

    def corrected() -> Exchange:
        name = "".join(rng.choices(string.ascii_lowercase, k=6))
        phrase = " ".join(rng.choice(requests).split()[-rng.randint(1, 2) :])
        value = rng.choice([rng.choice(wording.VALUES), str(rng.randint(1, 60)), name, phrase])
        user = rng.choice(wording.CORRECTIONS).format(value)
        return Exchange(user=user, delegate=True, context=rng.choice(get_args(Context)))

    def kept() -> Exchange:
        kind = rng.choice([*wording.SMALL_TALK, "hello", "thank_you", "goodbye", "repeat"])
        written, replies = wording.SMALL_TALK[kind]
        text = rng.choice(small_talk[kind] if small_talk[kind] and rng.random() < 0.75 else written)
        if rng.random() < (0.35 if small_talk[kind] else 0.65):
            text = vary(patterns[kind], rng)
        opening = rng.choice(wording.OPENINGS + wording.HELLOS * (kind in ("hello", "greeting")))
        if holds and kind in ("resume", "repeat") and rng.random() < 0.25:
            opening = rng.choice([rng.choice(holds), vary(patterns["stop"], rng)]) + "."
        user = f"{opening} {misheard(text)}".strip()
        return Exchange(user=user, agent=rng.choice(replies), context=context())

    def brief() -> Exchange:
        text = rng.choice([*wording.ACKNOWLEDGEMENTS, *wording.AGREEMENTS, "", "", ""])
        if rng.random() < 0.5:
            return Exchange(user=text, context="interruption")
        if text in wording.AGREEMENTS:
            return Exchange(user=text, delegate=True)
        return Exchange(user=text, agent=wording.ANYTHING_ELSE if text else wording.NOT_HEARD)

    def overlapping() -> Exchange:
        """Whisper mishears a lone "mm-hmm" in many ways, so only clear words end the reply."""
        if rng.random() < 0.2:
            written = rng.choice(wording.SMALL_TALK["stop"][0])
            order = rng.choice([written, vary(patterns["stop"], rng)])
            user = f"{rng.choice(wording.OPENINGS)} {order}"
            return Exchange(user=user, agent=Move.STOP, context="overlap")
        exchange = rng.choice([delegated, delegated, kept, brief])()
        words = exchange.user.split()
        if exchange.delegate and rng.random() < 0.4:
            return Exchange(user=" ".join(words[-rng.randint(1, 2) :]), context="overlap")
        is_a_request = exchange.delegate or exchange.agent == Move.REPEAT
        if exchange.agent in OVERLAP_MOVES or (is_a_request and len(words) > 2):
            return replace(exchange, context="overlap")
        return Exchange(user=exchange.user, context="overlap")

    def unprompted() -> Exchange:
        kind = rng.choice(list(stock))
        return Exchange(kind=kind, agent=rng.choice(stock[kind]))

    shares = {delegated: 42, corrected: 6, kept: 27, brief: 7, overlapping: 10, unprompted: 8}
    made = [make() for make in rng.choices(list(shares), list(shares.values()), k=count)]
    benched = {tuple(split_words(prompt.text)) for prompt in read_prompts().values()}
    return [exchange for exchange in made if tuple(split_words(exchange.user)) not in benched]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pack", type=Path)
    parser.add_argument("out", type=Path)
    args = parser.parse_args()
    (requests, statements, small_talk), rng = collect(args.pack), random.Random("speeds")
    requests += [vary(OTHER_SPEEDS, rng) for _ in range(1200)]
    exchanges = compose(
        english, PATTERNS, (requests, statements, small_talk), 160_000, english.HOLDS
    )
    exchanges += compose_endings(english, exchanges, english_sentences(args.pack, "train"), 240_000)
    exchanges += compose_lead_ins(args.pack, statements, 24_000)
    sentences = Sentences(args.pack, "train")
    drawn = (sentences.draw() for _ in range(60_000))
    exchanges += [
        Exchange(user=s.text, addressed=s.addressed) for s in drawn if s.addressed.strip(".")
    ]
    write_exchanges(exchanges, args.out)


if __name__ == "__main__":
    main()
