"""Run a command, and turn errors into short messages."""

import io
import logging
import signal
import sys
from importlib import import_module

from duplexlm._errors import DuplexError
from duplexlm.cli.arguments import make_parser


def main(argv: list[str] | None = None) -> int:
    args = make_parser().parse_args(argv)
    from duplexlm.cli.terminal import Notices, complain  # `--help` does not wait for it.

    logger = logging.getLogger("duplexlm")
    logger.handlers, logger.propagate = [Notices()], False
    logger.setLevel(logging.INFO)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return int(import_module(f"duplexlm.cli.{args.command}").main(args))
    except DuplexError as error:
        complain(str(error))
        return 1
    except KeyboardInterrupt:
        return 130
