"""The commands and their flags."""

import argparse
from collections.abc import Callable
from importlib.metadata import version

from duplexlm import _defaults
from duplexlm.cli import bench_flags, serve_flags, speed_flags, training_flags, values


def _add_network_flags(add: Callable[..., object]) -> None:
    add("--model", default=_defaults.MODEL, metavar="NAME|PATH", help="default: %(default)s")
    add(
        "--voice",
        default=_defaults.VOICE,
        help="`native`, `native:male`, `piper`, `piper:NAME`, `kokoro:NAME` or a Piper .onnx file; "
        "for PersonaPlex, a recording or one of its voices; default: `native` if the model has a "
        "voice in its language, else Piper's",
    )
    add("--pronunciations", metavar="FILE", help="a TOML file of words and how to say them")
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
        help="a hub name or folder, an OpenAI-compatible base URL, `story` or `none`; "
        f"default: {'`story` for turns, else ' * bench}"
        + llm.replace("auto", "a small one that has the model's language"),
    )
    add("--llm-model", metavar="NAME", help="the model to ask for at that URL")
    add(
        "--llm-options",
        type=values.json_object,
        metavar="JSON",
        help='more fields for each request to that URL, such as {"reasoning_effort": "low"}',
    )
    add(
        "--llm-reasoning",
        choices=["marked", "first"],
        help="`first` if every reply begins with reasoning that has only a closing tag",
    )
    if not bench:
        add("--instructions", metavar="TEXT", help="the LLM's role, and PersonaPlex's")
        add(
            "--mcp",
            action="append",
            default=[],
            metavar="URL|COMMAND|FILE.json",
            help="offer the LLM this MCP server's tools, or an `mcpServers` file's; repeatable",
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
        add(
            "--guesses",
            choices=["on", "off"],
            help="whether to ask the LLM before the turn is surely over; default: on",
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
    add("--speed", type=values.speed, metavar="0.5..2", help="the speaking rate; default: 1")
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

    def command(name: str, about: str, *parents: argparse.ArgumentParser) -> Callable[..., object]:
        return commands.add_parser(
            name, parents=parents, help=about, description=about
        ).add_argument

    add = command("run", "answer a recording, or each recording in a folder", _model_flags())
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

    add = command("talk", "talk through the microphone", _model_flags())
    add("--list-devices", action="store_true", help="list microphones and speakers, and exit")
    add("--input-device", metavar="NUMBER|NAME", help="the microphone; part of its name will do")
    add("--output-device", metavar="NUMBER|NAME", help="the speaker")
    add("--no-echo-cancellation", action="store_true", help="for headphones")
    add("--record", metavar="FILE.wav", help="save both sides: the model left, you right")

    add = command(
        "bench",
        "score turn-taking beside silence timers, answers, and the voice",
        _model_flags(bench=True),
    )
    bench_flags.add_flags(add)
    add = command("fdb", "answer a folder of Full-Duplex-Bench v1 or v1.5 in place", _model_flags())
    add("folder", metavar="FOLDER", help="the benchmark, a subset or one sample")
    add("--overwrite", action="store_true", help="replace outputs that exist; default: resume")
    _add_delay_flag(add)

    add = command("turnbench", "write a predictions file for TurnBench", _model_flags(llm="none"))
    add("input", metavar="IN", help="its Parquet shards, or stereo recordings named by their ids")
    add("-o", "--output", metavar="FILE.json", required=True)
    _add_delay_flag(add)

    about = "serve a web page, Moshi's protocol, and OpenAI Realtime and Live"
    serve_flags.add_flags(command("serve", about, _model_flags()))
    add = command("speed", "time the tick, and find how many conversations this machine can hold")
    _add_network_flags(add)
    speed_flags.add_flags(add)
    add = command("check", "name the bad files of a corpus, and describe it")
    training_flags.add_corpus_flags(add)
    training_flags.add_finetune_flags(command("finetune", "train on stereo recordings"))
    add = command("export", "write a Moshi-shaped model in Kyutai's layout")
    training_flags.add_export_flags(add)
    return parser


def _add_delay_flag(add: Callable[..., object]) -> None:
    about = "fix the background's simulated delay, so that a run repeats exactly"
    add("--llm-delay", type=values.seconds, metavar="S", help=about)
