"""Train `mini` from random weights on what `data` built. Run it again to resume."""

import argparse
import shutil
import subprocess
import sys
from pathlib import Path

from duplexlm.addressee import files as attention
from duplexlm.model.policy_config import POLICY_FILE
from duplexlm.model.source import CONFIG, TOKENIZER, WEIGHTS, locate
from duplexlm.tts.native import files as voice


def _run(module: str, *arguments: object) -> None:
    if failure := subprocess.run([sys.executable, "-m", module, *map(str, arguments)]).returncode:
        sys.exit(failure)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pack", type=Path)
    parser.add_argument("work", type=Path, help="receives mini/")
    args = parser.parse_args()
    base, exchanges = args.work / "base", args.work / "exchanges.jsonl"
    if not (attention.has_attention(base) and attention.read_part(base, "completion")):
        _run("training.mini.encoder", args.pack, exchanges, base)
    # `finetune` takes the voice and the encoder from a whole checkpoint, and none of its weights.
    for name in (CONFIG, TOKENIZER, WEIGHTS, POLICY_FILE, *voice.FILES):
        if not (base / name).exists():
            shutil.copy(locate("mini") / name, base)
    _run(
        "duplexlm", "finetune", args.work / "train", "-o", args.work / "mini", "--model", base,
        "--from-scratch", "--config", "mini", "--exchanges", exchanges,
    )  # fmt: skip


if __name__ == "__main__":
    main()
