"""Write the prompts of the bench's suites, in voices and wording that `mini` never saw."""

import argparse
import json
import random
import re
from collections.abc import Iterator
from dataclasses import asdict, replace
from itertools import cycle, product
from pathlib import Path

import numpy as np
import soundfile
from tqdm import tqdm

from duplexlm._clock import SAMPLE_RATE, samples
from duplexlm._files import atomic
from duplexlm.bench.answers.prompts import FORMAT_VERSION, SHIPPED, Prompt
from duplexlm.tts.english import spoken
from tools import bench_wording
from tools.bench_conduct import conduct_prompts
from tools.bench_set import VOICES
from training.mini.clips import Clip
from training.mini.exchanges import collect
from training.mini.sounds import at_level
from training.mini.synthetic import QUESTION_WORDS, Kokoro
from training.pack import read_audio, read_rows, split_of

_COUNTS = {"NQ-open": 120, "GSM8K": 20, "action": 30}
_OF_EACH_SMALL_TALK = 15
_ACTIONS = re.compile(r"^(book|order$|schedule|make|play|pay_|alarm|timer|text|transfer)|_update$")
_INTENTS = {
    "greeting": ("hello", "greeting"),
    "thanks": ("thank_you",),
    "goodbye": ("goodbye",),
    "say that again": ("repeat",),
}
_NOISE_DB = -66  # Digital silence would give the end of a turn away.


def _prompt(kind: str, number: int, text: str) -> Prompt:
    name = f"{kind.lower().replace(' ', '-')}-{number}"
    return Prompt(kind=kind, id=name, text=text, voice=VOICES[number % 3], speech=[])


def _of_test_split(texts: list[str]) -> list[str]:
    unseen = sorted({text for text in texts if split_of(text.casefold()) == "test"})
    return random.Random(0).sample(unseen, len(unseen))


def hard(pack: Path) -> Iterator[Prompt]:
    for kind, name in (("NQ-open", "nq_open"), ("GSM8K", "gsm8k"), ("action", "clinc")):
        rows = {
            row["text"]: row
            for row in read_rows(pack / f"text/queries_{name}.jsonl.gz")
            if kind != "action" or _ACTIONS.search(row["intent"])
        }
        texts = _of_test_split(list(rows))
        if kind == "GSM8K":  # The others are too long for anyone to ask aloud.
            texts.sort(key=len)
        for number, text in enumerate(texts[: _COUNTS[kind]]):
            yield replace(_prompt(kind, number, text), answers=rows[text].get("answers", []))


def small_talk(pack: Path) -> Iterator[Prompt]:
    """The pack's wording comes first."""
    collected = collect(pack)[2]
    for kind, written in bench_wording.SMALL_TALK.items():
        found = _of_test_split([t for intent in _INTENTS.get(kind, ()) for t in collected[intent]])
        texts = [t for t in found if len(t.split()) <= 8 and t not in bench_wording.TOO_COMMON]
        for number, text in enumerate((texts[:12] + written)[:_OF_EACH_SMALL_TALK]):
            yield _prompt(kind, number, text)


def bookings() -> Iterator[Prompt]:
    forms = cycle(bench_wording.CORRECTIONS)
    for number, (request, *values) in enumerate(bench_wording.BOOKINGS):
        voice = VOICES[number % 3]
        pair = [
            replace(_prompt("booking", 2 * number + n, request.format(v)), answers=[v], voice=voice)
            for n, v in enumerate(values)
        ]
        yield from pair
        for count, (_, (old, new)) in enumerate(product(range(2), (pair, pair[::-1]))):
            text = next(forms).format(old=old.answers[0], new=new.answers[0])
            correction = _prompt("correction", 4 * number + count, text)
            yield replace(correction, voice=voice, corrects=old.id, control=new.id)


def render(prompt: Prompt, kokoro: Kokoro) -> None:
    rng, parts = random.Random(prompt.id), []
    for sentence in re.split(r"(?<=[.?!])\s+", prompt.text):
        if sentence[-1] not in ".?!":
            sentence += "?" if sentence.lower().startswith(QUESTION_WORDS) else "."
        clip = Clip.of(kokoro.say(" ".join(spoken(sentence.split())), prompt.voice, rng))
        parts.append(clip.between(clip.spans[0][0] - 0.1, clip.spans[-1][1] + 0.2).audio)
    audio = np.pad(at_level(np.concatenate(parts), -26), (samples(0.2), samples(0.4)))
    audio += at_level(np.random.default_rng(0).standard_normal(len(audio), np.float32), _NOISE_DB)
    with atomic(prompt.audio) as partial:
        soundfile.write(partial, audio, SAMPLE_RATE, "OPUS", format="OGG", compression_level=0.93)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pack", type=Path)
    pack = parser.parse_args().pack
    kokoro, rows = Kokoro(pack), []
    for prompt in tqdm([*bookings(), *small_talk(pack), *hard(pack), *conduct_prompts()]):
        if not prompt.audio.exists():
            render(prompt, kokoro)
        speech = [(round(a, 2), round(b, 2)) for a, b in Clip.of(read_audio(prompt.audio)).spans]
        fields = asdict(replace(prompt, speech=speech))
        rows.append(json.dumps({name: value for name, value in fields.items() if value}))
    listed = ",\n".join(rows)
    with atomic(SHIPPED) as partial:
        partial.write_text(f'{{"format_version": {FORMAT_VERSION}, "prompts": [\n{listed}\n]}}\n')


if __name__ == "__main__":
    main()
