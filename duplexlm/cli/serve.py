"""`duplexlm serve`: hold conversations over the network."""

import gc
import os
import signal
import sys
from argparse import Namespace
from pathlib import Path

from duplexlm._errors import DuplexError
from duplexlm.cli.loading import load_model, manner
from duplexlm.cli.terminal import console, errors
from duplexlm.serve.app import listening
from duplexlm.serve.config import ServerConfig
from duplexlm.serve.scheduler import Scheduler

_LOOPBACK = ("localhost", "127.0.0.1", "::1")


def main(args: Namespace) -> int:
    scheduler = Scheduler(_config(args))
    with listening(scheduler, args.host, args.port, args.tls_cert, args.tls_key) as address:
        console.print(f"Listening on {address}")
        if args.host not in _LOOPBACK and not scheduler.config.token:
            errors.print(
                "Anyone who can reach this address can use it. See --token.", style="yellow"
            )
        with load_model(args) as model:
            gc.freeze()  # A full collection over PyTorch's objects takes longer than a tick.
            sys.setswitchinterval(0.001)  # The tick must not wait 5 ms for the network's thread.

            def stop(number: int, _: object) -> None:
                is_patient = number == signal.SIGTERM and scheduler.status != "draining"
                scheduler.drain(args.drain_seconds * is_patient)

            signal.signal(signal.SIGTERM, stop)
            signal.signal(signal.SIGINT, stop)
            scheduler.run(
                model, lambda: console.print(f"Ready. Talk to it at {address}", style="bold")
            )
    return 0


def _config(args: Namespace) -> ServerConfig:
    token = os.environ.get("DUPLEXLM_TOKEN") if args.token is None else args.token
    if token is not None and not (token.strip() and token.isascii() and token.isprintable()):
        raise DuplexError(
            "the token is empty or not plain ASCII. Set --token or DUPLEXLM_TOKEN anew."
        )
    if args.tls_key and not args.tls_cert:
        raise DuplexError(f"{args.tls_key}: a key needs its certificate. Give --tls-cert too.")
    if not args.idle_seconds:
        raise DuplexError("--idle-seconds 0 would end every call at once. Give more.")
    return ServerConfig(
        name=Path(args.model).name,
        options=manner(args) | {"instructions": args.instructions, "say": args.say},
        slots=args.max_conversations,
        idle_s=args.idle_seconds,
        client_wait_s=args.client_wait,
        token=token and token.strip(),
        origins=tuple(origin.lower().rstrip("/") for origin in args.allow_origin),
    )
