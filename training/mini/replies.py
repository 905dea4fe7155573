"""Render the agent's side once: a pool of Piper utterances with word times."""

import argparse
import json
import random
from pathlib import Path

import soundfile
from tqdm import tqdm

from duplexlm._clock import SAMPLE_RATE
from duplexlm._files import atomic
from duplexlm.tts.piper import Piper
from training.mini.wording import BACKCHANNELS, LEAD_INS, OPENERS
from training.pack import read_rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pack", type=Path)
    parser.add_argument("out", type=Path)
    args = parser.parse_args()

    sentences = {
        turn["text"]
        for name in ("sgd", "ccpe")
        for dialogue in read_rows(args.pack / f"text/dialogues_{name}.jsonl.gz")
        for turn in dialogue["turns"]
        if turn["speaker"] == "agent" and 4 <= len(turn["text"].split()) <= 10
    }
    texts = [
        *(("backchannel", text) for text in BACKCHANNELS),
        *(("opener", text) for text in OPENERS),
        *(("sentence", text) for text in LEAD_INS),
        *(("sentence", text) for text in random.Random(0).sample(sorted(sentences), 150)),
    ]
    piper = Piper()
    for index, (kind, text) in enumerate(tqdm(texts)):
        path = args.out / f"{kind}-{index:04}.json"
        if not path.exists():
            speech = piper.render(text, seed=index)
            with atomic(path) as partial:
                soundfile.write(path.with_suffix(".flac"), speech.audio, SAMPLE_RATE)
                partial.write_text(json.dumps(speech.words), encoding="utf-8")


if __name__ == "__main__":
    main()
