"""Another way to call `duplexlm finetune`, under the flags that older scripts use."""

import argparse
import sys

from duplexlm.cli.main import main as duplexlm


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("corpus", "out", "--exchanges", "--start-from"):
        parser.add_argument(name)
    parser.add_argument("--config", default="mini")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--bfloat16", action="store_true")
    args = parser.parse_args()
    flags = ["--config", args.config, "--device", args.device, "--tokenizer", "new"]
    flags += ["--precision", "fast" if args.bfloat16 else "exact"]
    flags += ["--model", args.start_from] if args.start_from else ["--from-scratch"]
    flags += ["--exchanges", args.exchanges] if args.exchanges else []
    sys.exit(duplexlm(["finetune", args.corpus, "-o", args.out, *flags]))


if __name__ == "__main__":
    main()
