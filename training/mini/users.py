"""The user's side: clips joined into turns, with short silences that the trainer stretches."""

from collections import defaultdict
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import soundfile
import soxr
from numpy.random import Generator

from duplexlm._clock import SAMPLE_RATE, Audio, samples
from duplexlm.train.activity import Span, join
from training.mini import hums
from training.mini.clips import Clip, load_clip, meeting_clips
from training.mini.dictation import Dictation
from training.mini.sounds import at_level, fade, pick, shaped_noise
from training.pack import packed_clips, speech_rows, split_of

_TURN_KINDS = {
    "sentence": 0.38, "two sentences": 0.04, "ending": 0.03, "filler": 0.035, "meeting": 0.035,
    "question": 0.08, "dialogue": 0.055, "short": 0.04, "answer": 0.02, "unfinished": 0.05,
    "hold": 0.045, "monologue": 0.022, "form": 0.088, "word": 0.035, "digits": 0.045,
}  # fmt: skip
_RENDERED = ("question", "dialogue", "short", "answer", "unfinished", "hold")
_DICTATED = ("form", "word", "digits")
_STAYS = 0.8  # of turns are in their scene's voice, since an aside is told by comparison
Piece = tuple[Clip, float]  # and the silence after it, in seconds
_HOLD_S = 2.7
_WORDED_PAUSE_S = 0.35  # Nobody's words are recognised within a shorter one.
LAUGHS_AND_SIGHS = ("amusement", "relief")


@dataclass(frozen=True)
class Turn:
    audio: Audio  # It runs on for a second after the last span, as a room would.
    spans: list[Span]
    # At each pause, and at the end: the recording that is being said, and how far it has got.
    so_far: list[tuple[float, Audio, float]]
    question: str = ""  # that it answers


