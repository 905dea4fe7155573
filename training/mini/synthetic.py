"""Render what the pack's real speech lacks: questions, short turns, backchannels, hesitations."""

import argparse
import json
import random
import subprocess
from pathlib import Path

import numpy as np
import onnxruntime
import soundfile
from tqdm import trange

from duplexlm._clock import SAMPLE_RATE, Audio
from duplexlm._files import atomic, hub_file
from duplexlm.tts.piper import Piper
from training.pack import read_rows

BACKCHANNELS = [
    "Mm-hmm.", "Mm-hmm.", "Mm-hmm.", "Mm-hmm.", "Uh-huh.", "Uh-huh.", "Uh-huh.", "Yeah.", "Yeah.",
    "Yeah,", "Right.", "Right.", "Okay.", "Okay.", "Okay,", "I see.", "I see.", "Sure.", "Yep.",
    "Oh.", "Hmm.", "Wow.", "Got it.", "Yes.", "Oh, okay.", "All right.", "Yeah, yeah.", "Great.",
    "Exactly.", "Oh, yeah.", "Cool.", "Makes sense.",
]  # fmt: skip
SHORT_TURNS = [
    "Stop!", "Stop.", "Wait!", "Wait, wait.", "No, no, stop.", "Excuse me?", "Sorry, what?",
    "Hello?", "Hi there!", "Thank you.", "Goodbye.", "No.", "Why?", "Tuesday.", "No, thanks.",
    "Yes, please.", "What was that?", "Never mind.", "Good morning.", "Seven.", "You too, bye.",
    "No, that's all.", "Thanks, you too.", "Please stop.", "Savings.", "Nine thirty.", "Hello.",
]  # fmt: skip
# The commonest of `wording.HOLDS`, since each is rendered only a few times.
HOLDS = [
    "let me check", "let me check", "let me check", "let me check that", "let me see", "let's see",
    "let me think", "let me look", "let me find it", "let me just check", "one moment",
    "one second", "just a second", "give me a second", "hold on", "hang on", "give me a moment",
    "let me check my calendar", "let me look that up",
]  # fmt: skip
BEFORE_HOLDS = ["", "", "", "um, ", "uh, ", "hold on, ", "hang on, ", "one second, ", "okay, "]
FILLERS = ["um,", "uh,", "um…", "uh…", "um.", "uh.", "er…", "like,", "and, um…", "and…", "but…"]
# eSpeak drops punctuation and spells out hums, so both are handled here.
HUMS = {
    "Mm-hmm": ["mhˈʌm", "əmhˈʌm", "mmhˈəm", "ˌɛmˈɛmhəm", "ʌmhˈm"],
    "Hmm": ["hˈʌm", "hˈəm"],
    "Uh-huh": ["ʌhˈʌ", "ˈʌhˈʌ"],
}
KOKORO_LETTERS = {
    "eɪ": "A", "aɪ": "I", "oʊ": "O", "əʊ": "Q", "aʊ": "W", "ɔɪ": "Y", "dʒ": "ʤ", "tʃ": "ʧ",
}  # fmt: skip
KINDS = ["question"] * 4 + ["backchannel"] * 3 + ["short", "unfinished", "hold"] * 2
QUESTION_WORDS = (
    "what", "who", "when", "where", "why", "how", "which", "can", "could", "is", "are", "do",
    "does", "did", "will", "would", "should",
)  # fmt: skip
PIPER_VOICES = {
    "john": "en/en_US/john/medium/en_US-john-medium.onnx",
    "ljspeech": "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx",
}


class Kokoro:
    def __init__(self, pack: Path) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        weights = hub_file("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx")
        self._session = onnxruntime.InferenceSession(weights, options)
        self._ids = json.loads((pack / "voices/vocab.json").read_bytes())
        self.voices = {path.stem: path for path in sorted((pack / "voices").glob("*.bin"))}

    def say(self, text: str, voice: str, rng: random.Random) -> Audio:
        words = text.rstrip(".,!?…")
        accent = "en-gb" if voice.startswith("b") else "en-us"
        phonemes = rng.choice(HUMS.get(words) or [_phonemes(words, accent)]) + text[len(words) :]
        ids = [self._ids[letter] for letter in phonemes if letter in self._ids]
        inputs = {
            "input_ids": np.array([[0, *ids, 0]]),
            "style": np.fromfile(self.voices[voice], "<f4").reshape(510, 1, 256)[len(ids)],
            "speed": np.array([rng.uniform(0.95, 1.25)], np.float32),
        }
        return self._session.run(None, inputs)[0][0].clip(-1, 1)


def _phonemes(words: str, accent: str) -> str:
    command = ["espeak-ng", "-q", "--ipa", "-v", accent, "--stdin"]
    spoken = subprocess.run(command, input=words, capture_output=True, text=True, check=True)
    phonemes = ", ".join(spoken.stdout.strip().splitlines())
    for pair, letter in KOKORO_LETTERS.items():
        phonemes = phonemes.replace(pair, letter)
    return phonemes


def read_queries(pack: Path) -> list[str]:
    asked = [
        row["text"]
        for name in ("clinc", "nq_open")
        for row in read_rows(pack / f"text/queries_{name}.jsonl.gz")
    ]
    said = [
        turn["text"].rstrip(".?! ").lower()
        for dialogue in read_rows(pack / "text/dialogues_sgd.jsonl.gz")[:1500]
        for turn in dialogue["turns"]
        if turn["speaker"] == "user"
    ]
    return [text for text in asked + said if 4 <= len(text.split()) <= 8]


def choose_text(kind: str, queries: list[str], rng: random.Random) -> str:
    if kind == "backchannel":
        return rng.choice(BACKCHANNELS)
    if kind == "short":
        return rng.choice(SHORT_TURNS)
    words = rng.choice(queries).split()
    begun = " ".join(words[: rng.randint(2, min(4, len(words) - 1))])
    if kind == "hold":
        before = f"{begun}, " if rng.random() < 0.25 else rng.choice(BEFORE_HOLDS)
        return before + rng.choice(HOLDS) + rng.choice("..…,")
    if kind == "unfinished":
        return begun + (
            rng.choice([" ", ", "]) + rng.choice(FILLERS) if rng.random() < 0.8 else "…"
        )
    return " ".join(words) + ("?" if words[0].startswith(QUESTION_WORDS) else ".")


def _piper(name: str) -> Piper:
    hub_file("rhasspy/piper-voices", f"{PIPER_VOICES[name]}.json")
    return Piper(str(hub_file("rhasspy/piper-voices", PIPER_VOICES[name])))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pack", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--clips", type=int, default=780)
    args = parser.parse_args()

    kokoro, queries = Kokoro(args.pack), read_queries(args.pack)
    pipers = {name: _piper(name) for name in PIPER_VOICES}
    # The counts of voices and kinds share no factor, so every voice gets every kind.
    voices = [*kokoro.voices, *["john"] * 12, *["ljspeech"] * 4]
    for index in trange(args.clips):
        rng = random.Random(index)
        voice, kind = voices[index % len(voices)], KINDS[index % len(KINDS)]
        path = args.out / f"{voice}-{kind}-{index:04}.flac"
        if path.exists():
            continue
        text = choose_text(kind, queries, rng)
        if voice in pipers:
            audio = pipers[voice].render(text, seed=index).audio
        else:
            audio = kokoro.say(text, voice, rng)
        with (
            atomic(path) as partial,
            soundfile.SoundFile(partial, "w", SAMPLE_RATE, 1, format="FLAC") as file,
        ):
            file.title = text
            file.write(audio)


if __name__ == "__main__":
    main()
