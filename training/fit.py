"""Train a checkpoint on a corpus in moshi-finetune's layout. Run it again to resume."""

import argparse
import logging
import sys
from pathlib import Path

from duplexlm._device import choose_device
from duplexlm._errors import DuplexError
from duplexlm.codec.vectors import code_vectors
from duplexlm.model.checkpoint import load_checkpoint, locate
from duplexlm.native.voice import copy_voice, has_voice
from duplexlm.train.exchanges import read_exchanges
from duplexlm.train.settings import read_config
from duplexlm.train.trainer import train


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="a folder of recordings, or its manifest")
    parser.add_argument("out", type=Path)
    parser.add_argument("--exchanges", type=Path, help="text examples for DELEGATE and small talk")
    parser.add_argument("--config", default="mini")
    parser.add_argument("--start-from", help="a model that keeps its hearing and relearns words")
    parser.add_argument("--device", default="auto")
    parser.add_argument(
        "--bfloat16", action="store_true", help="encode twice as fast, on processors that have it"
    )
    args = parser.parse_args()
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("duplexlm").setLevel(logging.INFO)
    try:
        exchanges = read_exchanges(args.exchanges) if args.exchanges else []
        config, settings = read_config(args.config)
        device = choose_device(args.device)
        parent = load_checkpoint(locate(args.start_from), code_vectors) if args.start_from else None
        train(args.corpus, exchanges, args.out, config, settings, device, args.bfloat16, parent)
        if args.start_from and has_voice(locate(args.start_from)) and not has_voice(args.out):
            copy_voice(locate(args.start_from), args.out)
    except DuplexError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
