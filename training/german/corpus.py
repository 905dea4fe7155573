"""Compose German conversations in moshi-finetune's layout. Number N depends on N alone."""

import argparse
import json
import random
from collections import defaultdict
from itertools import pairwise
from pathlib import Path

import numpy as np
import soundfile
from numpy.random import Generator
from tqdm import trange

from duplexlm._clock import SAMPLE_RATE, samples
from duplexlm._files import atomic
from duplexlm.train.activity import Span
from duplexlm.train.transcripts import AGENT, USER
from duplexlm.tts.german import spoken
from training.german import texts, voices, wording
from training.mini.clips import load_clip
from training.mini.lines import Lines
from training.mini.sounds import add_at, fade, pick
from training.mini.users import Turn, Users, assemble, split_at_pauses
from training.pack import read_rows

_SECONDS = 55  # No turn begins after this.
_TURNS = {"request": 0.34, "small": 0.08, "short": 0.06, "unfinished": 0.13, "hold": 0.07,
          "long": 0.07, "real": 0.25}  # fmt: skip
_UNKNOWN = "[speech]"
_HOLD_S = 2.7


class Timings:
    """Gaps between turns and pauses within them, as people made them in Spjallrómur's calls."""

    def __init__(self, pack: Path) -> None:
        self.gaps: list[float] = []
        self.pauses: list[float] = []
        for call in read_rows(pack / "timing/spjallromur.jsonl.gz"):
            for earlier, later in pairwise(call["segments"] if call["length_mismatch"] < 2 else []):
                if 0.2 < (silence := later["start"] - earlier["end"]) < 1.6:
                    same = earlier["speaker"] == later["speaker"]
                    (self.pauses if same else self.gaps).append(silence)


def read_clips(folder: Path) -> dict[str, dict[str, list[Path]]]:
    """By voice, and then by kind."""
    clips: dict[str, dict[str, list[Path]]] = defaultdict(lambda: defaultdict(list))
    for path in sorted(folder.glob("*.flac")):
        voice, kind, _ = path.stem.split(".")
        clips[voice][kind].append(path)
    return clips


def text_of(clip: Path) -> str:
    with soundfile.SoundFile(clip) as file:
        return file.title


def compose_turn(
    kind: str, clips: dict[str, list[Path]], timings: Timings, rng: Generator
) -> tuple[Turn, str]:
    kinds = {"unfinished": [kind, "request"], "hold": [kind, "request"], "long": ["request"] * 3}
    paths = [pick(rng, clips[each] or clips["request"]) for each in kinds.get(kind, [kind])]
    if len(paths) == 1:
        pieces = split_at_pauses(load_clip(paths[0]), rng, share=0.5 * (kind == "request"))
    else:
        pauses = [p for p in timings.pauses if kind != "long" or p < 0.5]
        pieces = [(load_clip(p), _HOLD_S if kind == "hold" else pick(rng, pauses)) for p in paths]
    return assemble(pieces, rng), " ".join(map(text_of, paths))


