"""Compose two-channel conversations in moshi-finetune's layout. Scene N depends on N alone."""

import argparse
import json
import zlib
from collections import defaultdict
from itertools import pairwise
from pathlib import Path

import numpy as np
import soundfile
from numpy.random import Generator
from tqdm import tqdm

from duplexlm._clock import SAMPLE_RATE, TICK_S, samples
from duplexlm._files import atomic
from duplexlm.train.activity import Span
from duplexlm.tts.speech import Speech
from training.mini.clips import Clip
from training.mini.lines import Lines
from training.mini.sounds import add_at, fade, pick
from training.mini.users import TURN_KINDS, Users
from training.pack import read_audio

SECONDS = 400 * TICK_S
NOISE_ONLY_SHARE = 0.015
CLATTER_SHARE = 0.03


class Scene:
    """Two tracks, filled from left to right."""

    def __init__(
        self, users: Users, lines: Lines, replies: dict[str, list[Speech]], rng: Generator
    ) -> None:
        self._users, self._lines, self._replies, self._rng = users, lines, replies, rng
        self.user, self.agent = np.zeros((2, samples(SECONDS)), np.float32)
        self.user_speech: list[Span] = []
        self._agent_words: list[tuple[str, Span]] = []

    def converse(self) -> None:
        rng = self._rng
        now = pick(rng, [0.0, rng.uniform(0, 0.4), rng.uniform(0, 1.2)])
        while True:
            kind = str(rng.choice(list(TURN_KINDS), p=list(TURN_KINDS.values())))
            turn = self._users.turn(kind, rng)
            # A turn that the scene's end cuts short would be encoded for nothing.
            if now + turn.spans[-1][1] > SECONDS - 0.8:
                if now > SECONDS - 2.5:
                    return
                continue
            spans = self._user_says(turn, now, rng.normal(0, 2))
            self._acknowledge(turn, now)
            now = self._reply(spans[-1][1] + 0.3)

    def alignments(self) -> list[tuple[str, Span, str]]:
        """Most real clips have no transcript, so the user's entries mark times only."""
        words = [(word, span, "SPEAKER_MAIN") for word, span in self._agent_words]
        words += [("[speech]", span, "SPEAKER_OTHER") for span in self.user_speech]
        return [
            (word, (round(start, 3), round(min(end, SECONDS), 3)), speaker)
            for word, (start, end), speaker in sorted(words, key=lambda word: word[1])
            if start < SECONDS
        ]

    def _reply(self, start: float) -> float:
        """The next turn cuts every reply short. Returns when that turn begins."""
        rng = self._rng
        now = start + (rng.uniform(0.55, 0.7) if rng.random() < 0.88 else rng.uniform(0.8, 2.5))
        while rng.random() < 0.33 and now < SECONDS - 2:
            spans = self._user_says(self._users.backchannel(rng), now, rng.normal(-2, 3))
            now = spans[-1][1] + rng.uniform(0.55, 0.7)
        if rng.random() < 0.2:
            noise = self._lines.event(rng, longest_s=1.4)
            add_at(self.user, noise, now)
            now += len(noise) / SAMPLE_RATE + rng.uniform(0.5, 0.65)
        cut = max(now + 0.3, start + 1.05)
        while start < cut - 1e-3:
            start = self._agent_says("sentence", start, cut)
        return now

    def _acknowledge(self, turn: Clip, start: float) -> None:
        """The agent's own backchannels: in pauses, once the user has talked for a while."""
        last = -1.0
        for (_, end), (resume, _) in pairwise(turn.spans):
            if end > max(3, last + 1.3) and 0.3 < resume - end < 0.95:
                self._agent_says("backchannel", start + end + 0.2, start + resume + 0.1)
                last = end

    def _user_says(self, clip: Clip, start: float, level_db: float) -> list[Span]:
        add_at(self.user, clip.audio * 10 ** (level_db / 20), start)
        spans = [(start + a, start + b) for a, b in clip.spans]
        self.user_speech += [span for span in spans if span[0] < SECONDS]
        return spans

    def _agent_says(self, kind: str, start: float, cut: float = np.inf) -> float:
        speech = pick(self._rng, self._replies[kind])
        end = min(cut, start + len(speech.audio) / SAMPLE_RATE)
        add_at(self.agent, fade(speech.audio[: samples(end - start)], 0.01), start)
        starts = [start + at for _, at in speech.words]
        for (word, _), begin, finish in zip(speech.words, starts, [*starts[1:], end], strict=True):
            if begin < end:
                self._agent_words.append((word, (begin, min(finish, end))))
        return end


def read_replies(folder: Path) -> dict[str, list[Speech]]:
    replies = defaultdict(list)
    for path in sorted(folder.glob("*.json")):
        speech = Speech(read_audio(path.with_suffix(".flac")), json.loads(path.read_bytes()))
        replies[path.stem.split("-")[0]].append(speech)
    return replies


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pack", type=Path)
    parser.add_argument("work", type=Path, help="holds synthetic/ and replies/; receives SPLIT/")
    parser.add_argument("split", choices=["train", "dev"])
    parser.add_argument("count", type=int)
    args = parser.parse_args()

    users = Users(args.pack, args.work / "synthetic", args.split)
    lines, replies = Lines(args.pack, users), read_replies(args.work / "replies")
    paths = [args.work / args.split / f"{number:05}.flac" for number in range(args.count)]
    for path in tqdm(paths):
        if path.with_suffix(".json").exists():
            continue
        rng = np.random.default_rng([zlib.crc32(args.split.encode()), int(path.stem)])
        scene, draw = Scene(users, lines, replies, rng), rng.random()
        if draw < CLATTER_SHARE:
            scene.user = lines.clatter(len(scene.user), rng)
        elif draw > CLATTER_SHARE + NOISE_ONLY_SHARE:
            scene.converse()
        heard = lines.transmit(scene.user, scene.agent, sorted(scene.user_speech), rng)
        with atomic(path.with_suffix(".json")) as partial:
            soundfile.write(path, np.stack([scene.agent, heard], axis=1), SAMPLE_RATE)
            partial.write_text(json.dumps({"alignments": scene.alignments()}), encoding="utf-8")
    with atomic(args.work / args.split / "manifest.jsonl") as partial:
        rows = [json.dumps({"path": path.name, "duration": SECONDS}) + "\n" for path in paths]
        partial.write_text("".join(rows), encoding="utf-8")


if __name__ == "__main__":
    main()
