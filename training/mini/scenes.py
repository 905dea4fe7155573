"""Compose two-channel conversations in moshi-finetune's layout. Scene N depends on N alone."""

import argparse
import json
import zlib
from collections import defaultdict
from dataclasses import replace
from functools import cache
from itertools import pairwise
from pathlib import Path

import numpy as np
import soundfile
from numpy.random import Generator
from tqdm import tqdm

from duplexlm._clock import SAMPLE_RATE, TICK_S, samples
from duplexlm._files import atomic
from duplexlm.train.activity import Span
from duplexlm.train.transcripts import AGENT, USER
from duplexlm.tts.piper import Piper
from duplexlm.tts.speech import Speech
from training.mini.lines import Lines
from training.mini.sounds import add_at, fade, pick
from training.mini.transcriber import Transcriber
from training.mini.users import Turn, Users
from training.pack import read_audio

SECONDS = 400 * TICK_S
NOISE_ONLY_SHARE = 0.015
CLATTER_SHARE = 0.03
_ASIDES, _REMARKS = 0.13, 0.16  # of turns after the first, from afar: whole ones, and brief ones
_piper = cache(Piper)


class Scene:
    """Two tracks, filled from left to right."""

    def __init__(
        self, users: Users, lines: Lines, replies: dict[str, list[Speech]], rng: Generator
    ) -> None:
        self._users, self._lines, self._replies, self._rng = users, lines, replies, rng
        self.user, self.agent = np.zeros((2, samples(SECONDS)), np.float32)
        self.user_speech: list[Span] = []
        self._agent_words: list[tuple[str, Span]] = []
        self._turns: list[tuple[Turn, float, str]] = []  # the user's, with their starts and actions

    def converse(self) -> None:
        rng = self._rng
        self._users.begin_scene(rng)
        now = pick(rng, [0.0, rng.uniform(0, 0.4), rng.uniform(0, 1.2)])
        while now < SECONDS - 3.2:
            kind = self._users.next_kind(rng)
            draw = rng.random() if self._turns else 1
            turn = self._users.turn("remark" if draw < _REMARKS else kind, rng)
            # Some brief ones are near, so that being brief is no cue.
            is_aside = 0.35 * _REMARKS < draw < _REMARKS + _ASIDES and not turn.question
            if is_aside:
                turn = replace(turn, audio=self._lines.from_afar(turn.audio, rng))
            question = _spoken(turn.question) if turn.question else None
            reply_s = len(question.audio) / SAMPLE_RATE if question else 0.6 * bool(self._turns)
            # A turn that the scene's end cuts short would be encoded for nothing.
            if now + reply_s + turn.spans[-1][1] > SECONDS - 0.8:
                continue
            if question or self._turns:
                now = self._reply(now, question, until=SECONDS - 0.8 - turn.spans[-1][1])
            action = "aside" if is_aside else "speak"
            end = self._user_says(turn, now, 0 if is_aside else rng.normal(0, 2.2), action)
            self._acknowledge(turn, now)
            now = end + 0.3
        self._reply(now, None, until=SECONDS)

    def transcript(self, transcriber: Transcriber) -> dict[str, object]:
        """Most real clips have no word times, so the user's alignments mark times only."""
        words = [(word, span, AGENT) for word, span in self._agent_words]
        words += [("[speech]", span, USER) for span in self.user_speech]
        actions, partials = [], []
        for turn, start, action in self._turns:
            actions.append((action, (start + turn.spans[0][0], start + turn.spans[-1][1]), USER))
            partials += [(text, round(start + at, 3)) for text, at in transcriber.partials(turn)]
        return {"alignments": _entries(words), "actions": _entries(actions), "partials": partials}

    def _reply(self, start: float, question: Speech | None, until: float) -> float:
        """The next turn cuts it short, unless it is a `question`. Returns when that turn begins."""
        rng, asked_at = self._rng, start + len(question.audio) / SAMPLE_RATE if question else 0
        now = start + (rng.uniform(0.55, 0.7) if rng.random() < 0.88 else rng.uniform(0.8, 2.5))
        # A question takes its time anyway, so that is where most listeners' sounds go.
        while now < until - 1.7 and rng.random() < (0.9 if now < asked_at - 0.5 else 0.3):
            if rng.random() < 0.6:
                now = self._user_says(
                    self._users.backchannel(rng), now, rng.normal(-2, 3), "backchannel"
                )
            else:
                add_at(self.user, noise := self._lines.event(rng, longest_s=1.4), now)
                now += len(noise) / SAMPLE_RATE
            now += rng.uniform(0.55, 0.7)
        now = max(now, asked_at)
        if question:
            self._agent_says(question, start)
            return now
        cut = max(now + 0.3, start + 1.05)
        while start < cut - 1e-3:
            start = self._agent_says(pick(rng, self._replies["sentence"]), start, cut)
        return now

    def _acknowledge(self, turn: Turn, start: float) -> None:
        """The agent's own backchannels: in pauses, once the user has talked for a while."""
        last = -1.0
        for (_, end), (resume, _) in pairwise(turn.spans):
            if end > max(1.5, last + 1) and 0.3 < resume - end < 0.95:
                speech = pick(self._rng, self._replies["backchannel"])
                self._agent_says(speech, start + end + 0.2, start + resume + 0.1)
                last = end

    def _user_says(self, turn: Turn, start: float, level_db: float, action: str) -> float:
        add_at(self.user, turn.audio * 10 ** (level_db / 20), start)
        self.user_speech += [(start + a, start + b) for a, b in turn.spans if start + a < SECONDS]
        self._turns.append((turn, start, action))
        return start + turn.spans[-1][1]

    def _agent_says(self, speech: Speech, start: float, cut: float = np.inf) -> float:
        end = min(cut, start + len(speech.audio) / SAMPLE_RATE)
        add_at(self.agent, fade(speech.audio[: samples(end - start)], 0.01), start)
        starts = [start + at for _, at in speech.words]
        for (word, _), begin, finish in zip(speech.words, starts, [*starts[1:], end], strict=True):
            if begin < end:
                self._agent_words.append((word, (begin, min(finish, end))))
        return end


def _entries(rows: list[tuple[str, Span, str]]) -> list[tuple[str, Span, str]]:
    return [
        (text, (round(start, 3), round(min(end, SECONDS), 3)), speaker)
        for text, (start, end), speaker in sorted(rows, key=lambda row: row[1])
        if start < SECONDS
    ]


@cache
def _spoken(question: str) -> Speech:
    return _piper().render(question, seed=0)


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
    parser.add_argument("--share", type=int, nargs=2, default=[0, 1], metavar=("NTH", "OF"))
    args = parser.parse_args()

    users = Users(args.pack, args.work / "synthetic", args.split)
    lines, replies = Lines(args.pack, users), read_replies(args.work / "replies")
    transcriber = Transcriber(args.work / "heard")
    paths = [args.work / args.split / f"{number:05}.flac" for number in range(args.count)]
    for path in tqdm(paths[args.share[0] :: args.share[1]], mininterval=20):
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
            partial.write_text(json.dumps(scene.transcript(transcriber)), encoding="utf-8")
    with atomic(args.work / args.split / "manifest.jsonl") as partial:
        rows = [json.dumps({"path": path.name, "duration": SECONDS}) + "\n" for path in paths]
        partial.write_text("".join(rows), encoding="utf-8")


if __name__ == "__main__":
    main()
