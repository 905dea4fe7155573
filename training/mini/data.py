"""Build all that `mini` trains on. Run it again to go on where it stopped."""

import argparse
import os
import subprocess
import sys
from pathlib import Path

import torch

from duplexlm._device import has_bfloat16

_SCENES = {"train": 2000, "dev": 160}


def _together(*commands: list[object]) -> None:
    """Each is a module of this package with its arguments, and gets one thread."""
    env = os.environ | {"OMP_NUM_THREADS": "1"}
    running = [
        subprocess.Popen([sys.executable, "-m", f"training.mini.{name}", *map(str, rest)], env=env)
        for name, *rest in commands
    ]
    if failure := max(abs(process.wait()) for process in running):
        sys.exit(failure)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pack", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--processes", type=int, default=2, help="each takes about 4 GB")
    args = parser.parse_args()
    pack, work, count = args.pack, args.work, args.processes
    precision = ["--bfloat16"] * has_bfloat16(torch.device("cpu"))
    _together(
        ["synthetic", pack, work / "synthetic", *precision],
        ["replies", pack, work / "replies"],
        ["exchanges", pack, work / "exchanges.jsonl"],
    )
    for split, scenes in _SCENES.items():
        _together(
            *(["scenes", pack, work, split, scenes, "--share", n, count] for n in range(count))
        )


if __name__ == "__main__":
    main()
