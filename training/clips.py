"""The user's side: real and Kokoro clips, cut and joined into turns with human pauses."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from pathlib import Path

import numpy as np
import soxr
from numpy.random import Generator
from scipy.ndimage import uniform_filter1d

from duplexlm._clock import SAMPLE_RATE, Audio
from duplexlm.train.activity import Span, active_spans, join, levels_db
from training.pack import read_audio, read_rows, speech_rows, split_of
from training.sounds import at_level, fade, pick, samples, shaped_noise


@dataclass(frozen=True)
class Clip:
    audio: Audio
    spans: list[Span]  # where the voice sounds

    @classmethod
    def of(cls, audio: Audio) -> "Clip":
        return cls(audio, active_spans(audio))

    def between(self, start: float, end: float) -> "Clip":
        start = max(start, 0)
        spans = [(max(a, start) - start, min(b, end) - start) for a, b in self.spans]
        audio = fade(self.audio[samples(start) : samples(end)], 0.012)
        return Clip(audio, [(a, b) for a, b in spans if b - a > 0.03])

    def dips(self) -> list[float]:
        """Likely word boundaries inside the speech: the deepest valleys of its level."""
        level = uniform_filter1d(levels_db(self.audio), 5)
        inside = [i for a, b in self.spans for i in range(round(a * 100) + 22, round(b * 100) - 22)]
        valleys = [i for i in inside if level[i] == level[i - 10 : i + 10].min()]
        return [i / 100 for i in sorted(valleys, key=lambda i: level[i])[: len(valleys) // 2 + 1]]

    def background(self) -> Audio:
        """What the microphone heard well away from the speech."""
        edges = [(0.0, -0.1), *self.spans, (len(self.audio) / SAMPLE_RATE + 0.1, 0.0)]
        gaps = [(before[1] + 0.15, after[0] - 0.1) for before, after in pairwise(edges)]
        parts = [fade(self.audio[samples(a) : samples(b)], 0.01) for a, b in gaps if b - a > 0.1]
        return np.concatenate([np.zeros(0, np.float32), *parts])


@cache
def load_clip(path: Path) -> Clip:
    return Clip.of(read_audio(path))


def human_timings(pack: Path) -> tuple[list[float], list[float]]:
    """Pauses inside a turn and gaps between turns, from the calls whose two sides are in step."""
    pauses, gaps = [], []
    for call in read_rows(pack / "timing/spjallromur.jsonl.gz"):
        for before, after in pairwise(call["segments"]):
            silence = after["start"] - before["end"]
            if before["speaker"] == after["speaker"] and 0.2 <= silence <= 3:
                pauses.append(silence)
            elif abs(call["length_mismatch"]) <= 2 and 0 <= silence <= 4:
                gaps.append(silence)
    return pauses, gaps


def meeting_clips(pack: Path, prefix: str) -> list[Clip]:
    """Spontaneous speech: the AMI segments in which one person talks alone."""
    clips = []
    for row in read_rows(pack / "calls/manifest.jsonl"):
        if not Path(row["path"]).name.startswith(prefix):
            continue
        audio = read_audio(pack / row["path"])
        spans = [(s["start"], s["end"]) for s in row["segments"]]
        for start, end in spans:
            if sum(a < end and start < b for a, b in spans) == 1 and 0.25 < end - start < 10:
                clips.append(Clip.of(audio[samples(max(0, start - 0.05)) : samples(end + 0.05)]))
    return [clip for clip in clips if clip.spans]


class Users:
    def __init__(self, pack: Path, kokoro: Path, split: str) -> None:
        self.pauses, self.gaps = human_timings(pack)
        self._real: dict[str, list[list[Path]]] = defaultdict(list)
        speakers = defaultdict(list)
        for row in speech_rows(pack, split):
            speakers[row["source"], row["speaker"] or row["path"]].append(pack / row["path"])
        for (source, _), paths in speakers.items():
            self._real[source].append(paths)
        self._kokoro: dict[str, dict[str, list[Path]]] = defaultdict(lambda: defaultdict(list))
        for path in sorted(kokoro.glob("*.flac")):
            voice, kind, _ = path.stem.split("-")
            if split_of(voice) == split:
                self._kokoro[kind][voice].append(path)
        self._meetings = meeting_clips(pack, {"train": "trn", "dev": "dev"}[split])

    def real_clip(self, rng: Generator) -> Clip:
        return self._real_clips(rng)[0]

    def turn(self, rng: Generator) -> Clip:
        """One turn. Its audio runs on for a while after the last span, as a room would."""
        kind = rng.choice(
            ["real", "two sentences", "real ending", "question", "hesitant", "short", "meeting"],
            p=[0.47, 0.11, 0.12, 0.13, 0.07, 0.07, 0.03],
        )
        if kind == "meeting":
            clips = [pick(rng, self._meetings)]
        elif kind in ("question", "short"):
            clips = [self._synthetic(str(kind), rng)]
        elif kind == "hesitant":
            voice = pick(rng, sorted(self._kokoro["unfinished"].keys() & self._kokoro["question"]))
            clips = [self._synthetic(k, rng, voice) for k in ("unfinished", "question")]
        elif kind == "real ending":
            clips = [_ending(self.real_clip(rng), rng.uniform(0.4, 1.6))]
        else:
            clips = self._real_clips(rng)[: 2 if kind == "two sentences" else 1]
            longest = rng.choice([4, 7, 16], p=[0.5, 0.35, 0.15])
            clips = [_ending(clip, longest) for clip in clips]

        pieces, pauses = [], []
        for clip in clips:
            parts = _split(clip, rng, rng.choice(3, p=[0.55, 0.33, 0.12]))
            pieces += parts
            pauses += [pick(rng, self.pauses) for _ in parts]
            if kind == "two sentences":
                # After a finished sentence only the length of the silence tells the two apart.
                pauses[-1] = rng.uniform(0.2, 0.7) + rng.exponential(0.12)
        return _assemble(pieces, pauses, clips[0].background(), rng)

    def backchannel(self, rng: Generator) -> Clip:
        """Half are real last words, so that the synthetic voice is not the cue."""
        while True:
            if rng.random() < 0.5:
                clip = _ending(self.real_clip(rng), rng.uniform(0.25, 0.5))
            else:
                clip = self._synthetic("backchannel", rng)
            if clip.spans[-1][1] - clip.spans[0][0] < 0.65:
                return _assemble([clip], [0.0], clip.background(), rng)

    def _real_clips(self, rng: Generator) -> list[Clip]:
        source = rng.choice(["speechocean", "picovoice", "librispeech"], p=[0.42, 0.33, 0.25])
        paths = pick(rng, self._real[source])
        clips = [load_clip(pick(rng, paths)) for _ in range(2)]
        return clips if all(clip.spans for clip in clips) else self._real_clips(rng)

    def _synthetic(self, kind: str, rng: Generator, voice: str | None = None) -> Clip:
        voices = self._kokoro[kind]
        return load_clip(pick(rng, voices[voice or pick(rng, sorted(voices))]))


def _ending(clip: Clip, seconds: float) -> Clip:
    """About the last `seconds` of the speech, from a word boundary."""
    end = clip.spans[-1][1]
    starts = [start - 0.05 for start, _ in clip.spans] + clip.dips()
    start = min(starts, key=lambda start: abs(end - start - seconds))
    return clip.between(start, len(clip.audio) / SAMPLE_RATE)


def _split(clip: Clip, rng: Generator, cuts: int) -> list[Clip]:
    """Cut where the speaker paused, or failing that between words."""
    natural = [after[0] - 0.04 for _, after in pairwise(clip.spans)]
    places = natural if natural and rng.random() < 0.7 else clip.dips()
    chosen = sorted(rng.permutation(places)[:cuts])
    edges = [0, *chosen, len(clip.audio) / SAMPLE_RATE]
    return [part for a, b in pairwise(edges) if (part := clip.between(a, b)).spans]


def _assemble(pieces: list[Clip], pauses: list[float], background: Audio, rng: Generator) -> Clip:
    """Pauses and the turn's end get the same kind of silence, so that it tells nothing."""
    natural_tail = rng.choice([0.04, 0.12, 0.4, 1.5])
    parts, spans, now = [], [], 0.0
    for index, (piece, pause) in enumerate(zip(pieces, pauses, strict=True)):
        if index == len(pieces) - 1:
            pause = rng.uniform(0.2, 4)
        begin = max(0, piece.spans[0][0] - 0.06)
        kept = piece.between(begin, piece.spans[-1][1] + min(natural_tail, pause))
        length = samples(piece.spans[-1][1] - begin + pause)
        parts.append(np.pad(kept.audio, (0, length))[:length])
        spans += [(now + a, now + b) for a, b in kept.spans]
        now += length / SAMPLE_RATE
    audio = np.concatenate(parts)
    if len(background) > 2048 and rng.random() < 0.65:
        audio += fade(shaped_noise(background, len(audio), rng), 0.02)
    speed = np.exp(rng.uniform(-0.12, 0.15))
    audio = soxr.resample(audio, SAMPLE_RATE * speed, SAMPLE_RATE)
    spans = join([(a / speed, b / speed) for a, b in spans], 0.15)
    voiced = np.concatenate([audio[samples(a) : samples(b)] for a, b in spans])
    return Clip(at_level(audio, 0, measured_on=voiced), spans)
