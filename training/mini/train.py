"""Train `mini` on what `data` built. Run it again to go on where it stopped."""

import argparse
import subprocess
import sys
from pathlib import Path

from duplexlm._files import copy_file
from duplexlm.addressee import files as attention
from duplexlm.model.policy_config import POLICY_FILE
from duplexlm.model.source import CONFIG, TOKENIZER, WEIGHTS, locate
from duplexlm.tts.native.files import copy_voice

_CONTINUED = Path(__file__).with_name("continued.toml")


def _run(module: str, *arguments: object) -> None:
    if failure := subprocess.run([sys.executable, "-m", module, *map(str, arguments)]).returncode:
        sys.exit(failure)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pack", type=Path)
    parser.add_argument("work", type=Path, help="receives mini/")
    parser.add_argument("--from-scratch", action="store_true", help="and not from format-4")
    args = parser.parse_args()
    base, exchanges = args.work / "base", args.work / "exchanges.jsonl"
    if not (attention.has_attention(base) and attention.read_part(base, "completion")):
        _run("training.mini.encoder", args.pack, exchanges, base)
    copy_voice(shipped := locate("mini"), base)
    copy_file(shipped / POLICY_FILE, base / POLICY_FILE)
    for name in (CONFIG, TOKENIZER, WEIGHTS):
        copy_file(shipped / "format-4" / name, base / name)
    start = ["mini", "--from-scratch"] if args.from_scratch else [_CONTINUED]
    _run(
        "duplexlm", "finetune", args.work / "train", "-o", args.work / "mini", "--model", base,
        "--exchanges", exchanges, "--config", *start,
    )  # fmt: skip


if __name__ == "__main__":
    main()
