"""Have the teacher read the corpus from which `mini` learns its voice."""

import argparse
import json
import random
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
import soundfile
from tqdm import tqdm

from duplexlm._clock import SAMPLE_RATE
from duplexlm._files import atomic
from duplexlm.train.transcripts import AGENT
from duplexlm.tts.english import spoken
from training.mini import wording
from training.mini.teacher import Teacher
from training.pack import read_rows, split_of

_PARAGRAPH_WORDS = 20
_SHORT_EVERY = 5  # Every fifth reading is a word or a few, which Kokoro says differently.
_STRAY_COMMAS = 0.02  # They teach the voice to wait after any word.
_OWN_PHRASES = [
    *wording.OPENERS, *wording.BACKCHANNELS, *wording.LEAD_INS, *wording.FILLERS,
    *(text for _, replies in wording.SMALL_TALK.values() for text in replies if text[0] != "<"),
    wording.NOT_HEARD, wording.ANYTHING_ELSE, "Yes.", "No.", "Sure.", "Oh.",
]  # fmt: skip


def sentences(pack: Path, split: str) -> dict[str, list[str]]:
    """The pack's sentences by source, shuffled."""

    def rows(name: str) -> list[dict]:
        return [r for r in read_rows(pack / f"text/{name}.jsonl.gz") if r["language"] == "en"]

    def turns(name: str) -> list[str]:
        return [turn["text"] for row in rows(f"dialogues_{name}") for turn in row["turns"]]

    rng = random.Random(0)
    facts = rows("queries_nq_open")
    sources = {name: turns(name) for name in ("sgd", "ccpe", "chatterbot")} | {
        "sums": [row["text"] for row in rows("queries_gsm8k")],
        # Answers are mostly statements, so most questions are given a full stop.
        "topics": [
            row["fluent"].rstrip("? ") + rng.choice("...?") for row in rows("queries_disfl_qa")
        ],
        "facts": [f"{row['text']}{rng.choice(',,?')} {row['answers'][0]}." for row in facts],
        "names": [f"{row['answers'][0]}." for row in facts if row["answers"][0].count(" ") < 2],
    }
    for name, texts in sources.items():
        whole = {s for text in texts for s in re.split(r"(?<=[a-z]{3}[.!?]) +(?=[A-Z])", text)}
        sources[name] = sorted(
            s
            for s in whole
            if re.fullmatch(r"[\w ,.'$%:;!?-]{2,150}[.!?]", s, re.ASCII) and split_of(s) == split
        )
        rng.shuffle(sources[name])
    return sources


def readings(pack: Path) -> Iterator[list[str]]:
    """An endless series, which prefers sentences with words that it has not used yet."""
    rng, used = random.Random(0), Counter[str]()
    pools = sentences(pack, "train")
    names = pools.pop("names")

    def rarity(sentence: str) -> float:
        words = re.findall(r"[a-z']+", sentence.lower())
        return sum(1 / (1 + used[word]) for word in words) / (len(words) + 6)

    def digits() -> str:
        count = rng.randint(1, 9)
        return "".join(f"{rng.randint(0, 9)}{rng.choice(['', '', ','])} " for _ in range(count))

    while True:
        for _ in range(_SHORT_EVERY - 1):
            words: list[str] = []
            for _ in range(rng.choice([1, 3, 3, 3])):
                if len(words) < _PARAGRAPH_WORDS:
                    text = max(rng.sample(rng.choice(list(pools.values())), 4), key=rarity)
                    used.update(re.findall(r"[a-z']+", text.lower()))
                    words += as_spoken(text)
            yield [w + "," * (w.isalpha() and rng.random() < _STRAY_COMMAS) for w in words]
        short = [rng.choice(_OWN_PHRASES), rng.choice(names), digits().rstrip(", ") + "."]
        yield as_spoken(rng.choices(short, [5, 4, 1])[0])


def as_spoken(text: str) -> list[str]:
    return " ".join(spoken(text.split())).split()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pack", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("count", type=int)
    parser.add_argument("--share", default="0/1", help="0/2 and 1/2 split the work in two")
    parser.add_argument("--bfloat16", action="store_true", help="on processors that have it")
    args = parser.parse_args()

    teacher = Teacher(args.pack, args.bfloat16)
    first, stride = map(int, args.share.split("/"))
    series = islice(enumerate(readings(args.pack)), first, args.count, stride)
    for index, words in tqdm(series, total=len(range(first, args.count, stride))):
        path = args.out / f"{index:05}.flac"
        if path.exists():
            continue
        audio, times = teacher.say(words, random.Random(index).uniform(0.9, 1.0))
        alignments = [[word, [start, end], AGENT] for word, start, end in times]
        with atomic(path.with_suffix(".json")) as partial:
            partial.write_text(json.dumps({"alignments": alignments}), encoding="utf-8")
        with atomic(path) as partial:
            stereo = np.stack([audio, np.zeros_like(audio)], axis=1)
            soundfile.write(partial, stereo, SAMPLE_RATE, format="FLAC")


if __name__ == "__main__":
    main()
