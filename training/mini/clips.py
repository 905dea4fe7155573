"""Recordings of one speaker, and the places where they can be cut."""

from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise
from pathlib import Path

import numpy as np
from scipy.ndimage import uniform_filter1d

from duplexlm._clock import SAMPLE_RATE, Audio, samples
from duplexlm.train.activity import Span, active_spans, join, levels_db
from training.mini.sounds import fade
from training.mini.voicing import voiced
from training.pack import read_audio, read_rows

_LONGEST_PAUSE_IN_CALL_S = 2.5


@dataclass(frozen=True)
class Clip:
    audio: Audio
    spans: list[Span]  # where the voice sounds
    whole: Audio | None = None  # the recording that it was cut from, if that has words
    offset: float = 0  # into that

    @classmethod
    def of(cls, audio: Audio) -> "Clip":
        return cls(audio, active_spans(audio, bridge_s=0.12))

    @classmethod
    def spoken(cls, audio: Audio) -> "Clip":
        return cls(audio, voiced(audio, cls.of(audio).spans), audio)

    @property
    def seconds(self) -> float:
        return len(self.audio) / SAMPLE_RATE

    def between(self, start: float, end: float) -> "Clip":
        start = max(start, 0)
        spans = [(max(a, start) - start, min(b, end) - start) for a, b in self.spans]
        audio = fade(self.audio[samples(start) : samples(end)], 0.012)
        spans = [(a, b) for a, b in spans if b - a > 0.03]
        return Clip(audio, spans, self.whole, self.offset + start)

    def ending(self, seconds: float, anywhere: bool = False) -> "Clip":
        """About the last `seconds` of the speech, from a pause or `anywhere` between words."""
        starts = [start - 0.05 for start, _ in self.spans] + (self.dips() if anywhere else [])
        start = min(starts, key=lambda start: abs(self.spans[-1][1] - start - seconds))
        return self.between(start, self.seconds)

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
    return Clip.spoken(read_audio(path))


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
                said = audio[samples(max(0, start - 0.05)) : samples(end + 0.05)]
                clips.append(replace(Clip.of(said), whole=said))
    return [clip for clip in clips if clip.spans]


def telephone_turns(pack: Path) -> list[tuple[str, Clip, str, str]]:
    """Every turn on either side of the Harper Valley calls: name, clip, speaker and words."""
    turns = []
    for row in read_rows(pack / "calls/manifest.jsonl"):
        sides = row["channels"] if row["source"] == "harper_valley" else []
        for channel, side in enumerate(sides):
            audio, speaker = (
                read_audio(pack / row["path"], channel),
                f"{Path(row['path']).stem[:8]}-{side}",
            )
            said = [s for s in row["segments"] if s["speaker"] == side and s["text"][0] != "["]
            for start, end in join(
                [(s["start"], s["end"]) for s in said], _LONGEST_PAUSE_IN_CALL_S
            ):
                clip = Clip.spoken(audio[samples(start - 0.5) : samples(end + 0.8)])
                words = " ".join(s["text"] for s in said if start <= s["start"] < end)
                turns.append((f"{speaker}-{start:.0f}", clip, speaker, words))
    return turns
