"""What happens to the user's voice before the model hears it: rooms, noise, echo, codecs."""

import io
from pathlib import Path

import numpy as np
import soundfile
import soxr
from numpy.random import Generator
from scipy import signal

from duplexlm._clock import SAMPLE_RATE, Audio, samples
from duplexlm.train.activity import Span
from training.mini import sounds
from training.mini.sounds import add_at, at_level, coloured, fade, looped, pick
from training.mini.users import Users
from training.pack import TEST_AMBIENCE, read_audio, read_rows, split_of

_PHONE_BAND = signal.butter(4, [250, 3500], "bandpass", fs=8000, output="sos")


class Lines:
    """Levels are in dB relative to the user's speech."""

    def __init__(self, pack: Path, users: Users) -> None:
        self._users = users
        self._rooms = [read_audio(path) for path in sorted(pack.glob("rooms/*.flac"))]
        self._ambience, self._events = [], []
        for row in read_rows(pack / "noise/manifest.jsonl"):
            path = pack / row["path"]
            if row["kind"] == "event" and split_of(row["path"]) != "test":
                self._events.append(np.trim_zeros(read_audio(path).round(4)))
            elif row["kind"] != "event" and path.stem not in TEST_AMBIENCE:
                self._ambience.append(read_audio(path))

    def transmit(self, user: Audio, agent: Audio, speech: list[Span], rng: Generator) -> Audio:
        length, seconds = len(user), len(user) / SAMPLE_RATE
        mix = coloured(user, rng, 3)
        for _ in range(rng.poisson(0.4 if speech else 3)):
            add_at(mix, self.event(rng), rng.uniform(0, seconds))
        if agent.any() and rng.random() < 0.17:
            echo = at_level(coloured(agent, rng, 3), rng.uniform(-30, -11), agent[agent != 0])
            add_at(mix, echo, rng.uniform(0.02, 0.25))
        if speech and rng.random() < 0.07:
            mix += at_level(self._talker(length, rng), rng.uniform(-30, -15))
        if rng.random() < 0.35:
            mix = _in_room(mix, pick(rng, self._rooms), rng.uniform(0.1, 0.9))
        if not speech or rng.random() < 0.6:
            noise = at_level(self._noise(length, rng), rng.uniform(-40, -3 if speech else 0))
            if rng.random() < 0.25:
                noise[: samples(rng.uniform(0, seconds / 2))] = 0
            mix += noise
        mix *= 10 ** (rng.triangular(-48, -26, -3) / 20)
        mix = mix.clip(-1, 1)  # The loudest tenth or so is overdriven.
        if rng.random() < 0.3:
            mix = phone(mix, rng)
        elif rng.random() < 0.6:
            mix = _resampled(soxr.resample(mix, SAMPLE_RATE, 16_000), 16_000, length)
        if rng.random() < 0.2:
            _mute_between(mix, speech, rng)
        for _ in range(rng.poisson(rng.uniform(8, 35)) if rng.random() < 0.14 else 0):
            start = rng.integers(length)
            mix[start : start + samples(rng.uniform(0.02, 0.2))] = 0
        return mix.clip(-1, 1)

    def from_afar(self, speech: Audio, rng: Generator) -> Audio:
        """As from someone who has turned away, or from a television."""
        level, far = rng.triangular(-16, -5, -3), speech.copy()
        if rng.random() < 0.8:
            far = sounds.dulled(far, rng.uniform(1500, 5000), rng.uniform(3, 18))
        draw = rng.random() * (0.8 if level > -9 else 1)  # Only a quiet voice may be as dry.
        if draw < 0.55:
            far = _in_room(far, pick(rng, self._rooms), rng.uniform(0.4, 1))
        elif draw < 0.8:
            for delay_s in rng.uniform(0.02, 0.15, rng.integers(1, 4)):
                add_at(far, far * 10 ** (rng.uniform(-13, -4) / 20), delay_s)
        return at_level(far, level) * np.sqrt(np.square(speech).mean())

    def clatter(self, length: int, rng: Generator) -> Audio:
        """One noise after another, each followed by the silence that would end a turn."""
        track, now = np.zeros(length, np.float32), 0.0
        while samples(now) < length:
            sound = self.event(rng)
            if rng.random() < 0.35:
                excerpt = fade(self._noise(samples(rng.uniform(0.5, 4)), rng), 0.01)
                sound = at_level(excerpt, rng.uniform(-15, 3))
            add_at(track, sound, now)
            now += len(sound) / SAMPLE_RATE + rng.uniform(0.5, 1.6)
        return track

    def event(self, rng: Generator, longest_s: float = 3) -> Audio:
        kind = rng.choice(["recorded", "laugh", "knocks", "keys"], p=[0.33, 0.37, 0.2, 0.1])
        if kind == "laugh":
            return self._users.laugh(rng)[: samples(longest_s + 0.5)]
        if kind == "keys":
            return at_level(sounds.key_tones(rng), rng.uniform(-12, 6))
        event = pick(rng, self._events) if kind == "recorded" else sounds.knocks(rng)
        event = soxr.resample(event, SAMPLE_RATE * rng.uniform(0.7, 1.3), SAMPLE_RATE)
        onset = max(0, int(np.argmax(np.abs(event) > 0.15 * np.abs(event).max())) - samples(0.05))
        event = fade(event[onset : onset + samples(rng.uniform(0.4, longest_s))], 0.005)
        return event / (np.abs(event).max() + 1e-6) * 10 ** (rng.uniform(-12, 16) / 20)

    def _talker(self, length: int, rng: Generator) -> Audio:
        """Somebody else, across the room."""
        clips = [at_level(self._users.real_clip(rng).audio, 0) for _ in range(6)]
        speech = looped(np.concatenate(clips), length, rng)
        return signal.oaconvolve(speech, pick(rng, self._rooms))[:length]

    def _noise(self, length: int, rng: Generator) -> Audio:
        kind = rng.choice(
            ["ambience", "rooms", "hiss", "hum", "babble"], p=[0.5, 0.2, 0.15, 0.07, 0.08]
        )
        if kind == "hiss":
            return sounds.hiss(length, rng)
        if kind == "hum":
            return sounds.hum(length, rng)
        if kind == "ambience":
            noise = looped(pick(rng, self._ambience), 2 * length, rng)
            noise = soxr.resample(noise, SAMPLE_RATE * rng.uniform(0.8, 1.25), SAMPLE_RATE)[:length]
        elif kind == "rooms":
            quiet = [self._users.real_clip(rng).background() for _ in range(12)]
            noise = looped(np.concatenate([at_level(q, 0) for q in quiet if len(q)]), length, rng)
        else:
            talkers = [at_level(self._users.real_clip(rng).audio, 0) for _ in range(12)]
            babble = np.sum([looped(talker, length, rng) for talker in talkers], axis=0)
            noise = signal.oaconvolve(babble, pick(rng, self._rooms))[:length]
        return coloured(noise, rng, 3)


