"""Render the users' side in German, one clip a file, named by voice and kind."""

import argparse
import random
from pathlib import Path

import soundfile
from tqdm import trange

from duplexlm._clock import SAMPLE_RATE
from duplexlm._files import atomic
from training.german import texts, voices, wording
from training.mini.teacher import Teacher
from training.pack import split_of

KINDS = ["request"] * 7 + ["backchannel"] * 3 + ["unfinished"] * 2 + ["small"]
KINDS += ["small", "short", "hold", "request"]
SMALL_TALK = ("hello", "greeting", "thank_you", "goodbye")
_BACKCHANNELS = ["Ja.", "Ja,", "Aha.", "Okay.", "Genau.", "Ach so.", "Gut.", "Stimmt.", "Ja, ja."]
_OTHER_VOICES = {
    "train": [*["pico"] * 6, "de", *(f"de+{v}" for v in ("m1", "m3", "m7", "f1", "f2", "f4"))],
    # Their licences forbid selling them, so nothing that is shipped has learned from them.
    "test": [f"mb-de{n}" for n in range(1, 8)],
}


def choose_text(kind: str, pack: Path, split: str, rng: random.Random) -> str:
    if kind == "backchannel":
        return rng.choice(_BACKCHANNELS)
    if kind in ("small", "short"):
        written = wording.SMALL_TALK[rng.choice(SMALL_TALK)][0]
        return texts.as_sentence(rng.choice(written if kind == "small" else wording.SHORT_ANSWERS))
    if kind == "hold":
        return texts.as_sentence(rng.choice(wording.HOLDS))
    short = [text for part in texts.written(pack, split) for text in part if len(text.split()) < 11]
    text = texts.made_up(rng) if split == "train" and rng.random() < 0.4 else rng.choice(short)
    if kind == "request":
        return text
    words = text.split()
    begun = " ".join(words[: rng.randint(2, min(5, len(words) - 1))]).rstrip(",")
    return begun + rng.choice([",", "…", ", äh,", " ähm,", ", ähm…"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pack", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("split", choices=["train", "test"])
    parser.add_argument("count", type=int)
    parser.add_argument("--bfloat16", action="store_true", help="on processors that have it")
    args = parser.parse_args()

    teacher = Teacher(args.pack, args.bfloat16)
    kokoros = [v for v in teacher.voices if (split_of(v) == "train") == (args.split == "train")]
    names = [*kokoros, *_OTHER_VOICES[args.split]]
    for index in trange(args.count):
        rng = random.Random(f"{args.split}{index}")
        # No count of voices shares a factor with the 17 kinds, so every voice gets every kind.
        voice, kind = names[index % len(names)], KINDS[index % len(KINDS)]
        path = args.out / f"{voice}.{kind}.{index:04}.flac"
        if path.exists():
            continue
        text = choose_text(kind, args.pack, args.split, rng)
        if voice in kokoros:
            audio = voices.kokoro(teacher, text, voice, rng)
        elif voice == "pico":
            audio = voices.pico(text, rng.randint(60, 125), rng.randint(85, 120))
        else:
            audio = voices.espeak(text, voice, rng)
        with (
            atomic(path) as partial,
            soundfile.SoundFile(partial, "w", SAMPLE_RATE, 1, format="FLAC") as file,
        ):
            file.title = text
            file.write(audio.clip(-1, 1))


if __name__ == "__main__":
    main()
