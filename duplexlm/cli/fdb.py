"""`duplexlm fdb`: answer the samples of Full-Duplex-Bench in place."""

from argparse import Namespace
from collections import defaultdict
from pathlib import Path
from typing import Any

import soundfile
from rich import box
from rich.table import Table
from rich.text import Text

from duplexlm._audio import checked_length
from duplexlm._errors import DuplexError, gist
from duplexlm.bench.harnesses.fdb import Take, find_takes
from duplexlm.bench.harnesses.fdb_scores import NOTE, Figures, figures_of, means
from duplexlm.cli.loading import described, load_model, open_conversation
from duplexlm.cli.terminal import complain, console, errors, plain, progress_bar


def main(args: Namespace) -> int:
    takes, settings, sound = find_takes(Path(args.folder)), described(args), []
    for take in takes:
        try:
            checked_length(take.input)
            sound.append(take)
        except DuplexError as error:
            complain(str(error))
    missing = [take for take in sound if args.overwrite or not take.has_whole_output()]
    if len(missing) < len(sound):
        errors.print(f"Keeping {len(sound) - len(missing)} outputs that exist.", style="dim")
    failed = _answer(missing, args, settings) if missing else []
    all_scored = _report([take for take in sound if take not in failed], settings)
    return int(len(sound) < len(takes) or bool(failed) or not all_scored)


def _answer(takes: list[Take], args: Namespace, settings: dict[str, Any]) -> list[Take]:
    """Returns those that failed."""
    failed = []
    with load_model(args) as model, progress_bar() as progress:
        for take in progress.track(takes, description="Answering"):
            try:
                with open_conversation(model, args, llm_delay=args.llm_delay) as conversation:
                    take.answer(conversation, settings)
                continue
            except DuplexError as error:
                complain(str(error))
            except (OSError, soundfile.SoundFileError) as error:
                complain(f"{take.output}: not written ({gist(error)}). Check the disk and folder.")
            failed.append(take)
    return failed


def _report(takes: list[Take], settings: dict[str, Any]) -> bool:
    subsets: dict[str, list[Figures]] = defaultdict(list)
    foreign, all_scored = [], True
    for take in takes:
        if (words := take.words(settings)) is None:
            foreign.append(take.output)
        elif take.input.name == "input.wav":
            try:
                figures = figures_of(take, words)
                subsets[take.input.absolute().parents[1].name].append(figures)
            except DuplexError as error:
                complain(str(error))
                all_scored = False
    table = Table("Subset", "Measure", "Mean", "Samples", box=box.SIMPLE_HEAD, pad_edge=False)
    for subset, samples in subsets.items():
        for name, (mean, count) in means(samples).items():
            table.add_row(Text(plain(subset)), name, f"{mean:.3f}", f"{count} of {len(samples)}")
    if subsets:
        console.print(table, soft_wrap=False)
        console.print(NOTE)
    if foreign:
        complain(
            f"{foreign[0]}{f' and {len(foreign) - 1} more' * (len(foreign) > 1)}: made by another "
            "model, or from other settings or input, so kept and not scored. See --overwrite."
        )
    return all_scored and not foreign
