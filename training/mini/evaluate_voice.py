"""Score each of a checkpoint's voices on held-out text, as the tick would say it by default."""

import argparse
import random
import re
import string
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path

import jiwer
import numpy as np
import torch

from duplexlm._clock import Audio
from duplexlm.asr.whisper import Whisper
from duplexlm.bench.answers.marking import normalised
from duplexlm.bench.voices.dnsmos import DNSMOS
from duplexlm.bench.voices.suite import read_texts, teachers_reading
from duplexlm.model.source import locate
from duplexlm.runtime.exported import Exported
from duplexlm.runtime.pool import Stream
from duplexlm.tts.native.phrasing import NativeVoice
from duplexlm.tts.native.voice import load_planner
from duplexlm.tts.phonemes import phonemizer_for
from duplexlm.tts.pronunciation import Pronouncer
from training.figures import rate, table
from training.mini.readings import sentences, single_words

Say = Callable[[str], Audio]
_CPU, _WORDS, _LONG_WORDS = torch.device("cpu"), 170, 25


def voices_of(folder: Path) -> dict[str, Say]:
    depth, decoder = Exported("depth", True, folder), Exported("decoder", True)
    planner = load_planner(folder)

    def say(voice: NativeVoice, text: str) -> Audio:
        stream = [Stream()]
        latents = (depth.run(stream, plan[None, None])[1] for plan in voice.render(text).plan)
        return np.concatenate([decoder.run(stream, latent)[0][0] for latent in latents])

    voice = NativeVoice(planner)
    named = {name: voice.as_speaker(name) for name in planner.config.speakers}
    return {name: partial(say, each) for name, each in (named or {"native": voice}).items()}


def sounds_of(text: str) -> set[str]:
    """A set, so that homophones and Whisper's repeats count as right."""
    words = Pronouncer("en", phonemizer_for("en-us"), None).pronounce
    return {re.sub("[ˈˌː ]", "", words([f"{w}."])[0][1]) for w in re.findall(r"[\w']+", text)}


def score_sentences(
    speech: Iterable[Audio],
    whisper: Whisper,
    texts: Sequence[str],
    plain: Callable[[str], str] = normalised,
) -> list[str]:
    """The word error and the DNSMOS of one sound for each text."""
    sounds, dnsmos = list(speech), DNSMOS()
    heard = [plain(whisper.transcribe(audio)) for audio in sounds]
    edits = jiwer.process_words(list(map(plain, texts)), heard)
    wrong = edits.substitutions + edits.deletions
    opinion = np.mean([dnsmos.score(audio) for audio in sounds])
    return [rate(wrong + edits.insertions, edits.hits + wrong), f"{opinion:.2f}"]


def score_short(say: Say, whisper: Whisper, texts: list[str]) -> str:
    right = (sounds_of(whisper.transcribe(say(f"{text}."))) == sounds_of(text) for text in texts)
    return rate(sum(right), len(texts))


def long_replies(pack: Path, count: int) -> list[str]:
    """Without numbers, which Whisper writes in its own way."""
    pools = sentences(pack, "test")
    pool = iter(s for s in pools["sgd"] if re.fullmatch(r"[A-Z][a-z ,']{25,}[.?!]", s))
    replies = [""] * count
    for n in range(count):
        while len(replies[n].split()) < _LONG_WORDS:
            replies[n] += f" {next(pool)}"
    return replies


def slips_in(text: str, heard: str) -> int:
    """Words that are missing or extra. One heard as two, or two as one, is neither."""
    wanted, got = normalised(text), normalised(heard)
    (chunks,) = jiwer.process_words(wanted, got).alignments
    kinds = ["equal", *(chunk.type for chunk in chunks), "equal"]
    around = zip(kinds, kinds[1:], kinds[2:], strict=False)
    return sum(a == c == "equal" and b in ("delete", "insert") for a, b, c in around)


def score_long(say: Say, quick: Whisper, careful: Whisper, texts: list[str]) -> str:
    """A slip counts if both hear one."""
    heard_wrong = (
        all(slips_in(text, judge.transcribe(audio)) for judge in (quick, careful))
        for text, audio in zip(texts, map(say, texts), strict=True)
    )
    return rate(sum(heard_wrong), len(texts))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pack", type=Path)
    parser.add_argument("--model", default="mini")
    args = parser.parse_args()
    small, base = (Whisper(size, "en", _CPU, fast=True) for size in ("small", "base.en"))
    texts = [text for kind, text in read_texts() if kind == "Sentences"]
    words = random.Random(0).sample(single_words(args.pack, "test"), _WORDS)
    short = [words, list(string.digits), list(string.ascii_uppercase)]
    voices = voices_of(locate(args.model))
    replies, rows = long_replies(args.pack, 200), []
    for n, (name, say) in enumerate(voices.items()):
        scores = score_sentences(map(say, texts), small, texts)
        scores += [score_short(say, small, s) for s in short]
        rows.append([f"`{name}`", *scores, score_long(say, base, small, replies[n :: len(voices)])])
    teacher = score_sentences(map(teachers_reading, texts), small, texts)
    rows.append(["The female teacher through eight codebooks", *teacher, "", "", "", ""])
    header = [
        "Word error",
        "DNSMOS",
        "Single words",
        "Digits",
        "Letters",
        "Long replies with a slip",
    ]
    print(table(["", *header], rows))


if __name__ == "__main__":
    main()
