"""Train the off-axis detector on composed rooms, and write it into a checkpoint's folder."""

import argparse
from collections import defaultdict
from functools import cache
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from numpy.random import Generator
from scipy import signal
from torch import Tensor, nn
from tqdm import tqdm, trange

from duplexlm._clock import SAMPLE_RATE, TICK_S, Audio, samples, ticks
from duplexlm.addressee.classifier import ENCODER
from duplexlm.addressee.files import write_part
from duplexlm.addressee.off_axis import (
    BANDS,
    PROFILE_WIDTH,
    SLICES,
    WIDTH,
    inputs_of,
    levels_of,
    profile_of,
)
from duplexlm.train.trainer import Trainer
from training.mini import sounds
from training.mini.clips import Clip
from training.mini.lines import Lines, phone
from training.mini.sounds import add_at, at_level, coloured, looped, pick
from training.mini.users import Users
from training.pack import read_audio, speech_rows, split_of

_FRAMES, _BATCH = 100, 64
_KINDS = {"user": 0.36, "newcomer": 0.17, "aside": 0.24, "television": 0.16, "noise": 0.07}
_AIMED = ("user", "newcomer")
_LINGERS_S = 0.5  # A short "stop" is over before the action head would yield to it.
Event = tuple[str, int, int]  # its kind, and its first and last frames


@cache
def _clip(path: Path) -> Clip:
    return Clip.of(read_audio(path))


class Rooms:
    """Levels are in dB relative to the user's earlier turn."""

    def __init__(self, pack: Path, synthetic: Path, split: str) -> None:
        speakers = defaultdict(list)
        for row in speech_rows(pack, split):
            speakers[row["source"], row["speaker"] or row["path"]].append(pack / row["path"])
        for path in sorted(synthetic.glob("*-question-*.flac")):
            if split_of(voice := path.stem.split("-")[0]) == split:
                speakers["synthetic", voice].append(path)
        self._sources = defaultdict(list)
        for (source, _), paths in speakers.items():
            self._sources[source].append(paths)
        rooms = sorted(pack.glob("rooms/*.flac"))
        self._rooms = [read_audio(p)[: samples(0.5)] for p in rooms if split_of(p.stem) == split]
        self._lines = Lines(pack, Users(pack, synthetic, split))
        self._noises = [read_audio(p)[: samples(20)] for p in sorted(pack.glob("noise/music/*"))]
        self._noises += [read_audio(pack / f"noise/ambience/{n}.opus") for n in ("kitchen", "rain")]

    def compose(self, rng: Generator) -> tuple[Audio, Audio, Tensor, list[Event]]:
        """The user's turn, what follows it, and each frame's label; NaN where there is none."""
        user, room = self._speaker(rng), pick(rng, self._rooms)
        wet = rng.uniform(0.05, 0.7) * (rng.random() < 0.4)
        turn = at_level(_in_room(self._excerpt(user, rng.uniform(1, 4), rng), room, wet), 0)
        track, labels = np.zeros(samples(_FRAMES * TICK_S), np.float32), np.full(_FRAMES, np.nan)
        now, events = rng.uniform(0, 1), []
        if has_television := rng.random() < 0.12:
            track += looped(self._sound("television", user, room, wet, 8, rng), len(track), rng) / 2
            labels[3:] = 1
        while now < _FRAMES * TICK_S - 1:
            kind = str(rng.choice(list(_KINDS), p=list(_KINDS.values())))
            sound = self._sound(kind, user, room, wet, rng.uniform(0.4, 2.6), rng)
            add_at(track, sound, now)
            end = now + len(sound) / SAMPLE_RATE - 0.3 * (kind != "noise")
            labels[ticks(now) :], labels[ticks(now) : ticks(now) + 2] = kind not in _AIMED, np.nan
            if has_television:
                labels[ticks(end + _LINGERS_S) :] = 1
            events.append((kind, ticks(now), ticks(end)))
            now = end + rng.uniform(_LINGERS_S, 1.6)
        before = np.pad(turn, (samples(rng.uniform(0.1, 0.6)), samples(rng.uniform(0, 0.4))))
        heard = self._microphone(np.concatenate([before, track]), rng)
        return heard[: len(before)], heard[len(before) :], torch.tensor(labels).float(), events

    def _sound(
        self, kind: str, user: list[Path], room: Audio, wet: float, seconds: float, rng: Generator
    ) -> Audio:
        if kind == "noise":
            return self._lines.event(rng, 1.5)
        speaker = user if kind in ("user", "aside") else self._speaker(rng)
        speech = coloured(self._excerpt(speaker, seconds, rng), rng, 1.5)
        if kind in _AIMED:
            level = rng.normal(0, 3 if kind == "user" else 4.5)
            return at_level(_in_room(speech, room, min(0.9, wet * rng.uniform(0.7, 1.3))), level)
        level = rng.uniform(-15, -3) if kind == "aside" else rng.uniform(-22, -2)
        if rng.random() < 0.8:
            speech = sounds.dulled(speech, rng.uniform(1500, 5000), rng.uniform(3, 18))
        if kind == "television" and rng.random() < 0.25:
            music = looped(pick(rng, self._noises), len(speech), rng)
            speech = at_level(speech, 0) + at_level(music, rng.uniform(-20, -6))
        draw = rng.random() * (0.8 if level > -8 else 1)
        if draw < 0.55:
            wet = rng.uniform(max(0.45, wet + 0.2), 1)
        elif draw < 0.8:
            for delay_s in rng.uniform(0.02, 0.15, rng.integers(1, 4)):
                add_at(speech, speech * 10 ** (rng.uniform(-14, -4) / 20), delay_s)
        return at_level(_in_room(speech, room, wet), level)

    def _speaker(self, rng: Generator) -> list[Path]:
        return pick(rng, pick(rng, list(self._sources.values())))

    def _excerpt(self, speaker: list[Path], seconds: float, rng: Generator) -> Audio:
        clip = _clip(pick(rng, speaker))
        starts = [a for a, _ in clip.spans if clip.spans[-1][1] - a > min(seconds, 1)] or [0.0]
        start = pick(rng, starts)
        end = min(start + seconds, clip.spans[-1][1] + 0.1 if clip.spans else clip.seconds)
        return np.pad(clip.between(start - 0.03, end).audio, (0, samples(0.3)))

    def _microphone(self, audio: Audio, rng: Generator) -> Audio:
        if rng.random() < 0.85:
            noise = looped(pick(rng, self._noises), len(audio), rng)
            noise = noise if rng.random() < 0.4 else sounds.hiss(len(audio), rng)
            audio = audio + at_level(noise, rng.uniform(-50, -6))
        audio = coloured(audio, rng, 3) * 10 ** (rng.uniform(-42, -18) / 20)
        audio = phone(audio, rng) if rng.random() < 0.22 else audio
        for start in rng.integers(len(audio), size=12 * (rng.random() < 0.1)):
            audio[start : start + samples(rng.uniform(0.02, 0.2))] = 0
        return audio.astype(np.float32)


