"""Give a model the voice of a corpus's agent. Run it again to resume."""

import argparse
import logging
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from duplexlm._device import choose_device
from duplexlm._errors import DuplexError
from duplexlm.codec.vectors import code_vectors
from duplexlm.model.checkpoint import load_checkpoint, locate
from duplexlm.native.config import VoiceConfig
from duplexlm.native.voice import has_voice, load_voice
from duplexlm.train.voice.trainer import VoiceSettings, train_voice


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("corpus", type=Path, help="a folder of recordings, or its manifest")
    add("out", type=Path, help="a new folder, or a model that has no voice yet")
    add("--model", default="mini", help="whose turn-taking a new folder gets")
    add("--from-scratch", action="store_true", help="do not start from that model's voice")
    add("--language", default="en")
    add("--spelling", choices=["letters", "phonemes"], help="default: phonemes for English only")
    add("--steps", type=int, default=VoiceSettings.steps)
    add("--batch", type=int, default=VoiceSettings.batch)
    add("--device", default="auto")
    add("--bfloat16", action="store_true", help="several times as fast, on processors that have it")
    args = parser.parse_args()
    if min(args.steps, args.batch) < 1:
        parser.error("--steps and --batch are counts from 1 up")
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("duplexlm").setLevel(logging.INFO)
    try:
        _fit(args)
    except DuplexError as error:
        sys.exit(str(error))


def _fit(args: argparse.Namespace) -> None:
    source, device = locate(args.model), choose_device(args.device)
    model = load_checkpoint(source, code_vectors)
    parent = load_voice(source) if has_voice(source) and not args.from_scratch else None
    spelling: Any = args.spelling or ("phonemes" if args.language == "en" else "letters")
    shape = parent.config if parent else VoiceConfig()
    config = replace(shape, language=args.language, spelling=spelling, pace=VoiceConfig.pace)
    settings = VoiceSettings(steps=args.steps, batch=args.batch)
    train_voice(args.corpus, args.out, config, settings, device, args.bfloat16, parent)
    if not (args.out / "config.json").exists():
        model.save(args.out)


if __name__ == "__main__":
    main()
