"""Score Whisper's word error on unseen sentences, for models' voices and for the German teacher."""

import argparse
import random
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

import jiwer
import numpy as np
import torch
import transformers
from transformers.models.whisper.english_normalizer import BasicTextNormalizer

from duplexlm._clock import FRAME_SAMPLES, Audio
from duplexlm.asr.whisper import Whisper
from duplexlm.bench.voices.suite import read_texts
from duplexlm.codec.weights import load_decoder, load_encoder
from duplexlm.model.source import locate
from duplexlm.train.evaluation import said
from duplexlm.tts.german import spoken
from duplexlm.tts.native.voice import load_voice
from training.german import texts, voices


def _taught(text: str) -> Audio:
    taught = voices.teach(text.split())
    return taught[0] if taught else voices.pico(text)


@torch.inference_mode()
def _through_mimi(text: str) -> Audio:
    audio = torch.from_numpy(np.pad(taught := _taught(text), (0, -len(taught) % FRAME_SAMPLES)))
    (codes, _), _ = load_encoder().step(audio[None])
    return load_decoder().step(codes)[0][0][0].numpy()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pack", type=Path)
    parser.add_argument(
        "voices", nargs="+", help="models, `teacher`, or `mimi` for the teacher through it"
    )
    parser.add_argument("--language", choices=["de", "en"], default="de")
    parser.add_argument("--asr", default="base")
    parser.add_argument("--count", type=int, default=50)
    args = parser.parse_args()
    transformers.logging.set_verbosity_error()

    unseen = [
        text
        for split in ("test", "dev")
        for part in texts.written(args.pack, split)
        for text in part
    ]
    if args.language == "en":
        unseen = [text for kind, text in read_texts() if kind == "Sentences"]
    sentences = random.Random(0).sample(
        [text for text in unseen if not re.search(r"\d", text)], args.count
    )
    whisper, plain = (
        Whisper(args.asr, args.language, torch.device("cpu"), fast=True),
        BasicTextNormalizer(),
    )
    ready: dict[str, Callable[[str], Audio]] = {"teacher": _taught, "mimi": _through_mimi}
    for name in args.voices:
        say = ready.get(name) or partial(said, load_voice(locate(name)))
        heard = [whisper.transcribe(say(text), shorten=False) for text in sentences]
        if args.language == "de":
            heard = [" ".join(spoken(text.split())) for text in heard]
        edits = jiwer.process_words(list(map(plain, sentences)), list(map(plain, heard)))
        words = edits.hits + edits.substitutions + edits.deletions
        print(
            f"{name}: {edits.wer:.1%} of {words} words. {sentences[0]!r} was heard as {heard[0]!r}",
            flush=True,
        )


if __name__ == "__main__":
    main()
