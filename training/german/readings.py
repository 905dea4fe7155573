"""Lay out a real German speaker's sentences as the corpus from which `mini-de` learns its voice."""

import argparse
import json
from functools import cache
from pathlib import Path

import numpy as np
import soundfile

from duplexlm._clock import SAMPLE_RATE, Audio, samples
from duplexlm._files import atomic
from duplexlm.train.activity import active_spans
from duplexlm.train.transcripts import AGENT
from duplexlm.tts.german import spoken
from training.pack import read_audio, read_rows, split_of

_MARGIN_S = 0.3


def sentences(pack: Path, is_test: bool) -> list[tuple[str, Audio]]:
    """There is one speaker, so the split is by text."""
    read = cache(read_audio)
    return [
        (row["text"], read(pack / row["path"])[samples(row["start"]) : samples(row["end"])])
        for row in read_rows(pack / "german/manifest.jsonl")
        if (split_of(row["text"]) == "test") == is_test
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pack", type=Path)
    parser.add_argument("out", type=Path)
    args = parser.parse_args()
    for number, (text, clip) in enumerate(sentences(args.pack, is_test=False)):
        audio, path = np.pad(clip, samples(_MARGIN_S)), args.out / f"{number:04}.flac"
        spans, said = active_spans(audio), " ".join(spoken(text.split()))
        alignments = [[said, [spans[0][0], spans[-1][1]], AGENT]]
        with atomic(path.with_suffix(".json")) as partial:
            partial.write_text(json.dumps({"alignments": alignments}), encoding="utf-8")
        with atomic(path) as partial:
            stereo = np.stack([audio.clip(-1, 1), np.zeros_like(audio)], axis=1)
            soundfile.write(partial, stereo, SAMPLE_RATE, format="FLAC")


if __name__ == "__main__":
    main()