class Users:
    def __init__(self, pack: Path, synthetic: Path, split: str) -> None:
        self._real: dict[str, list[list[Path]]] = defaultdict(list)
        speakers = defaultdict(list)
        for row in speech_rows(pack, split):
            speakers[row["source"], row["speaker"] or row["path"]].append(pack / row["path"])
        for (source, _), paths in speakers.items():
            self._real[source].append(paths)
        self._rendered: dict[str, dict[str, list[Path]]] = defaultdict(lambda: defaultdict(list))
        for path in sorted(synthetic.glob("*.flac")):
            voice, kind, _ = path.stem.split("-")
            if split_of(voice) == split:
                self._rendered[kind][voice].append(path)
        # Once a scene has begun: its usual source, and its real and its synthetic speaker.
        self._usual = self._voice = ""
        self._speaker: tuple[str, list[Path]] | None = None
        self._meetings = meeting_clips(pack, {"train": "trn", "dev": "dev"}[split])
        self._dictation, self._laughs, self._hums = (
            Dictation(pack, split),
            list[Audio](),
            list[Audio](),
        )
        for row, audio in packed_clips(pack, "vocal", split):
            (self._laughs if row["label"] in LAUGHS_AND_SIGHS else self._hums).append(audio)

    def begin_scene(self, rng: Generator) -> None:
        self._usual, self._speaker = _source_of(_any_kind(rng)), self._anyone(rng)
        self._voice = pick(rng, self._rendered_paths("question")).stem.split("-")[0]

    def next_kind(self, rng: Generator) -> str:
        kind, stays = _any_kind(rng), rng.random() < _STAYS
        while stays and _source_of(kind) != self._usual:
            kind = _any_kind(rng)
        return kind

    def real_clip(self, rng: Generator) -> Clip:
        return self._real_clips(rng, None)[0]

    def laugh(self, rng: Generator) -> Audio:
        audio = soxr.resample(
            pick(rng, self._laughs), SAMPLE_RATE * rng.uniform(0.9, 1.1), SAMPLE_RATE
        )
        return at_level(fade(audio, 0.01), rng.uniform(-14, 2))

    def turn(self, kind: str, rng: Generator) -> Turn:
        if kind in _DICTATED:
            question, parts = getattr(self._dictation, kind)(rng)
            pieces = [(part, _pause(rng)) for part in parts]
            pieces = split_at_pauses(parts[0], rng, share=0.6) if kind == "form" else pieces
            return replace(assemble(pieces, rng), question=question)
        stays = self._speaker and rng.random() < _STAYS
        voice = self._voice if stays else None
        if kind == "dialogue":
            path = pick(rng, self._rendered_paths(kind, voice))
            with soundfile.SoundFile(path) as file:
                turn = assemble(split_at_pauses(load_clip(path), rng, share=0.5), rng)
                return replace(turn, question=file.comment)
        if kind in ("unfinished", "hold"):
            return assemble(self._hesitation(kind, rng, voice), rng)
        if kind == "monologue":
            clip = load_clip(pick(rng, pick(rng, self._real["librispeech"])))
            return assemble(split_at_pauses(clip, rng, share=0.3), rng)
        if kind in ("question", "short", "answer"):
            clip = self._synthetic("backchannel" if kind == "answer" else kind, rng, voice)
            return assemble(split_at_pauses(clip, rng, share=0.5 * (kind == "question")), rng)
        if kind == "meeting":
            return assemble(split_at_pauses(pick(rng, self._meetings).ending(4), rng), rng)
        # Only a remark may repeat a speaker's one clip.
        if self._speaker and len(self._speaker[1]) == 1 and kind != "remark":
            self._speaker = self._speaker[0], pick(rng, self._real[self._speaker[0]])
        clip, other = self._real_clips(rng, self._speaker if stays else None)
        if kind == "remark":  # It is mostly heard from afar, where few words would be made out.
            clip = self._synthetic("question", rng, voice) if self._usual == "rendered" else clip
            return replace(assemble([(clip.ending(rng.uniform(0.7, 2), True), 0)], rng), so_far=[])
        if kind == "ending":
            return assemble([(clip.ending(rng.uniform(0.4, 1.4), anywhere=True), 0)], rng)
        pieces = split_at_pauses(clip.ending(rng.choice([2.2, 3.5, 6], p=[0.45, 0.35, 0.2])), rng)
        if kind == "two sentences":
            # After a finished sentence only the length of the silence tells the two apart.
            pieces.insert(0, (other.ending(1.5), rng.uniform(0.2, 0.42)))
        elif kind == "filler":
            pieces[:0] = _with_filler(split_at_pauses(other, rng, share=1)[0][0].ending(1.5), rng)
        return assemble(pieces, rng)

    def backchannel(self, rng: Generator) -> Turn:
        """Some are real last words, so that a synthetic voice is not the cue."""
        longest_s = {"real": 0.5, "real hum": 1.0, "hum": 0.85, "rendered": 0.85}
        while True:
            kind = rng.choice(list(longest_s), p=[0.17, 0.38, 0.08, 0.37])
            if kind == "real":
                clip = self.real_clip(rng).ending(rng.uniform(0.25, 0.45), anywhere=True)
            elif kind == "real hum":
                clip = Clip.of(np.pad(pick(rng, self._hums), samples(0.1)))
            elif kind == "hum":
                clip = Clip.of(np.pad(hums.hummed_backchannel(rng), samples(0.1)))
            else:
                clip = self._synthetic("backchannel", rng)
            if clip.spans and clip.spans[-1][1] - clip.spans[0][0] < longest_s[kind]:
                return replace(assemble([(clip, 0)], rng), so_far=[])

    def _hesitation(self, kind: str, rng: Generator, voice: str | None) -> list[Piece]:
        voice = voice or pick(rng, sorted(self._rendered[kind]))
        begun, rest = (self._synthetic(name, rng, voice) for name in (kind, "question"))
        long = kind == "hold" or rng.random() < 0.25
        return [(begun, _HOLD_S if long else _pause(rng)), (rest.ending(1.2, anywhere=True), 0)]

    def _anyone(self, rng: Generator) -> tuple[str, list[Path]]:
        source = str(rng.choice(["speechocean", "picovoice", "librispeech"], p=[0.45, 0.32, 0.23]))
        return source, pick(rng, self._real[source])

    def _real_clips(self, rng: Generator, speaker: tuple[str, list[Path]] | None) -> list[Clip]:
        source, paths = speaker or self._anyone(rng)
        clips = [load_clip(pick(rng, paths)) for _ in range(2)]
        if not all(clip.spans for clip in clips):
            return self._real_clips(rng, None)
        return [_to_a_full_stop(clip, rng) for clip in clips] if source == "librispeech" else clips

    def _synthetic(self, kind: str, rng: Generator, voice: str | None = None) -> Clip:
        return load_clip(pick(rng, self._rendered_paths(kind, voice)))

    def _rendered_paths(self, kind: str, voice: str | None = None) -> list[Path]:
        voices = self._rendered[kind]
        return voices[voice] if voice else [path for its in voices.values() for path in its]


