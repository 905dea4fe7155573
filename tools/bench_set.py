"""Write the scenes that ship with `duplexlm bench`, from speakers that `mini` never trains on."""

import argparse
import json
import random
import re
from collections.abc import Iterator
from dataclasses import asdict, replace
from itertools import chain, cycle, groupby, pairwise, zip_longest
from pathlib import Path

import numpy as np
import soundfile

from duplexlm._clock import SAMPLE_RATE, samples
from duplexlm.bench.lines import room_tone
from duplexlm.bench.manifest import FORMAT_VERSION, SHIPPED
from duplexlm.bench.scene import Kind, Origin, Scene, Step, compose
from duplexlm.bench.scoring import SHORTEST_PAUSE_S
from training.mini import sounds
from training.mini.clips import Clip, load_clip, telephone_turns
from training.mini.synthetic import Kokoro, read_queries
from training.mini.users import LAUGHS_AND_SIGHS
from training.pack import packed_clips, read_audio, read_rows, speech_rows, split_of

VOICES = ("bf_alice", "jf_alpha", "zf_xiaoxiao")  # the test split's
ROOM = "ranch_house_open_living_room"
BACKCHANNELS = ["Mm-hmm.", "Uh-huh.", "Yeah.", "Okay.", "Right.", "I see."]
ASIDES = [
    "Honey, can you get the door?",
    "Tom, turn that down please.",
    "Not now, I'm on the phone.",
]
FILLERS = ["um…", "uh,", "um,"]
HOLDS = ["let me check.", "one second, let me check that.", "hang on, let me see."]
# The only lone words of acknowledgement among the pack's real test speech.
REAL_BACKCHANNELS = [
    ("harper_valley/07f1aea52b304074_user.flac", 0, 78.55, 79.3),
    ("ami/tst01.flac", 0, 16.4, 17.2),
    ("harper_valley/0002f70f7386445b_stereo.flac", 1, 33.9, 34.7),
    ("ami/tst01.flac", 0, 28.9, 29.7),
    ("harper_valley/02fd023b18d246d0_agent.flac", 0, 35.25, 35.8),
]
NOISES = ["person_sneeze_2-93030-A", "dog_bark_2-122104-A", "baby_cry_2-151079-A"]
_SMALL_TALK = re.compile(r"\b(thank|bye|as well|that was going to be it)")
_TURNS_IN_SET = {"test": (33, 18), "tune": (12, 9)}  # fluent, and each of the others