class Conversation:
    """Two tracks, filled from left to right."""

    def __init__(self, pack: Path, users: Users, timings: Timings, number: int) -> None:
        self._pack, self._users, self._timings = pack, users, timings
        self.rng, self._words = np.random.default_rng(number), random.Random(number)
        self.user, self.agent = np.zeros((2, samples(_SECONDS + 60)), np.float32)
        self.alignments: list[tuple[str, Span, str]] = []

    def converse(self, clips: dict[str, dict[str, list[Path]]]) -> float:
        """Each turn has a new voice, since a short corpus needs many. Returns the length."""
        rng, now = self.rng, self.rng.uniform(0, 1)
        while now < _SECONDS:
            kind = str(rng.choice(list(_TURNS), p=list(_TURNS.values())))
            own = clips[pick(rng, sorted(clips))]
            if kind == "real":  # English, so that it goes on following people's voices
                turn, text = self._users.turn("sentence", rng), ""
            else:
                turn, text = compose_turn(kind, own, self._timings, rng)
            end = self._user_says(turn, text, now)
            for (_, pause), (resume, _) in pairwise(turn.spans):
                if kind == "long" and pause > 2 and resume - pause > 0.3:
                    self._agent_says(pick(rng, wording.BACKCHANNELS), now + pause + 0.2)
            start = end + pick(rng, self._timings.gaps)
            is_cut = rng.random() < 0.2
            cut = start + rng.uniform(1.5, 4) if is_cut else np.inf
            end = self._agent_says(self._reply(text), start, cut)
            if end - start > 3 and rng.random() < 0.5:
                acknowledgement = compose_turn("backchannel", own, self._timings, rng)
                self._user_says(*acknowledgement, rng.uniform(start + 0.8, end - 2))
            now = end - 0.5 if is_cut else end + pick(rng, self._timings.gaps) / 2
        return end + 0.6

    def _reply(self, to: str) -> str:
        rng, said = self._words, to.lower().strip(".?")
        for written, replies in wording.SMALL_TALK.values():
            if said in written and not replies[0].startswith("<"):
                return rng.choice(replies)
        parts = [rng.choice(wording.OPENERS)] * (rng.random() < 0.35)
        parts += [rng.choice([*wording.LEAD_INS, *wording.FILLERS])] * (rng.random() < 0.15)
        for _ in range(rng.choice([1, 2, 2])):
            real = rng.choice(
                rng.choice([*texts.written(self._pack, "train"), texts.prose(self._pack)])
            )
            parts.append(real if rng.random() < 0.85 else texts.made_up(rng))
        return " ".join(parts)

    def _user_says(self, clip: Turn, text: str, start: float) -> float:
        """Its words are spread evenly over its sound, so only the ends of its spans are exact."""
        add_at(self.user, clip.audio * 10 ** (self.rng.normal(0, 2) / 20), start)
        words, sounded = text.split(), np.cumsum([0, *(b - a for a, b in clip.spans)])
        cuts = (sounded / sounded[-1] * len(words)).round().astype(int)
        for (a, b), (first, last) in zip(clip.spans, pairwise(cuts), strict=True):
            phrase = " ".join(words[first:last]) or _UNKNOWN
            self.alignments.append((phrase, (start + a, start + b), USER))
        return start + clip.spans[-1][1]

    def _agent_says(self, text: str, start: float, cut: float = np.inf) -> float:
        """It stops after the word that sounds at `cut`."""
        taught = voices.teach(" ".join(spoken(text.split())).split())
        if not taught:
            return self._agent_says(texts.made_up(self._words), start, cut)
        timed = [(word, a, b) for word, a, b in taught[1] if start + a < cut]
        add_at(self.agent, fade(taught[0][: samples(timed[-1][2] + 0.02)], 0.01), start)
        self.alignments += [(word, (start + a, start + b), AGENT) for word, a, b in timed]
        return start + timed[-1][2]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pack", type=Path)
    parser.add_argument("clips", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("count", type=int, help="of conversations, each about a minute long")
    args = parser.parse_args()

    no_renderings = args.out / "none"  # Only its real speech is used.
    users, timings = Users(args.pack, no_renderings, "train"), Timings(args.pack)
    lines, clips = Lines(args.pack, users), read_clips(args.clips)
    for number in trange(args.count):
        path = args.out / f"{number:04}.flac"
        if path.with_suffix(".json").exists():
            continue
        talk = Conversation(args.pack, users, timings, number)
        length = samples(talk.converse(clips))
        entries = sorted(talk.alignments, key=lambda entry: entry[1])
        speech = [span for _, span, speaker in entries if speaker == USER]
        agent = talk.agent[:length]
        heard = lines.transmit(talk.user[:length], agent, speech, talk.rng)
        rounded = [(word, np.round(span, 3).tolist(), speaker) for word, span, speaker in entries]
        with atomic(path.with_suffix(".json")) as partial:
            soundfile.write(path, np.stack([agent, heard], axis=1).clip(-1, 1), SAMPLE_RATE)
            partial.write_text(json.dumps({"alignments": rounded}), encoding="utf-8")


if __name__ == "__main__":
    main()