def _any_kind(rng: Generator) -> str:
    return str(rng.choice(list(_TURN_KINDS), p=list(_TURN_KINDS.values())))


def _source_of(kind: str) -> str:
    return "rendered" if kind in _RENDERED else "dictated" if kind in _DICTATED else "real"


def _pause(rng: Generator) -> float:
    """Mostly just long enough to be stretched. The rest show what a real long silence is like."""
    return rng.uniform(0.52, 0.66) if rng.random() < 0.88 else rng.uniform(0.7, 1.8)


def _to_a_full_stop(clip: Clip, rng: Generator) -> Clip:
    """A reader's long pause nearly always ends a sentence."""
    stops = [start - 0.1 for (_, end), (start, _) in pairwise(clip.spans) if start - end > 0.65]
    return clip.between(0, pick(rng, [*stops, clip.seconds]))


def _with_filler(clip: Clip, rng: Generator) -> list[Piece]:
    speech = clip.audio[samples(clip.spans[0][0]) : samples(clip.spans[-1][1])]
    level_db = 10 * np.log10(np.square(speech).mean()) + rng.uniform(-8, 0)
    sound = at_level(hums.filler(hums.pitch_of(speech), rng), level_db)
    after = _HOLD_S if rng.random() < 0.2 else _pause(rng)
    return [(clip, rng.uniform(0.05, 0.3)), (Clip.of(np.pad(sound, samples(0.1))), after)]


def split_at_pauses(clip: Clip, rng: Generator, share: float = 0.7) -> list[Piece]:
    """Lengthen a `share` of the speaker's own pauses; now and then, cut between words too."""
    places = [after[0] - 0.04 for _, after in pairwise(clip.spans) if rng.random() < share]
    if rng.random() < share * (0.15 if places else 0.7):
        places += list(rng.permutation(clip.dips())[:1])
    edges = [0, *sorted(rng.permutation(places)[:3]), clip.seconds]
    parts = [clip.between(a, b) for a, b in pairwise(edges)]
    return [(part, _pause(rng)) for part in parts if part.spans]


def assemble(pieces: list[Piece], rng: Generator) -> Turn:
    """Pauses and the turn's end get the same kind of silence, so that it tells nothing."""
    background = np.concatenate([piece.background() for piece, _ in pieces])
    has_room_tone = len(background) > 1024 and rng.random() < 0.8
    parts, spans, so_far, now = [], [], [], 0.0
    for piece, pause in [*pieces[:-1], (pieces[-1][0], 1.0)]:
        own_silence_s = min(pause, pick(rng, [0.02, 0.05, 0.08, 0.12, 0.16, 0.25, 0.5]))
        begin = max(0, piece.spans[0][0] - 0.05)
        kept = piece.between(begin, piece.spans[-1][1] + own_silence_s)
        length = samples(piece.spans[-1][1] - begin + pause)
        parts.append(_padded(kept.audio, length, background if has_room_tone else None, rng))
        spans += [(now + a, now + b) for a, b in kept.spans]
        for (_, end), (resume, _) in pairwise([*kept.spans, (np.inf, 0)]):
            if piece.whole is not None and resume - end > _WORDED_PAUSE_S:
                reached = min(kept.offset + end + 0.08, piece.offset + piece.seconds)
                so_far.append((now + end, piece.whole, reached))
        now += length / SAMPLE_RATE
    speed = np.exp(rng.uniform(-0.12, 0.2))
    audio = soxr.resample(np.concatenate(parts), SAMPLE_RATE * speed, SAMPLE_RATE)
    spans = join([(a / speed, b / speed) for a, b in spans], 0.12)
    voiced = np.concatenate([audio[samples(a) : samples(b)] for a, b in spans])
    so_far = [(time / speed, whole, reached) for time, whole, reached in so_far]
    return Turn(at_level(audio, 0, measured_on=voiced), spans, so_far)


def _padded(audio: Audio, length: int, room_tone: Audio | None, rng: Generator) -> Audio:
    padded = np.pad(audio, (0, length))[:length]
    start = max(0, len(audio) - samples(0.012))
    if room_tone is not None and length - start > 512:
        padded[start:] += fade(shaped_noise(room_tone, length - start, rng), 0.012)
    return padded
