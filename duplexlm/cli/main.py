"""Parse the command line, and turn errors into short messages."""

import argparse
import io
import logging
import math
import signal
import sys
from importlib import import_module
from importlib.metadata import version

from duplexlm import _defaults
from duplexlm._errors import DuplexError
from duplexlm.cli.terminal import Notices, complain

_LONGEST_S = 86_400  # A 16-bit WAV file holds a little more.


def _seconds(text: str) -> float:
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0 <= seconds <= _LONGEST_S:
        raise argparse.ArgumentTypeError(f"'{text}' is not a number of seconds, 0 to {_LONGEST_S}")
    return seconds


def _model_flags() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(add_help=False)
    add = parser.add_argument_group("model").add_argument
    add("--model", default=_defaults.MODEL, metavar="NAME|PATH", help="default: %(default)s")
    add("--voice", default=_defaults.VOICE, help="`piper`, or the .onnx file of any Piper voice")
    add("--asr", default=_defaults.ASR, help="a Whisper name or folder; default: %(default)s")
    add(
        "--llm",
        default=_defaults.LLM,
        help="a hub name or folder, an OpenAI-compatible URL ending in /v1, or `none`; "
        "default: %(default)s",
    )
    add("--llm-model", metavar="NAME", help="the model to ask for at that URL")
    add("--device", default="auto", help="auto (default), cpu, cuda, cuda:N or mps")
    add("--say", metavar="TEXT", help="open by saying this; otherwise it never speaks first")
    add("--seed", type=int, default=0, help="picks the model's own phrases; default: 0")
    return parser


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="duplexlm", description="A speech model that listens while it speaks."
    )
    parser.add_argument("--version", action="version", version=f"duplexlm {version('duplexlm')}")
    commands = parser.add_subparsers(dest="command", required=True)

    about = "answer a recording, or each recording in a folder"
    add = commands.add_parser(
        "run", parents=[_model_flags()], help=about, description=about
    ).add_argument
    add("input", metavar="IN", help="an audio file, a folder, or `sample` for the shipped question")
    add("-o", "--output", metavar="OUT", required=True, help="a .wav file or a folder")
    add(
        "--tail",
        type=_seconds,
        metavar="S",
        help="silence to append; default: until the model has finished, 60 s at most",
    )
    add(
        "--llm-delay",
        type=_seconds,
        metavar="S",
        help="fix the background's simulated delay, so that a run repeats exactly",
    )
    add("--plot", action="store_true", help="also write a PNG timeline")

    about = "talk through the microphone"
    add = commands.add_parser(
        "talk", parents=[_model_flags()], help=about, description=about
    ).add_argument
    add("--list-devices", action="store_true", help="list microphones and speakers, and exit")
    add("--input-device", metavar="NUMBER|NAME", help="the microphone; part of its name will do")
    add("--output-device", metavar="NUMBER|NAME", help="the speaker")
    add("--no-echo-cancellation", action="store_true", help="for headphones")
    add("--record", metavar="FILE.wav", help="save both sides: the model left, you right")
    return parser


def main(argv: list[str] | None = None) -> int:
    args = _parser().parse_args(argv)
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
