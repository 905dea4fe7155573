"""`duplexlm export`: write a Moshi-shaped model in Kyutai's layout."""

from argparse import Namespace
from pathlib import Path

from duplexlm.cli.terminal import console, plain
from duplexlm.model.source import find
from duplexlm.train.export import export


def main(args: Namespace) -> int:
    export(find(args.model), Path(args.output))
    console.print(plain(f"Wrote {args.output}"))
    return 0