def _in_room(speech: Audio, room: Audio, wet: float) -> Audio:
    if not wet:
        return speech
    echoing = signal.fftconvolve(speech, room / np.linalg.norm(room))[: len(speech)]
    return (1 - wet) * speech + wet * echoing


class Detector(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.sound = nn.Linear(SLICES * BANDS, 2 * WIDTH)
        self.user = nn.Linear(PROFILE_WIDTH, 2 * WIDTH)
        self.memory, self.out = nn.GRU(2 * WIDTH, WIDTH, batch_first=True), nn.Linear(WIDTH, 1)

    def forward(self, levels: Tensor, profiles: Tensor) -> Tensor:
        """Levels [B, 4T, bands] -> logits [B, T] that the latest sound was not aimed at it."""
        inputs = zip(*map(inputs_of, levels.numpy(), profiles.numpy()), strict=True)
        sound, user = (torch.tensor(np.array(rows)).float() for rows in inputs)
        x, _ = self.memory(F.gelu(self.sound(sound) + self.user(user)[:, None]))
        return self.out(x)[..., 0]


def examples(rooms: Rooms, count: int) -> tuple[list[Tensor], list[list[Event]]]:
    rows, events = [], []
    for number in trange(count, mininterval=20):
        turn, track, labels, its = rooms.compose(np.random.default_rng(number))
        heard = (torch.tensor(x).float() for x in (levels_of(track), profile_of(turn)))
        rows.append((*heard, labels))
        events.append(its)
    return [torch.stack(column) for column in zip(*rows, strict=True)], events


def report(chances: Tensor, events: list[list[Event]]) -> None:
    """The action head wants to yield from about a sound's fifth frame on."""
    for threshold in (0.5, 0.6, 0.7, 0.8, 0.9):
        ignored = defaultdict(list)
        for row, its in zip(chances, events, strict=True):
            for kind, first, last in its:
                until = first + 11 if kind in _AIMED else max(last, first + 6)
                ignored[kind].append(bool(row[first + 5 : until].min() > threshold))
        print(threshold, *(f"{kind} {np.mean(ignored[kind]):.1%}" for kind in _KINDS))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pack", type=Path)
    parser.add_argument("synthetic", type=Path)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("--rooms", type=int, default=6000)
    parser.add_argument("--steps", type=int, default=2000)
    args = parser.parse_args()

    torch.manual_seed(0)
    detector = Detector()
    (held, events), (training, _) = (
        examples(Rooms(args.pack, args.synthetic, split), count)
        for split, count in (("dev", 500), ("train", args.rooms))
    )
    optimizer = torch.optim.AdamW(detector.parameters(), weight_decay=0.2)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 4e-3, args.steps, pct_start=0.1)

    def losses_at(_: int) -> dict[str, Tensor]:
        rows = torch.randint(args.rooms, (_BATCH,))
        levels, profile, labels = (column[rows] for column in training)
        logits = detector(levels, profile + 0.08 * torch.randn_like(profile))
        known = ~labels.isnan()
        return {"loss": F.binary_cross_entropy_with_logits(logits[known], labels[known])}

    steps = Trainer(detector, [optimizer], losses_at).train(args.steps)
    for _ in tqdm(steps, total=args.steps, mininterval=20):
        schedule.step()
    write_part(args.checkpoint, "bearing", detector.state_dict(), ENCODER)
    report(detector(*held[:2]).detach().sigmoid(), events)


if __name__ == "__main__":
    main()
