"""Render what the pack's real speech lacks: talk in context, backchannels and hesitations.

A clip's tags hold its words and what the agent said before them.
"""

import argparse
import json
import random
import re
import subprocess
from pathlib import Path

import numpy as np
import onnxruntime
import soundfile
from tqdm import trange

from duplexlm._clock import SAMPLE_RATE, Audio, samples
from duplexlm._files import atomic, hub_file
from duplexlm.tts.english import spoken
from duplexlm.tts.piper import Piper
from training.mini.sounds import fade
from training.mini.teacher import Teacher
from training.mini.turn_texts import exchanges_in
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
FILLERS = ["um,", "uh,", "um,", "uh,", "um.", "uh.", "er,", "like,", "and, um,", "and,", "but,"]
# Any dictionary would spell these out.
HUMS = {
    "Mm-hmm": ["mhˈʌm", "əmhˈʌm", "mmhˈəm", "ˌɛmˈɛmhəm", "ʌmhˈm"],
    "Hmm": ["hˈʌm", "hˈəm"],
    "Uh-huh": ["ʌhˈʌ", "ˈʌhˈʌ"],
}
KOKORO_LETTERS = {
    "eɪ": "A", "aɪ": "I", "oʊ": "O", "əʊ": "Q", "aʊ": "W", "ɔɪ": "Y", "dʒ": "ʤ", "tʃ": "ʧ",
}  # fmt: skip
KINDS = ["question", "backchannel"] * 4 + ["dialogue"] * 3 + ["short", "unfinished", "hold"] * 2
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


def choose_text(kind: str, queries: list[str], rng: random.Random) -> tuple[str, str]:
    """What is said, and what is only rendered after it, so that it has no final fall."""
    if kind == "backchannel":
        return rng.choice(BACKCHANNELS), ""
    if kind == "short":
        return rng.choice(SHORT_TURNS), ""
    words = rng.choice(queries).split()
    count = rng.randint(2, min(4, len(words) - 1))
    begun = " ".join(words[:count])
    if kind == "hold":
        before = f"{begun}, " if rng.random() < 0.25 else rng.choice(BEFORE_HOLDS)
        return before + rng.choice(HOLDS) + rng.choice("..,"), ""
    if kind == "unfinished":
        return f"{begun}{rng.choice(['', ','])} {rng.choice(FILLERS)}", " ".join(words[count:][:2])
    return " ".join(words) + ("?" if words[0].startswith(QUESTION_WORDS) else "."), ""


def short_exchanges(pack: Path) -> list[tuple[str, str]]:
    """From real and written conversations: one side's last sentence, and the other's turn."""
    pairs = exchanges_in(pack, "train")
    talk = pairs["talk"] + pairs["dialogue"][: len(pairs["talk"])]
    ends = ((re.split(r"(?<=[.?!]) ", agent)[-1], user) for agent, user in talk)
    return [(a, u) for a, u in ends if 2 <= len(a.split()) <= 9 and len(u.split()) <= 12]


class Speakers:
    def __init__(self, pack: Path, bfloat16: bool) -> None:
        self._kokoro = Teacher(pack, bfloat16)
        self._pipers = {name: _piper(name) for name in PIPER_VOICES}
        # The counts of voices and kinds share no factor, so every voice gets every kind.
        self.voices = [*self._kokoro.voices, *["john"] * 12, *["ljspeech"] * 4]

    def say(self, text: str, cut_off: str, voice: str, rng: random.Random) -> Audio:
        said, rest = (" ".join(spoken(each.split())).split() for each in (text, cut_off))
        speed = rng.uniform(0.95, 1.25)
        if voice in self._pipers:
            speech = self._pipers[voice].render(" ".join(said + rest), seed=rng.randrange(10**6))
            audio, starts = speech.audio, [start for _, start in speech.words]
        elif hums := HUMS.get(text[:-1]):
            return self._kokoro.pronounce(rng.choice(hums) + text[-1], voice, speed)
        else:
            audio, times = self._kokoro.say(said + rest, speed, voice)
            starts = [start for _, start, _ in times]
        return fade(audio[: samples(starts[-len(rest)] - 0.05)], 0.02) if rest else audio


def _piper(name: str) -> Piper:
    hub_file("rhasspy/piper-voices", f"{PIPER_VOICES[name]}.json")
    return Piper(str(hub_file("rhasspy/piper-voices", PIPER_VOICES[name])))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pack", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--clips", type=int, default=1000)
    parser.add_argument("--bfloat16", action="store_true", help="on processors that have it")
    args = parser.parse_args()

    speakers, queries = Speakers(args.pack, args.bfloat16), read_queries(args.pack)
    exchanges = short_exchanges(args.pack)
    for index in trange(args.clips, mininterval=20):
        rng = random.Random(index)
        voice, kind = speakers.voices[index % len(speakers.voices)], KINDS[index % len(KINDS)]
        path = args.out / f"{voice}-{kind}-{index:04}.flac"
        if path.exists():
            continue
        agent, (text, cut_off) = "", choose_text(kind, queries, rng)
        if kind == "dialogue":
            agent, text = rng.choice(exchanges)
        audio = speakers.say(text, cut_off, voice, rng)
        with (
            atomic(path) as partial,
            soundfile.SoundFile(partial, "w", SAMPLE_RATE, 1, format="FLAC") as file,
        ):
            file.title, file.comment = text, agent or " "
            file.write(audio)


if __name__ == "__main__":
    main()
