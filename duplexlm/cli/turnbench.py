"""`duplexlm turnbench`: write a predictions file for TurnBench."""

import json
from argparse import Namespace
from functools import partial
from pathlib import Path
from typing import Any

from duplexlm._errors import DuplexError
from duplexlm._files import atomic, cache_folder
from duplexlm.bench.harnesses.turnbench import predict, read_dialogues
from duplexlm.cli.loading import described, load_model, open_conversation
from duplexlm.cli.plan import audio_files, check_writable
from duplexlm.cli.terminal import complain, console, plain, progress_bar


def main(args: Namespace) -> int:
    source, output = Path(args.input), Path(args.output)
    if not source.exists():
        raise DuplexError(f"{source}: no such file or folder. Check the path.")
    if output.suffix.lower() != ".json" or output.is_dir():
        raise DuplexError(f"{output}: the output is a JSON file. End its name in .json.")
    check_writable(output.parent)
    paths = [source]
    if source.is_dir():
        paths = sorted(source.rglob("[!.]*.parquet")) or audio_files(source)
    predictions: dict[str, dict[str, Any]] = {}
    settings, cache, faults = described(args), cache_folder() / "turnbench-v1", 0
    with load_model(args) as model, progress_bar() as progress:
        opening = partial(open_conversation, model, args, llm_delay=args.llm_delay)
        for path in progress.track(paths, description="Listening"):
            try:
                for dialogue in read_dialogues(path):
                    if dialogue.id in predictions:
                        raise DuplexError(f"{path}: repeats the id {dialogue.id}. Remove one.")
                    predictions[dialogue.id] = predict(dialogue, opening, settings, cache)
            except DuplexError as error:
                complain(str(error))
                faults += 1
    if faults:
        raise DuplexError(f"{output}: not written, since it must be whole. Mend those, and resume.")
    with atomic(output) as temporary:
        content = {"schema_version": 1, "predictions": list(predictions.values())}
        temporary.write_text(json.dumps(content), encoding="utf-8")
    console.print(plain(f"Wrote {output}, with {len(predictions)} conversations"))
    return 0