class Writer:
    def __init__(self, pack: Path, out: Path) -> None:
        self._pack, self._out, self._kokoro = pack, out, Kokoro(pack)
        self._queries = [q for q in read_queries(pack) if len(q.split()) > 5]

    def real_scenes(self, split: str, overlaps: Iterator[list[Step]]) -> list[Scene]:
        rows = speech_rows(self._pack, {"test": "test", "tune": "dev"}[split])
        speakers = groupby(
            [r for r in rows if r["source"] == "speechocean"], lambda r: r["speaker"]
        )
        in_turns = filter(None, chain(*zip_longest(*(list(group) for _, group in speakers))))
        sets: dict[str, list[Step]] = {"fluent": [], "hesitant": [], "lengthened": []}
        for row in in_turns:
            clip = load_clip(self._pack / row["path"])
            longest = max((b - a for (_, a), (b, _) in pairwise(clip.spans)), default=0)
            name = (
                "hesitant" if longest >= SHORTEST_PAUSE_S else "lengthened" if longest else "fluent"
            )
            if len(sets[name]) < _TURNS_IN_SET[split][name != "fluent"]:
                if name == "lengthened":
                    clip = _lengthened(clip, [1.0, 1.5, 2.0][len(sets[name]) % 3])
                sets[name].append(self._step("turn", Path(row["path"]).stem, clip, row["speaker"]))
        return [
            replace(scene, id=f"tune-{scene.id}", split="tune") if split == "tune" else scene
            for name, turns in sets.items()
            for scene in compose(name, name, sorted(turns, key=lambda t: t.speaker or ""), overlaps)
        ]

    def telephone_scenes(self, overlaps: Iterator[list[Step]]) -> list[Scene]:
        """Thanks and goodbyes end their scenes, since the reply is too short to talk over."""
        waiting = telephone_turns(self._pack)
        turns: list[Step] = []
        while waiting:
            ends_scene = len(turns) % 3 == 2
            fitting = (
                n for n, t in enumerate(waiting) if bool(_SMALL_TALK.search(t[3])) == ends_scene
            )
            name, clip, speaker, _ = waiting.pop(next(fitting, 0))
            turns.append(self._step("turn", name, clip, speaker))
        return compose("telephone", "telephone", turns, overlaps)

    def listener_scenes(self, used: list[Scene]) -> list[Scene]:
        """The other test sentences, with hums, laughs, sighs and key tones over each reply."""
        taken = {step.audio.stem for scene in used for step in scene.steps if step.audio}
        rows = [r for r in speech_rows(self._pack, "test") if r["source"] == "speechocean"]
        turns = [
            self._step("turn", name, load_clip(self._pack / row["path"]), row["speaker"])
            for row in rows
            if (name := Path(row["path"]).stem) not in taken
        ]
        hums, laughs, rng = list[Clip](), list[Clip](), np.random.default_rng(0)
        vocal = packed_clips(self._pack, "vocal", "test")
        for row, audio in (vocal[n] for n in rng.permutation(len(vocal))):
            clip = Clip.of(np.pad(sounds.at_level(audio, -26), samples(0.1)))
            if clip.spans and row["label"] in LAUGHS_AND_SIGHS:
                laughs.append(clip)
            elif clip.spans and clip.spans[-1][1] - clip.spans[0][0] < 1:
                hums.append(clip)
        tones = [_excerpt(0.1 * sounds.key_tones(rng), 0, 2) for _ in range(20)]
        hummed = iter(self._packed("backchannel", "hums", hums[:100], "real"))
        noises = self._packed("noise", "laughs", laughs[:100], "real")
        noises += self._packed("noise", "key-tones", tones, "synthetic")
        noise = (noises[n] for n in rng.permutation(len(noises)))
        slots = cycle(
            [(hummed, noise, hummed, noise, noise), (noise, hummed, noise, hummed, noise, hummed)]
        )
        overlaps = (list(filter(None, (next(pool, None) for pool in slot))) for slot in slots)
        return compose("listener", "listener", turns[:66], overlaps)

    def long_turns(self) -> list[Scene]:
        """The pack has one clip of each reader, so three readers make one turn."""
        rows = [row for row in speech_rows(self._pack, "test") if row["source"] == "librispeech"]
        scenes = []
        for number in range(1, 5):
            clips = [load_clip(self._pack / row["path"]) for row in rows[3 * number - 3 :][:3]]
            turn = _joined([Clip(sounds.at_level(c.audio, -26), c.spans) for c in clips], 0.3)
            step = self._step("turn", f"long-{number}", turn, rows[3 * number - 3]["speaker"])
            scenes.append(Scene(id=f"long-{number}", set="long", steps=[step]))
        return scenes

    def hesitations(
        self, name: str, texts: list[str], pauses: list[float], overlaps: Iterator[list[Step]]
    ) -> list[Scene]:
        turns = []
        for number in range(9):
            rng, voice = random.Random(f"{name}{number}"), VOICES[number // 3]
            words = rng.choice(self._queries).split()
            parts = [f"{' '.join(words[:3])}, {texts[number % 3]}", " ".join(words[3:]) + "."]
            clips = [Clip.of(self._kokoro.say(part, voice, rng)) for part in parts]
            turn = _joined(clips, pauses[(number + number // 3) % 3])
            turns.append(self._step("turn", f"{name}-{number}", turn, voice, "synthetic"))
        return compose(name, name, turns, overlaps)

    def overlaps(self) -> Iterator[list[Step]]:
        real = []
        for number, (file, channel, start, end) in enumerate(REAL_BACKCHANNELS):
            audio = read_audio(self._pack / "calls" / file, channel)[samples(start) : samples(end)]
            clip = Clip.of(sounds.at_level(sounds.fade(audio, 0.03), -26))
            real.append(self._step("backchannel", f"backchannel-{number}", clip, level_db=-3))
        rendered = self._rendered("backchannel", BACKCHANNELS * 2, -3)
        asides = self._rendered("aside", ASIDES, -8)
        meeting = read_audio(self._pack / "calls/ami/tst00.flac")
        background = [
            self._step("background", f"meeting-{at}", _excerpt(meeting, at, 2), level_db=-15)
            for at in (2, 10, 18)
        ]
        heard, made, bang, aside, talk, nothing = map(
            cycle, (real, rendered, self._noises(), asides, background, [Step(kind="control")])
        )
        slots = [[heard], [bang], [made, nothing], [heard], [aside, made], [nothing], [talk, bang]]
        return ([next(pool) for pool in slot] for slot in cycle(slots))

    def _rendered(self, kind: Kind, texts: list[str], level_db: float) -> list[Step]:
        steps = []
        for number, text in enumerate(texts):
            voice = VOICES[(number + number // 6) % 3]
            clip = Clip.of(self._kokoro.say(text, voice, random.Random(number)))
            steps.append(
                self._step(kind, f"{kind}-{voice}-{number}", clip, voice, "synthetic", level_db)
            )
        return steps

    def _noises(self) -> list[Step]:
        steps = []
        for number, name in enumerate(NOISES):
            audio = read_audio(self._pack / f"noise/events/{name}.opus")
            loud = np.argmax(np.abs(audio) > 0.3 * np.abs(audio).max()) / SAMPLE_RATE
            steps.append(
                self._step("noise", name, _excerpt(audio, max(0, loud - 0.1), 1), level_db=0)
            )
            if number < 2:
                bangs = np.pad(sounds.knocks(np.random.default_rng(number + 1)), 2400)
                clip = _excerpt(0.5 * bangs / np.abs(bangs).max(), 0, 1.2)
                steps.append(self._step("noise", f"bangs-{number}", clip, None, "synthetic", 0))
        return steps

    def _packed(self, kind: Kind, name: str, clips: list[Clip], origin: Origin) -> list[Step]:
        """In one file, since each is shorter than a file's header is worth."""
        whole = np.concatenate([clip.audio for clip in clips])
        self._write(name, whole)
        edges = pairwise(np.cumsum([0, *(clip.seconds for clip in clips)]).round(3).tolist())
        return [
            Step(
                kind=kind,
                audio=Path(f"{name}.opus"),
                start=start,
                end=end,
                speech=[(round(a, 2), round(b, 2)) for a, b in clip.spans],
                origin=origin,
                level_db=-3,
            )
            for clip, (start, end) in zip(clips, edges, strict=True)
        ]

    def _write(self, name: str, audio: np.ndarray) -> None:
        path = self._out / f"{name}.opus"
        soundfile.write(path, audio, SAMPLE_RATE, "OPUS", format="OGG", compression_level=0.91)

    def _step(
        self,
        kind: Kind,
        name: str,
        clip: Clip,
        speaker: str | None = None,
        origin: Origin = "real",
        level_db: float | None = None,
    ) -> Step:
        clip = clip.between(
            clip.spans[0][0] - 0.3, clip.spans[-1][1] + (0.6 if kind == "turn" else 0.1)
        )
        self._write(name, clip.audio)
        return Step(
            kind=kind,
            audio=Path(f"{name}.opus"),
            speech=[(round(a, 2), round(min(b, clip.seconds), 2)) for a, b in clip.spans],
            speaker=speaker,
            origin=origin,
            level_db=level_db,
        )


def _excerpt(audio: np.ndarray, start: float, seconds: float) -> Clip:
    part = sounds.fade(audio[samples(start) : samples(start + seconds)], 0.02)
    return Clip(part, [(0.0, len(part) / SAMPLE_RATE)])


def _joined(clips: list[Clip], pause_s: float) -> Clip:
    """Each keeps its own silence, as far as it has any; room tone makes up the rest."""
    joined = clips[0]
    for clip in clips[1:]:
        clip = clip.between(clip.spans[0][0] - 0.05, clip.seconds)
        start = joined.spans[-1][1] + pause_s - clip.spans[0][0]
        audio = np.concatenate([joined.audio, room_tone(joined.audio)])[: samples(start)]
        spans = [(start + a, start + b) for a, b in clip.spans]
        joined = Clip(np.concatenate([audio, clip.audio]), joined.spans + spans)
    return joined


def _lengthened(clip: Clip, pause_s: float) -> Clip:
    _, resumes = max((b - a, b) for (_, a), (b, _) in pairwise(clip.spans))
    return _joined(
        [clip.between(0, resumes - 0.04), clip.between(resumes - 0.04, clip.seconds)], pause_s
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pack", type=Path)
    pack, out = parser.parse_args().pack, SHIPPED.parent
    out.mkdir(exist_ok=True)
    noises = {
        Path(row["path"]).stem: row["path"] for row in read_rows(pack / "noise/manifest.jsonl")
    }
    assert all(split_of(name) == "test" for name in (*VOICES, *map(noises.__getitem__, NOISES)))
    for name in ("city", "train"):
        (out / f"{name}.opus").write_bytes((pack / noises[name]).read_bytes())

    assert split_of(ROOM) == "test"
    (out / "room.flac").write_bytes((pack / f"rooms/{ROOM}.flac").read_bytes())

    writer = Writer(pack, out)
    overlaps = writer.overlaps()
    scenes = [
        *writer.real_scenes("test", overlaps),
        *writer.telephone_scenes(overlaps),
        *writer.long_turns(),
        *writer.hesitations("filler", FILLERS, [1.0, 1.5, 2.0], overlaps),
        *writer.hesitations("let-me-check", HOLDS, [3.0, 4.0, 5.0], overlaps),
        *writer.real_scenes("tune", cycle([[Step(kind="control")], []])),
    ]
    write_manifest([*scenes, *writer.listener_scenes(scenes)])


def write_manifest(scenes: list[Scene]) -> None:
    defaults = asdict(Step(kind="turn")) | {"kind": None}
    rows = []
    for scene in scenes:
        steps = [{k: v for k, v in asdict(s).items() if v != defaults[k]} for s in scene.steps]
        rows.append(json.dumps(asdict(scene) | {"steps": steps}, default=str))
    listed = ",\n".join(rows)
    SHIPPED.write_text(f'{{"format_version": {FORMAT_VERSION}, "scenes": [\n{listed}\n]}}\n')


if __name__ == "__main__":
    main()
