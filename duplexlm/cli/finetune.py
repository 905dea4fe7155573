"""`duplexlm finetune`: prepare a corpus and train on it."""

import logging
import os
from argparse import Namespace
from collections.abc import Iterable
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING

from rich import box
from rich.table import Column, Table

from duplexlm._errors import DuplexError, gist
from duplexlm.cli.terminal import complain, console, plain
from duplexlm.train.corpus import list_corpus

if TYPE_CHECKING:
    from duplexlm.train.preparation import Said

_SHORT_TURNS, _BACKCHANNELS = ("fluent", "lengthened", "telephone"), 40
# Each one's label, what it is a share of, and the way in which it gets better.
_FIGURES = {
    "clean turns": ("Clean turns", "turns", 1),
    "turns cut into": ("Turns cut into", "turns", -1),
    "median gap, ms": ("Median gap (ms)", "", -1),
    "barge-ins stopped for": ("Stops for a barge-in", "barge-ins", 1),
    "backchannels talked through": ("Talks through a backchannel", "backchannels", 1),
    "word errors": ("Voice word error", "words", -1),
}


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

    from duplexlm.train.finetune import ENGLISH, finetune
    from duplexlm.train.plan import Options

    options = Options(**{field.name: getattr(args, field.name) for field in fields(Options)})
    try:
        stages = finetune(options, listing.recordings, skip, _english_speech)
    except torch.OutOfMemoryError as error:
        raise DuplexError(
            f"{args.device}: out of memory. Try a smaller --batch, --lora, or --fsdp."
        ) from error
    except OSError as error:
        raise DuplexError(
            f"{args.output}: {gist(error)}. Check the disk's space, and run this again."
        ) from error
    if stages:
        english = stages.pop(ENGLISH, None)
        _report("On held-out calls", stages.values())
        if english:
            _report("On real English, by sound", [english])
    if is_main:
        left_out = f" It skipped {len(skipped)} bad file(s), named above." * bool(skipped)
        console.print(plain(f"Wrote {args.output}.{left_out} Use it with --model {args.output}"))
    return 0


def _english_speech() -> list["Said"]:
    """Real turns and backchannels of the bench's, by speakers whom no shipped model trained on."""
    from duplexlm.bench.manifest import SHIPPED, read_manifest
    from duplexlm.bench.probe import scenes_of, steps_of
    from duplexlm.train.preparation import Said

    turns = steps_of(scene for name in _SHORT_TURNS for scene in scenes_of(name))
    overlaps = steps_of((s for s in read_manifest(SHIPPED) if s.split == "test"), "backchannel")
    real = {(step.audio, step.start): step for step in overlaps if step.origin == "real"}
    hums = list(real.values())[:_BACKCHANNELS]
    clips = ((step.read(), step.kind == "turn") for step in turns + hums)
    return [Said(clip.audio, clip.speech, is_turn) for clip, is_turn in clips]


def _report(title: str, stages: Iterable[dict[str, dict[str, float]]]) -> None:
    """Losses are shown only for a stage that has no other figures."""
    columns = (Column(heading, justify="right") for heading in ("Before", "After"))
    table, worse = Table(title, *columns, box=box.SIMPLE_HEAD, pad_edge=False), []
    for figures in stages:
        before, after = figures["before"], figures["after"]
        names = [name for name in _FIGURES if name in before | after]
        for name in names or after:
            label, total, better = _FIGURES.get(name, (name.capitalize(), "", 0))
            table.add_row(label, _cell(before, name, total), _cell(after, name, total))
            if name in before and name in after and (after[name] - before[name]) * better < 0:
                worse.append(label.lower())
    console.print(table)
    if worse:
        advice = "Few cases say little: compare the two models with `duplexlm bench`."
        console.print(plain(f"Worse than before: {', '.join(worse)}. {advice}"))


def _cell(figures: dict[str, float], name: str, total: str) -> str:
    if (figure := figures.get(name)) is None or figures.get(total) == 0:
        return "-"
    if total:
        return f"{figure / figures[total]:.0%} ({figure}/{figures[total]})"
    return f"{figure:.3f}" if isinstance(figure, float) else str(figure)
