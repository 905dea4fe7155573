"""The flags of `bench`."""

from collections.abc import Callable

from duplexlm import _defaults
from duplexlm.cli import values


def add_flags(add: Callable[..., object]) -> None:
    add(
        "scenes",
        metavar="SCENES",
        nargs="?",
        help="a .json manifest, a stereo call, or a folder of calls; default: the shipped set. "
        "Or a server's URL, to score it on that set",
    )
    add("-o", "--output", metavar="FOLDER", default="bench", help="default: %(default)s")
    add(
        "--suites",
        nargs="+",
        choices=_defaults.SUITES + _defaults.CONDUCT_SUITES,
        metavar="SUITE",
        help="of: %(choices)s; default: the first five, or `turns` alone if SCENES are given",
    )
    add(
        "--systems",
        nargs="+",
        metavar="SYSTEM",
        help="checkpoints, servers' URLs, silero, smart-turn, silent, always, metronome (default: "
        "--model and all of those), pipecat, pipecat-duplexlm",
    )
    add(
        "--lines",
        nargs="+",
        choices=_defaults.LINES,
        default=_defaults.LINES,
        metavar="LINE",
        help="default, all of: %(choices)s",
    )
    add(
        "--limit",
        type=values.limit,
        default=10,
        metavar="N|all",
        help="conversations per line, or of each kind; default: %(default)s",
    )
    add("--split", choices=["test", "tune"], default="test", help="whose speech; default: test")
    add("--no-curve", action="store_true", help="skip the runs at other settings of patience")
    add("--agent-channel", choices=["left", "right"], default="left", help="in your own calls")
    add(
        "--llm-delay",
        type=values.seconds,
        default=0.5,
        metavar="S",
        help="the LLM's simulated delay; default: %(default)s",
    )
