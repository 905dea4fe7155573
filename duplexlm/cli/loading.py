from argparse import Namespace
from typing import Any

import duplexlm
from duplexlm.cli.terminal import errors


def parts(args: Namespace) -> dict[str, Any]:
    """The flags that every command passes to `load`."""
    names = ("voice", "asr", "llm", "llm_model", "device", "precision")
    return {name: getattr(args, name) for name in names}


def manner(args: Namespace) -> dict[str, Any]:
    """The flags that every command passes to `Model.conversation`."""
    return {"seed": args.seed, "patience": args.patience, "backchannels": args.backchannels == "on"}


def load_model(args: Namespace) -> "duplexlm.Model":
    errors.print("Loading the models ...", style="dim")
    return duplexlm.load(args.model, mcp=args.mcp, **parts(args))


def open_conversation(
    model: "duplexlm.Model", args: Namespace, **timing: Any
) -> "duplexlm.Conversation":
    return model.conversation(
        say=args.say, instructions=args.instructions, **manner(args), **timing
    )
