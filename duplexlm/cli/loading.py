import hashlib
import json
from argparse import Namespace
from importlib.metadata import version
from typing import Any

import duplexlm
from duplexlm.cli.terminal import errors


def parts(args: Namespace) -> dict[str, Any]:
    """The flags that every command passes to `load`."""
    names = ("voice", "asr", "llm", "llm_model", "device", "precision")
    # Results that were stored without these stay valid.
    later = ("floor", "temperature", "pronunciations", "llm_options", "llm_reasoning")
    given = (name for name in later if getattr(args, name, None) is not None)
    return {name: getattr(args, name) for name in (*names, *given)}


def manner(args: Namespace) -> dict[str, Any]:
    """The flags that every command passes to `Model.conversation`."""
    always = {
        "seed": args.seed,
        "patience": args.patience,
        "backchannels": args.backchannels == "on",
    }
    always |= {"guesses": False} if getattr(args, "guesses", None) == "off" else {}
    given = {name: getattr(args, name, None) for name in ("name", "listening", "speak_up", "speed")}
    return always | {name: value for name, value in given.items() if value}


def described(args: Namespace) -> dict[str, Any]:
    """Everything that a stored result depends on."""
    from duplexlm.bench.catalog import SystemCatalog

    others = {name: getattr(args, name) for name in ("say", "instructions", "llm_delay")}
    settings = SystemCatalog(parts(args), manner(args) | others).settings(args.model)
    # These may hold passwords.
    options = [settings.pop("llm_options")] if "llm_options" in settings else []
    private = json.dumps([settings.pop("llm"), args.mcp, *options]).encode()
    return settings | {"llm": hashlib.sha256(private).hexdigest(), "version": version("duplexlm")}


def load_model(args: Namespace) -> "duplexlm.Model":
    errors.print("Loading the models ...", style="dim")
    return duplexlm.load(args.model, mcp=args.mcp, **parts(args))


def open_conversation(
    model: "duplexlm.Model", args: Namespace, **timing: Any
) -> "duplexlm.Conversation":
    return model.conversation(
        say=args.say, instructions=args.instructions, **manner(args), **timing
    )
