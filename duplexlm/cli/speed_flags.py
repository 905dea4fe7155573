"""The flags of `speed`."""

from collections.abc import Callable

from duplexlm.cli import values


def add_flags(add: Callable[..., object]) -> None:
    add("--asr", default="auto", help="as for `run`")
    add("--llm", default="story", help="as for `run`; default: `story`, which costs nothing")
    add("--llm-model", metavar="NAME", help="as for `run`")
    add(
        "--conversations",
        type=values.conversations,
        nargs="+",
        default=[1, 2, 4, 8, 16, 32, 64],
        metavar="N",
        help="batch sizes, up to the first that runs late; default: 1, 2, 4 and so on to 64",
    )
    add(
        "--doing",
        nargs="+",
        choices=["listening", "speaking", "conversing"],
        default=["listening", "speaking"],
        metavar="WHAT",
        help="of: %(choices)s; default: the first two",
    )
    add(
        "--seconds",
        type=values.seconds,
        default=10,
        metavar="S",
        help="per figure; default: 10",
    )
    add(
        "--minutes",
        type=values.minutes,
        metavar="N",
        help="also compare minute N of a conversation with minute 3",
    )
    add("--no-peers", action="store_true", help="leave out moshi, transformers and rustymimi")
    add("--int8", action="store_true", help="8-bit weights, where --model names a config")
    add("-o", "--output", metavar="FILE.json", help="also save the figures")
