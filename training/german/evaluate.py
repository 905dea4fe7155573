"""Score German voices by Whisper's word error on unseen sentences, beside the real speaker."""

import argparse
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import torch
from transformers.models.whisper.english_normalizer import BasicTextNormalizer

from duplexlm._clock import FRAME_SAMPLES, Audio
from duplexlm.asr.whisper import Whisper
from duplexlm.codec.weights import load_decoder, load_encoder
from duplexlm.model.source import locate
from duplexlm.tts.german import spoken
from training.figures import table
from training.german.readings import sentences
from training.mini.evaluate_voice import score_sentences, voices_of


@torch.inference_mode()
def through_mimi(clip: Audio) -> Audio:
    audio = torch.from_numpy(np.pad(clip, (0, -len(clip) % FRAME_SAMPLES)))
    (codes, _), _ = load_encoder().step(audio[None])
    return load_decoder().step(codes)[0][0][0].numpy()


def plain(text: str) -> str:
    return BasicTextNormalizer()(" ".join(spoken(text.split()))).replace("ß", "ss")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pack", type=Path)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--count", type=int, default=50)
    args = parser.parse_args()
    texts, clips = zip(*sentences(args.pack, is_test=True)[: args.count], strict=True)
    whisper = Whisper("small", "de", torch.device("cpu"), fast=True)

    def row(name: str, speech: Iterable[Audio]) -> list[str]:
        return [name, *score_sentences(speech, whisper, texts, plain)]

    rows = [row("The speaker", clips), row("… through eight codebooks", map(through_mimi, clips))]
    for name in args.models:
        say, *_ = voices_of(locate(name)).values()
        rows.append(row(f"`{name}`", map(say, texts)))
    print(table(["", "Word error", "DNSMOS"], rows))


if __name__ == "__main__":
    main()
