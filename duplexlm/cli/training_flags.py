"""The flags of `check`, `finetune` and `export`."""

from collections.abc import Callable

from duplexlm import _defaults
from duplexlm.cli import values


def add_corpus_flags(add: Callable[..., object]) -> None:
    add("corpus", metavar="DIR", help="a folder of stereo recordings, or its JSONL manifest")
    add("--agent-channel", choices=["left", "right"], default="left", help="default: left")


def add_finetune_flags(add: Callable[..., object]) -> None:
    add_corpus_flags(add)
    add("-o", "--output", metavar="OUT", required=True, help="a new folder, or a run to resume")
    add("--model", metavar="NAME|PATH", help="to start from; default: mini, or mini-de for German")
    add("--language", metavar="CODE", help="of the corpus, such as de; default: the model's")
    add(
        "--speaker",
        action="append",
        metavar="NAME",
        help="learn the voice of `all` agents, of those in a folder or matching a pattern, or of a "
        "transcript's `agent`; repeat it for several voices; default: keep the present voice",
    )
    add("--steps", type=values.steps, metavar="N", help="of each stage; default: the config's")
    add("--batch", type=values.batch, metavar="N", help="over all processes; default: the config's")
    add("--config", metavar="NAME|FILE.toml", help="settings, and a shape such as `medium`")
    add("--from-scratch", action="store_true", help="start from random weights")
    add(
        "--lora",
        type=values.rank,
        metavar="RANK",
        help="0 trains all weights; default: the config's",
    )
    add("--heads", action="store_true", help="give a Moshi-shaped model action and DELEGATE heads")
    add("--tokenizer", metavar="keep|new|FILE", help="default: new if the language changes")
    add(
        "--exchanges",
        metavar="FILE.jsonl",
        help="text examples of small talk and of what to delegate",
    )
    add("--words", metavar="FILE.toml", help="its own phrases; default: those of the language")
    add("--asr", help="makes missing transcripts; default: Whisper base for English, else small")
    add("--aligner", default=_defaults.ALIGNER, help="times transcripts; default: %(default)s")
    add("--device", default="auto", help="auto (default), cpu, cuda, cuda:N or mps")
    add(
        "--precision",
        choices=["fast", "exact"],
        default=_defaults.PRECISION,
        help="fast (default) mixes in bfloat16 where the hardware has it",
    )
    add(
        "--fsdp", action="store_true", help="under torchrun, shard the model in place of copying it"
    )
    add("--seed", type=values.seed, metavar="N", help="default: the config's")


def add_export_flags(add: Callable[..., object]) -> None:
    add("model", metavar="MODEL", help="a Moshi-shaped model's folder or name")
    add("-o", "--output", metavar="OUT", required=True, help="a new folder")
