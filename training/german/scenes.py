"""Write a bench manifest of German turns, by users whom `mini-de` never trained on."""

import argparse
import json
from pathlib import Path

import numpy as np
import soundfile

from duplexlm._clock import SAMPLE_RATE
from duplexlm.bench.manifest import FORMAT_VERSION
from training.german.corpus import Timings, compose_turn, read_clips
from training.german.readings import sentences
from training.mini.clips import Clip, load_clip
from training.mini.sounds import pick
from training.mini.users import Turn

_SETS = {"fluent": ["request", "small", "request"], "hesitant": ["unfinished", "hold", "request"]}
_LEVEL, _READ = 0.05, 48


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pack", type=Path)
    parser.add_argument("clips", type=Path, help="of the test split")
    parser.add_argument("out", type=Path)
    parser.add_argument(
        "--people", type=Path, nargs="*", default=[], help="folders of words, one for each person"
    )
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    rng, timings, scenes = np.random.default_rng(0), Timings(args.pack), []
    names = map("{}.flac".format, range(10_000))

    def step(
        kind: str, clip: Clip | Turn, voice: str, origin: str = "synthetic"
    ) -> dict[str, object]:
        audio = np.pad(clip.audio * _LEVEL / np.abs(clip.audio).std(), (SAMPLE_RATE // 4, 0))
        soundfile.write(args.out / (name := next(names)), audio.clip(-1, 1), SAMPLE_RATE)
        speech = [[round(a + 0.25, 2), round(b + 0.25, 2)] for a, b in clip.spans]
        return {"kind": kind, "audio": name, "speech": speech, "speaker": voice, "origin": origin}

    for voice, clips in read_clips(args.clips).items():
        for name, kinds in _SETS.items():
            steps = [
                step("turn", compose_turn(kind, clips, timings, rng)[0], voice) for kind in kinds
            ]
            steps.insert(
                1, step("backchannel", compose_turn("backchannel", clips, timings, rng)[0], voice)
            )
            scenes.append({"id": f"{voice}-{name}", "set": name, "steps": steps})
    for folder in args.people * 2:
        words = [load_clip(pick(rng, sorted(folder.glob("*.ogg")))) for _ in range(3)]
        steps = [step("turn", clip, folder.name, "real") for clip in words if clip.spans]
        scenes.append({"id": f"words-{len(scenes)}", "set": "words", "steps": steps})
    read = [Clip.spoken(audio) for _, audio in sentences(args.pack, is_test=True)[:_READ]]
    for n in range(0, _READ, 3):
        steps = [step("turn", clip, "kerstin", "real") for clip in read[n : n + 3]]
        scenes.append({"id": f"read-{n}", "set": "read", "steps": steps})
    manifest = {"format_version": FORMAT_VERSION, "scenes": scenes}
    (args.out / "manifest.json").write_text(json.dumps(manifest), encoding="utf-8")


if __name__ == "__main__":
    main()
