from argparse import Namespace

import duplexlm
from duplexlm.cli.terminal import errors


def load_model(args: Namespace) -> "duplexlm.Model":
    errors.print("Loading the models ...", style="dim")
    return duplexlm.load(
        args.model,
        voice=args.voice,
        asr=args.asr,
        llm=args.llm,
        llm_model=args.llm_model,
        device=args.device,
    )
