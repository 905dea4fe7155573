"""The German synthesisers: Pico, eSpeak, and Kokoro on eSpeak's phonemes."""

import random
import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy import signal

from duplexlm._clock import SAMPLE_RATE, Audio
from duplexlm.train.activity import HOP, levels_db
from training.mini.teacher import Teacher, Timed
from training.pack import read_audio

_HISS = signal.butter(4, [4000, 7500], "bandpass", fs=SAMPLE_RATE, output="sos")
_ABOVE_PICO = signal.butter(6, 7600, "highpass", fs=SAMPLE_RATE, output="sos")
_SILENT_DB = -62
_SHORTEST_WORD = 4  # steps of 10 ms
_TO_KOKORO = {"aɪ": "I", "aʊ": "W", "ɔø": "Y", "ts": "ʦ", "ʏ": "y", "ɜ": "ɐ", "ɾ": "ə", "r": "ʁ",
              "ç": "ɕ", "ɑ": "a", "??": "ʊɐ"}  # fmt: skip


def _synthesised(*command: str) -> Audio:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "speech.wav")
        writing = [command[0], "-w", str(path), *command[1:]]
        subprocess.run(writing, check=True, capture_output=True, timeout=5)
        return read_audio(path)


def pico(text: str, pitch: int = 100, speed: int = 100) -> Audio:
    marked = f'<pitch level="{pitch}"><speed level="{speed}">{text}</speed></pitch>'
    return _synthesised("pico2wave", "-l", "de-DE", marked)


def teach(words: list[str]) -> tuple[Audio, list[Timed]] | None:
    """The agent's voice, with word times; None if those were not found.

    Pico gives no times, so it says the words again with every other one turned down.
    """

    def marked(odd_level: int) -> str:
        parts = (re.fullmatch(r"(.*?)([,.!?]*)", word) for word in words)
        return " ".join(
            f'<volume level="{odd_level if n % 2 else 100}">{part[1]}</volume>{part[2]}'
            for n, part in enumerate(filter(None, parts))
        )

    try:
        audio, striped = pico(marked(100), speed=95), pico(marked(30), speed=95)
    except subprocess.TimeoutExpired:  # It never ends on some sentences.
        return None
    if len(audio) != len(striped):
        return None
    levels = levels_db(audio)
    sounding = np.flatnonzero(levels > _SILENT_DB)
    runs = np.split(sounding, _borders((levels - levels_db(striped))[sounding] > 4, len(words)))
    if min(map(len, runs)) < _SHORTEST_WORD:
        return None
    step_s = HOP / SAMPLE_RATE
    timed = [(w, r[0] * step_s, (r[-1] + 1) * step_s) for w, r in zip(words, runs, strict=True)]
    return _brightened(audio), timed


def _brightened(audio: Audio) -> Audio:
    """Pico is muffled and ends at 8 kHz, and Mimi then loses its consonants."""
    sharp = signal.lfilter([1.5, -1.35], [1], audio)
    shifted = signal.sosfilt(_HISS, sharp) * np.cos(
        2 * np.pi * 3800 * np.arange(len(audio)) / SAMPLE_RATE
    )
    return (sharp + signal.sosfilt(_ABOVE_PICO, shifted)).astype(np.float32).clip(-1, 1)


def _borders(is_odd: NDArray[np.bool_], words: int) -> list[int]:
    """The cuts into that many runs, even and odd in turn, that contradict the fewest steps."""
    best, begun = np.r_[0, np.full(words - 1, -np.inf)], []
    for step in is_odd:
        moved = np.r_[-np.inf, best[:-1]]
        begun.append(moved > best)
        best = np.maximum(best, moved) + (np.arange(words) % 2 == step)
    cuts: list[int] = []
    for step in reversed(range(len(begun))):
        cuts += [step] * int(begun[step][words - 1 - len(cuts)])
    return cuts[::-1]


def espeak(text: str, voice: str, rng: random.Random) -> Audio:
    """`voice` is a variant such as `de+f3`, or an MBROLA voice such as `mb-de4`."""
    pace, pitch = str(rng.randint(135, 175)), str(rng.randint(35, 65))
    return _synthesised("espeak-ng", "-v", voice, "-s", pace, "-p", pitch, "--", text)


def kokoro(teacher: Teacher, text: str, voice: str, rng: random.Random) -> Audio:
    words = text.rstrip(".,!?…")
    command = ["espeak-ng", "-q", "--ipa", "-v", "de", "--stdin"]
    spoken = subprocess.run(command, input=words, capture_output=True, text=True, check=True).stdout
    phonemes = re.sub(r"\([a-z-]+\)", "", ", ".join(spoken.strip().splitlines()))
    for ours, theirs in _TO_KOKORO.items():
        phonemes = phonemes.replace(ours, theirs)
    return teacher.pronounce(phonemes + text[len(words) :], voice, rng.uniform(0.85, 1.1))
