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

from duplexlm._clock import SAMPLE_RATE, TICK_S
from duplexlm._files import atomic
from duplexlm.train.activity import Span
from duplexlm.voice.speech import Speech
from training.clips import Clip, Users
from training.lines import Lines
from training.pack import read_audio
from training.sounds import add_at, fade, pick, samples

SECONDS = 400 * TICK_S
NOISE_ONLY_SHARE = 0.08
FIRST_CLATTER = 90_000


class Scene:
    """Two tracks, filled from left to right."""

    def __init__(self, users: Users, replies: dict[str, list[Speech]], rng: Generator) -> None:
        self._users, self._replies, self._rng = users, replies, rng
        self.user, self.agent = np.zeros((2, samples(SECONDS)), np.float32)
        self.user_speech: list[Span] = []
        self._agent_words: list[tuple[str, Span]] = []

    def converse(self) -> None:
        rng = self._rng
        now = pick(rng, [0.0, rng.uniform(0, 0.8), rng.uniform(0, 3)])
        while now < SECONDS - 1:
            spans = self._user_says(self._users.turn(rng), now, rng.normal(0, 2))
            self._acknowledge(spans)
            start = spans[-1][1] + float(np.clip(pick(rng, self._users.gaps), 0.4, 1.2))
            now = self._reply(max(start, now + 1.3))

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
        """Returns when the user's next turn begins."""
        rng = self._rng
        kind = rng.choice(["finished", "interrupted", "acknowledged"], p=[0.35, 0.35, 0.3])
        cut = start + rng.uniform(1.3, 2.5) if kind == "interrupted" else np.inf
        now = self._agent_says("opener", start) if rng.random() < 0.5 else start
        until = start + {"finished": 1.5, "interrupted": 2.5, "acknowledged": 3.5}[kind]
        while now < min(until, cut):
            now = self._agent_says("sentence", now, cut)
        if kind == "interrupted":
            return cut - 0.3
        moment = start + rng.uniform(1.0, 2.0)
        while kind == "acknowledged" and moment < now - 1.8:
            self._user_says(self._users.backchannel(rng), moment, rng.normal(-2, 3))
            moment += rng.uniform(1.5, 2.8)
        return now + min(pick(rng, self._users.gaps), 2) * rng.random()

    def _acknowledge(self, spans: list[Span]) -> None:
        """The agent's own backchannels: in a pause, once the user has talked for a while."""
        last = spans[0][0]
        for (_, end), (resume, _) in pairwise(spans):
            if end - last > 6 and 0.4 < resume - end < 1.2 and spans[-1][1] - resume > 1:
                last = self._agent_says("backchannel", end + 0.3)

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
    parser.add_argument("work", type=Path, help="holds kokoro/ and replies/; receives SPLIT/")
    parser.add_argument("split", choices=["train", "dev"])
    parser.add_argument("count", type=int)
    parser.add_argument("--clatter", type=int, default=0, help="further scenes of noises alone")
    args = parser.parse_args()

    users = Users(args.pack, args.work / "kokoro", args.split)
    lines, replies = Lines(args.pack, users), read_replies(args.work / "replies")
    numbers = [*range(args.count), *range(FIRST_CLATTER, FIRST_CLATTER + args.clatter)]
    paths = [args.work / args.split / f"{number:05}.flac" for number in numbers]
    for path in tqdm(paths):
        if path.with_suffix(".json").exists():
            continue
        rng = np.random.default_rng([zlib.crc32(args.split.encode()), int(path.stem)])
        scene = Scene(users, replies, rng)
        if int(path.stem) >= FIRST_CLATTER:
            scene.user = lines.clatter(len(scene.user), rng)
        elif rng.random() > NOISE_ONLY_SHARE:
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
