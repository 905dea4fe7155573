"""Have the teacher read the corpus from which `mini` learns its voice."""

import argparse
import json
import random
import re
import string
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
import soundfile
from tqdm import tqdm

from duplexlm._clock import SAMPLE_RATE, Audio
from duplexlm._files import atomic
from duplexlm.train.transcripts import AGENT
from duplexlm.tts.english import spoken
from duplexlm.tts.phonemes import phonemizer_for
from duplexlm.tts.pronunciation import Pronouncer
from training.mini import wording
from training.mini.teacher import Teacher, Timed
from training.pack import read_rows, split_of

_LONG_WORDS, _SHORT_WORDS = 16, 7  # in a reading, at least
_SHORT = 0.35  # of readings
_RESTARTS = 0.08  # of sentences begin in the middle, as after an interruption.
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


def readings(pack: Path, seed: str) -> Iterator[list[str]]:
    """An endless series, which prefers words that it has not used yet."""
    rng, used = random.Random(seed), Counter[str]()
    pools = sentences(pack, "train")
    names, words = pools.pop("names"), single_words(pack, "train")

    def rarity(sentence: str) -> float:
        words = re.findall(r"[a-z']+", sentence.lower())
        return sum(1 / (1 + used[word]) for word in words) / (len(words) + 6)

    def sentence() -> list[str]:
        text = max(rng.sample(rng.choice(list(pools.values())), 4), key=rarity)
        used.update(re.findall(r"[a-z']+", text.lower()))
        said = as_spoken(text)
        if rng.random() < _RESTARTS:
            said = said[rng.randrange(len(said)) :]
        return [word + "," * (word.isalpha() and rng.random() < _STRAY_COMMAS) for word in said]

    def dictated(symbols: str) -> str:
        picked = rng.choices(symbols, k=rng.choice([1, 1, 1, 2, 3, 4, 6]))
        return "".join(s + rng.choice([" ", ", "]) for s in picked).rstrip(", ") + "."

    def short() -> list[str]:
        options = {
            rng.choice(words) + rng.choice("....?"): 8,
            rng.choice(_OWN_PHRASES): 3,
            rng.choice(names): 2,
            dictated(string.digits): 2,
            dictated(string.ascii_uppercase): 3,
        }
        return as_spoken(rng.choices(list(options), list(options.values()))[0])

    while True:
        # Kokoro slurs a word that it is given alone, so short replies are read several at a time.
        piece, least = (short, _SHORT_WORDS) if rng.random() < _SHORT else (sentence, _LONG_WORDS)
        reading: list[str] = []
        while len(reading) < least:
            reading += piece()
        yield reading


def single_words(pack: Path, split: str) -> list[str]:
    """The pack's commoner words that could be a whole reply."""
    texts = (text for pool in sentences(pack, "train").values() for text in pool)
    counts = Counter(word for text in texts for word in re.findall(r" ([a-z]{3,})(?=[.?!])", text))
    return sorted(w.title() for w, count in counts.items() if count > 1 and split_of(w) == split)


def as_spoken(text: str) -> list[str]:
    return " ".join(spoken(text.split())).split()


def save_reading(path: Path, audio: Audio, times: list[Timed]) -> None:
    """As a call with a silent user. The audio comes last, since it marks the reading as done."""
    alignments = [[word, [start, end], AGENT] for word, start, end in times]
    with atomic(path.with_suffix(".json")) as partial:
        partial.write_text(json.dumps({"alignments": alignments}), encoding="utf-8")
    with atomic(path) as partial:
        stereo = np.stack([audio, np.zeros_like(audio)], axis=1)
        soundfile.write(partial, stereo, SAMPLE_RATE, format="FLAC")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pack", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("count", type=int)
    parser.add_argument("--teacher", default="af_heart", help="one of Kokoro's voices")
    parser.add_argument("--share", default="0/1", help="0/2 and 1/2 split the work in two")
    parser.add_argument("--bfloat16", action="store_true", help="on processors that have it")
    args = parser.parse_args()

    teacher = Teacher(args.pack, args.bfloat16)
    # The teacher says the very sounds that the voice will be told it said.
    pronouncer = Pronouncer("en", phonemizer_for("en-us"), None)
    first, stride = map(int, args.share.split("/"))
    series = islice(enumerate(readings(args.pack, args.teacher)), first, args.count, stride)
    for index, words in tqdm(series, total=len(range(first, args.count, stride))):
        path = args.out / f"{index:05}.flac"
        if path.exists():
            continue
        speed = random.Random(index).uniform(0.92, 1.02)
        phonemes = [sounds for _, sounds in pronouncer.pronounce(words)]
        audio, times = teacher.say(words, speed, args.teacher, phonemes)
        save_reading(path, audio, times)


if __name__ == "__main__":
    main()
