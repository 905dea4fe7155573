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

_CONFIG = Path(__file__).with_name("transformer.toml")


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
    copy_voice(shipped := locate("mini"), base)
    copy_file(shipped / POLICY_FILE, base / POLICY_FILE)
    for name in (
        CONFIG,
        TOKENIZER,
        WEIGHTS,
    ):  # `finetune` needs a whole model, and takes no weights.
        copy_file(shipped / "format-4" / name, base / name)
    _run(
        "duplexlm", "finetune", args.work / "train", "-o", args.work / "mini", "--model", base,
        "--exchanges", exchanges, "--config", _CONFIG, "--from-scratch",
    )  # fmt: skip


if __name__ == "__main__":
    main()
