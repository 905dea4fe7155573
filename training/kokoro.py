"""Render what the pack's real speech lacks: questions, short turns, backchannels, hesitations."""

import argparse
import json
import random
import subprocess
from pathlib import Path

import numpy as np
import onnxruntime
import soundfile
from huggingface_hub import hf_hub_download
from tqdm import trange

from training.pack import read_rows

BACKCHANNELS = [
    "Mm-hmm.", "Mm-hmm.", "Uh-huh.", "Uh-huh.", "Yeah.", "Yeah.", "Yeah,", "Right.", "Okay.",
    "Okay,", "I see.", "Sure.", "Yep.", "Oh.", "Hmm.", "Wow.", "Got it.", "Yes.", "Oh, okay.",
]  # fmt: skip
SHORT_TURNS = [
    "Stop!", "Wait, wait.", "Hold on.", "Hang on a second.", "No, no, stop.", "Excuse me?",
    "Sorry, what?", "Hello?", "Hi there!", "Thank you.", "Goodbye.", "No.", "Why?", "Tuesday.",
    "No, thanks.", "Yes, please.", "What was that?", "Never mind.", "Good morning.", "Seven.",
]  # fmt: skip
FILLERS = ["um,", "uh,", "um…", "uh…", "like,", "you know,"]
# eSpeak drops punctuation and spells out hums, so both are handled here.
HUMS = {"Mm-hmm": "mˈmhmm", "Hmm": "hˈmm", "Uh-huh": "ʌhˈʌ"}
KOKORO_LETTERS = {
    "eɪ": "A", "aɪ": "I", "oʊ": "O", "əʊ": "Q", "aʊ": "W", "ɔɪ": "Y", "dʒ": "ʤ", "tʃ": "ʧ",
}  # fmt: skip
KINDS = ["question"] * 4 + ["backchannel"] * 3 + ["short"] * 2 + ["unfinished"] * 2
QUESTION_WORDS = (
    "what", "who", "when", "where", "why", "how", "which", "can", "could", "is", "are", "do",
    "does", "did", "will", "would", "should",
)  # fmt: skip


def phonemes_of(text: str, accent: str) -> str:
    words = text.rstrip(".,!?…")
    command = ["espeak-ng", "-q", "--ipa", "-v", accent, "--stdin"]
    spoken = subprocess.run(command, input=words, capture_output=True, text=True, check=True)
    phonemes = HUMS.get(words) or ", ".join(spoken.stdout.strip().splitlines())
    for pair, letter in KOKORO_LETTERS.items():
        phonemes = phonemes.replace(pair, letter)
    return phonemes + text[len(words) :]


def choose_text(kind: str, queries: list[str], rng: random.Random) -> str:
    if kind == "backchannel":
        return rng.choice(BACKCHANNELS)
    if kind == "short":
        return rng.choice(SHORT_TURNS)
    words = rng.choice(queries).split()
    if kind == "unfinished":
        return " ".join([*words[: rng.randint(2, min(5, len(words) - 1))], rng.choice(FILLERS)])
    return " ".join(words) + ("?" if words[0].startswith(QUESTION_WORDS) else ".")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pack", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--clips", type=int, default=544)
    args = parser.parse_args()

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    weights = hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx")
    session = onnxruntime.InferenceSession(weights, options)
    vocabulary = json.loads((args.pack / "voices/vocab.json").read_text(encoding="utf-8"))
    voices = sorted((args.pack / "voices").glob("*.bin"))
    queries = [
        row["text"]
        for name in ("clinc", "nq_open")
        for row in read_rows(args.pack / f"text/queries_{name}.jsonl.gz")
        if 4 <= len(row["text"].split()) <= 9
    ]
    args.out.mkdir(parents=True, exist_ok=True)
    for index in trange(args.clips):
        rng = random.Random(index)
        voice, kind = voices[index % len(voices)], KINDS[index % len(KINDS)]
        path = args.out / f"{voice.stem}-{kind}-{index:04}.flac"
        if path.exists():
            continue
        accent = "en-gb" if voice.stem.startswith("b") else "en-us"
        phonemes = phonemes_of(choose_text(kind, queries, rng), accent)
        ids = [vocabulary[letter] for letter in phonemes if letter in vocabulary]
        inputs = {
            "input_ids": np.array([[0, *ids, 0]]),
            "style": np.fromfile(voice, "<f4").reshape(510, 1, 256)[len(ids)],
            "speed": np.array([rng.uniform(0.9, 1.2)], np.float32),
        }
        audio = session.run(None, inputs)[0][0]
        partial = path.with_suffix(".partial")
        soundfile.write(partial, audio.clip(-1, 1), 24_000, format="FLAC")
        partial.replace(path)


if __name__ == "__main__":
    main()