def _in_room(audio: Audio, room: Audio, wet: float) -> Audio:
    echoing = signal.oaconvolve(audio, room / np.linalg.norm(room))[: len(audio)]
    return (1 - wet) * audio + wet * echoing


def _resampled(audio: Audio, rate: int, length: int) -> Audio:
    return np.pad(soxr.resample(audio.astype(np.float32), rate, SAMPLE_RATE), (0, 8))[:length]


def phone(audio: Audio, rng: Generator) -> Audio:
    narrow = soxr.resample(audio, SAMPLE_RATE, 8000)
    if rng.random() < 0.6:
        narrow = signal.sosfilt(_PHONE_BAND, narrow).clip(-1, 1)
    if codec := pick(rng, ["", "ULAW", "ULAW", "ALAW", "GSM610", "GSM610", "G721_32"]):
        soundfile.write(file := io.BytesIO(), narrow.clip(-1, 1), 8000, codec, format="WAV")
        narrow = soundfile.read(io.BytesIO(file.getvalue()), len(narrow))[0]
    return _resampled(narrow, 8000, len(audio))


def _mute_between(audio: Audio, speech: list[Span], rng: Generator) -> None:
    """Digital silence, as from a noise gate, an edited file or the end of a recording."""
    edges = [0.0, *(time for span in speech for time in span), len(audio) / SAMPLE_RATE]
    for start, end in zip(edges[::2], edges[1::2], strict=True):
        hold = rng.exponential(0.2) if speech else rng.uniform(1, end)
        if rng.random() < 0.8:
            audio[samples(start + hold) : samples(max(0, end - 0.03))] = 0
