"""`duplexlm finetune`: prepare a corpus and train on it."""

import logging
import os
from argparse import Namespace
from dataclasses import fields
from pathlib import Path

from rich import box
from rich.table import Column, Table

from duplexlm._errors import DuplexError, gist
from duplexlm.cli.terminal import complain, console, plain
from duplexlm.train.corpus import list_corpus


def main(args: Namespace) -> int:
    is_main = os.environ.get("RANK", "0") == "0"
    listing, skipped = list_corpus(Path(args.corpus)), []
    if not is_main:
        logging.getLogger("duplexlm").setLevel(logging.ERROR)

    def skip(fault: str) -> None:
        skipped.append(fault)
        if is_main:
            complain(fault)

    for fault in listing.faults:
        skip(fault)
    # PyTorch takes seconds to import, which a mistyped path should not wait for.
    import torch

    from duplexlm.train.finetune import finetune
    from duplexlm.train.plan import Options

    options = Options(**{field.name: getattr(args, field.name) for field in fields(Options)})
    try:
        stages = finetune(options, listing.recordings, skip)
    except torch.OutOfMemoryError as error:
        raise DuplexError(
            f"{args.device}: out of memory. Try a smaller --batch, --lora, or --fsdp."
        ) from error
    except OSError as error:
        raise DuplexError(
            f"{args.output}: {gist(error)}. Check the disk's space, and run this again."
        ) from error
    for stage, figures in stages.items():
        before, after = figures["before"], figures["after"]
        columns = (Column(heading, justify="right") for heading in ("Before", "After"))
        table = Table(stage, *columns, box=box.SIMPLE_HEAD, pad_edge=False)
        for name in after | before:
            table.add_row(name, *(_cell(side.get(name)) for side in (before, after)))
        console.print(table)
    if is_main:
        left_out = f" It skipped {len(skipped)} bad file(s), named above." * bool(skipped)
        console.print(plain(f"Wrote {args.output}.{left_out} Use it with --model {args.output}"))
    return 0


def _cell(figure: float | None) -> str:
    return "-" if figure is None else f"{figure:.3f}" if isinstance(figure, float) else str(figure)
