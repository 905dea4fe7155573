"""The commands and their flags."""

import argparse
from collections.abc import Callable
from importlib.metadata import version

from duplexlm import _defaults
from duplexlm.cli import training_flags, values


def _add_network_flags(add: Callable[..., object]) -> None:
    add("--model", default=_defaults.MODEL, metavar="NAME|PATH", help="default: %(default)s")
    add(
        "--voice",
        default=_defaults.VOICE,
        help="`native`, `piper`, or the .onnx file of any Piper voice; for PersonaPlex, a "
        "recording or one of its voices; default: `native` if the model has a voice",
    )
    add("--device", default="auto", help="auto (default), cpu, cuda, cuda:N or mps")
    add(
        "--precision",
        choices=["fast", "exact", "int8"],
        default=_defaults.PRECISION,
        help="fast (default) is 8 bits on a CPU and bfloat16 on CUDA; exact is float32; "
        "int8 halves a Moshi-shaped model",
    )
    add("--floor", metavar="MODEL", help="let this one, such as mini, steer a Moshi-shaped model")
    add(
        "--temperature",
        type=values.temperature,
        metavar="T",
        help="of a Moshi-shaped model; 0 is greedy",
    )


def _model_flags(bench: bool = False, llm: str = "auto") -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(add_help=False)
    add = parser.add_argument_group("model").add_argument
    _add_network_flags(add)
    add("--asr", default="auto", help="a Whisper name or folder; `auto` is base, or base.en")
    add(
        "--llm",
        default=None if bench else llm,
        help="a hub name or folder, an OpenAI-compatible URL ending in /v1, `story` or `none`; "
        f"default: {'`story` for turns, else ' * bench}"
        + llm.replace("auto", "a small one that has the model's language"),
    )
    add("--llm-model", metavar="NAME", help="the model to ask for at that URL")
    if not bench:
        add("--instructions", metavar="TEXT", help="the LLM's role, and PersonaPlex's")
        add(
            "--mcp",
            action="append",
            default=[],
            metavar="URL|COMMAND",
            help="offer the LLM this MCP server's tools; may be repeated",
        )
        add("--name", type=values.name, help="follow a group, and speak only when spoken to")
        add(
            "--listening",
            choices=["normal", "patient", "hold"],
            help="`patient` sits out pauses; `hold` waits until it is spoken to; default: normal",
        )
        add(
            "--speak-up",
            type=values.instruction,
            metavar="TEXT",
            help='when to cut in, such as "Warn me of any danger"',
        )
        add("--say", metavar="TEXT", help="open by saying this; otherwise it never speaks first")
    add("--seed", type=int, default=0, help="picks the model's own phrases; default: 0")
    add(
        "--patience",
        type=values.patience,
        default=_defaults.PATIENCE,
        metavar="0..1",
        help="lower answers sooner, higher cuts in less; default: %(default)s",
    )
    add(
        "--backchannels",
        choices=["on", "off"],
        default="on",
        help='whether it may say "yeah" during a long turn; default: on',
    )
    return parser


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="duplexlm", description="A speech model that listens while it speaks."
    )
    parser.add_argument("--version", action="version", version=f"duplexlm {version('duplexlm')}")
    commands = parser.add_subparsers(dest="command", required=True)

    about = "answer a recording, or each recording in a folder"
    add = commands.add_parser(
        "run", parents=[_model_flags()], help=about, description=about
    ).add_argument
    add(
        "input",
        metavar="IN",
        help="an audio file, a folder, or `sample` or `sample-de` for a shipped question",
    )
    add("-o", "--output", metavar="OUT", required=True, help="a .wav file or a folder")
    add(
        "--tail",
        type=values.seconds,
        metavar="S",
        help="silence to append; default: until the model has finished, 60 s at most",
    )
    _add_delay_flag(add)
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

    about = "score turn-taking beside silence timers, answers, and the voice"
    add = commands.add_parser(
        "bench", parents=[_model_flags(bench=True)], help=about, description=about
    ).add_argument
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
        help="checkpoints, servers' URLs, silero, smart-turn, silent, always, metronome; "
        "default: --model and all of those",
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
    about = "answer a folder of Full-Duplex-Bench v1 or v1.5 in place"
    add = commands.add_parser(
        "fdb", parents=[_model_flags()], help=about, description=about
    ).add_argument
    add("folder", metavar="FOLDER", help="the benchmark, a subset or one sample")
    add("--overwrite", action="store_true", help="replace outputs that exist; default: resume")
    _add_delay_flag(add)

    about = "write a predictions file for TurnBench"
    add = commands.add_parser(
        "turnbench", parents=[_model_flags(llm="none")], help=about, description=about
    ).add_argument
    add("input", metavar="IN", help="its Parquet shards, or stereo recordings named by their ids")
    add("-o", "--output", metavar="FILE.json", required=True)
    _add_delay_flag(add)

    about = "serve a web page, Moshi's protocol, and OpenAI Realtime and Live"
    serve = commands.add_parser("serve", parents=[_model_flags()], help=about, description=about)
    _add_serve_flags(serve.add_argument)
    about = "time the tick, and find how many conversations this machine can hold"
    _add_speed_flags(commands.add_parser("speed", help=about, description=about).add_argument)
    for name, about, add_flags in [
        (
            "check",
            "name the bad files of a corpus, and describe it",
            training_flags.add_corpus_flags,
        ),
        ("finetune", "train on stereo recordings", training_flags.add_finetune_flags),
        (
            "export",
            "write a Moshi-shaped model in Kyutai's layout",
            training_flags.add_export_flags,
        ),
    ]:
        add_flags(commands.add_parser(name, help=about, description=about).add_argument)
    return parser


def _add_delay_flag(add: Callable[..., object]) -> None:
    about = "fix the background's simulated delay, so that a run repeats exactly"
    add("--llm-delay", type=values.seconds, metavar="S", help=about)


def _add_serve_flags(add: Callable[..., object]) -> None:
    add("--host", default="127.0.0.1", help="default: %(default)s, which is this machine alone")
    add("--port", type=values.port, default=8998, help="default: %(default)s; 0 takes any free one")
    add(
        "--max-conversations",
        type=values.conversations,
        default=_defaults.SLOTS,
        metavar="N",
        help="refuse callers beyond these; `duplexlm speed` finds N; default: %(default)s",
    )
    add("--token", help="what callers must send; default: DUPLEXLM_TOKEN, or none")
    add("--tls-cert", metavar="FILE", help="serve HTTPS with this PEM certificate")
    add("--tls-key", metavar="FILE", help="its key, unless that is in the same file")
    add(
        "--allow-origin",
        action="append",
        default=[],
        metavar="URL",
        help="let pages from there connect; may be repeated",
    )
    for flag, kind, default, meaning in [
        (
            "--idle-seconds",
            values.seconds,
            _defaults.IDLE_S,
            "hang up on a silent client",
        ),
        ("--drain-seconds", values.seconds, 25, "how long calls may go on after SIGTERM"),
        (
            "--client-wait",
            values.wait,
            _defaults.CLIENT_WAIT_S,
            "how long Live clients may think",
        ),
    ]:
        add(flag, type=kind, default=default, metavar="S", help=f"{meaning}; default: {default:g}")


def _add_speed_flags(add: Callable[..., object]) -> None:
    _add_network_flags(add)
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
