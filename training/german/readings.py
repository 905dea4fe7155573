"""Lay out a real German speaker's sentences as the corpus from which `mini-de` learns its voice."""

import argparse
from pathlib import Path

import numpy as np

from duplexlm._clock import Audio, samples
from duplexlm.train.activity import active_spans
from duplexlm.tts.german import spoken
from training.mini.readings import save_reading
from training.pack import cut_clips, read_rows, split_of

_MARGIN_S = 0.3


def sentences(pack: Path, is_test: bool) -> list[tuple[str, Audio]]:
    """There is one speaker, so the split is by text."""
    rows = read_rows(pack / "german/manifest.jsonl")
    own = (row for row in rows if (split_of(row["text"]) == "test") == is_test)
    return [(row["text"], clip) for row, clip in cut_clips(pack, own)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pack", type=Path)
    parser.add_argument("out", type=Path)
    args = parser.parse_args()
    for number, (text, clip) in enumerate(sentences(args.pack, is_test=False)):
        audio, path = np.pad(clip, samples(_MARGIN_S)), args.out / f"{number:04}.flac"
        spans, said = active_spans(audio), " ".join(spoken(text.split()))
        save_reading(path, audio.clip(-1, 1), [(said, spans[0][0], spans[-1][1])])


if __name__ == "__main__":
    main()
