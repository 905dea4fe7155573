"""Ask for a number or a spelling, and play real people's answers with a pause made longer.

It prints how many were heard whole, with no sound from the agent before their end, and the gap.
"""

import argparse
import random
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np

import duplexlm
from duplexlm._clock import FRAME_SAMPLES, SAMPLE_RATE, TICK_S, Audio, samples
from training.figures import rate, table
from training.mini.dictation import DIGITS
from training.pack import packed_clips

_QUESTIONS = {
    "phone": "What is your phone number?",
    "zip": "What is your zip code?",
    "spelling": "Could you spell that?",
    "groups": "What is your phone number?",
    "room": "What is your room number?",
    "digit": "How many people?",
    "yes or no": "Shall I book it?",
}
_GROUPS = {"groups": (3, 3, 4), "room": (3,), "digit": (1,)}  # of single digits, joined
_SLICE, _LONGEST_WAIT_S = 240, 6


def answers(pack: Path, kind: str, split: str) -> Iterator[Audio]:
    """`mini` has heard none of these speakers. Those of `dev` are for choosing thresholds."""
    rng, clips = random.Random(kind + split), packed_clips(pack, "dictation", split)
    rng.shuffle(clips)

    def pause() -> int:
        return samples(rng.uniform(0.5, 1.5))

    for row, clip in clips:
        words = row["text"].split()
        if (row["source"] == "fsdd") != (kind in _GROUPS):
            continue
        if kind in _GROUPS:
            own, parts = [c for r, c in clips if r["speaker"] == row["speaker"]], list[Audio]()
            for size in _GROUPS[kind]:
                parts += [np.zeros(pause(), np.float32), *rng.sample(own, size)]
            yield np.concatenate(parts[1:])
        elif kind == "yes or no" and words in (["YES"], ["NO"]):
            yield clip
        elif _fits(kind, words):
            yield _with_pause(clip, pause())


def _fits(kind: str, words: list[str]) -> bool:
    if kind == "spelling":
        return len(words) > 4 and all(len(word) == 1 for word in words)
    return {*words} <= DIGITS and len(words) in {"phone": (7, 10), "zip": (5,)}.get(kind, ())


def _levels(audio: Audio) -> Audio:
    return np.square(audio[: len(audio) // _SLICE * _SLICE]).reshape(-1, _SLICE).mean(1)


def _speech(audio: Audio) -> tuple[int, int]:
    loud = np.flatnonzero((levels := _levels(audio)) > levels.max() / 300)
    return loud[0] * _SLICE, (loud[-1] + 1) * _SLICE


def _with_pause(audio: Audio, length: int) -> Audio:
    """At the quietest tenth of a second in the middle half of the speech."""
    start, end = _speech(audio)
    first, last = (3 * start + end) // 4, (start + 3 * end) // 4
    quietest = np.convolve(_levels(audio[first:last]), np.ones(10), "valid").argmin()
    cut = first + (quietest + 5) * _SLICE
    return np.concatenate([audio[:cut], np.zeros(length), audio[cut:]])


def gap_after(model: duplexlm.Model, question: str, answer: Audio) -> float:
    """From the answer's last sound to the agent's first: negative if it cut in."""
    noise, end = np.random.default_rng(0), _speech(answer)[1] / SAMPLE_RATE
    answer = np.pad(answer * 0.3 / np.abs(answer).max(), (0, samples(_LONGEST_WAIT_S)))
    frames = answer[: len(answer) // FRAME_SAMPLES * FRAME_SAMPLES].reshape(-1, FRAME_SAMPLES)
    with model.conversation(say=question, llm_delay=0.2) as conversation:
        while not conversation.idle:
            conversation.step(noise.normal(0, 3e-4, FRAME_SAMPLES))
        for n, frame in enumerate(frames, start=1):
            sound, _ = conversation.step(frame + noise.normal(0, 3e-4, FRAME_SAMPLES))
            if np.abs(sound).max() > 0.02:
                return n * TICK_S + (np.abs(sound) > 0.02).argmax() / SAMPLE_RATE - end
    return np.inf


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pack", type=Path)
    parser.add_argument("--model", default="mini")
    parser.add_argument("--split", choices=["dev", "test"], default="test")
    parser.add_argument("--kinds", nargs="+", choices=_QUESTIONS, default=list(_QUESTIONS))
    parser.add_argument("--count", type=int, default=10, help="of each kind")
    args = parser.parse_args()
    rows = []
    with duplexlm.load(args.model, llm="none") as model:
        for kind in args.kinds:
            played = islice(answers(args.pack, kind, args.split), args.count)
            gaps = np.array([gap_after(model, _QUESTIONS[kind], answer) for answer in played])
            whole = gaps[gaps > 0]
            waits = [f"{np.median(whole):.2f}", str((whole > 2).sum()), str(np.isinf(whole).sum())]
            rows.append([kind.capitalize(), rate(len(whole), len(gaps)), *waits])
    print(table(["", "Heard to the end", "Median gap, s", "Over 2 s", "Never answered"], rows))


if __name__ == "__main__":
    main()
