"""`duplexlm serve`: hold conversations over the network."""

import gc
import importlib
import os
import re
import signal
import sys
import tempfile
from argparse import Namespace
from pathlib import Path

from duplexlm._errors import DuplexError
from duplexlm.cli.loading import load_model, manner
from duplexlm.cli.terminal import console, errors
from duplexlm.serve.app import listening
from duplexlm.serve.config import ServerConfig, TelephoneConfig
from duplexlm.serve.scheduler import Scheduler

_LOOPBACK = ("localhost", "127.0.0.1", "::1")


def main(args: Namespace) -> int:
    scheduler = Scheduler(_config(args))
    with listening(scheduler, args.host, args.port, args.tls_cert, args.tls_key) as address:
        console.print(f"Listening on {address}")
        if (args.host not in _LOOPBACK or args.twilio) and not scheduler.config.token:
            errors.print(
                "Anyone who can reach this address can use it. See --token.", style="yellow"
            )
        with load_model(args) as model:
            scheduler.warm_up(model)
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
    echo = {"on": True, "off": False}.get(args.echo_cancellation)
    return ServerConfig(
        name=Path(args.model).name,
        options=manner(args)
        | {"instructions": args.instructions, "say": args.say, "echo_cancellation": echo},
        telephone=_telephone(args) if args.twilio else None,
        recordings=_writable(args.record_calls) if args.record_calls else None,
        slots=args.max_conversations,
        idle_s=args.idle_seconds,
        client_wait_s=args.client_wait,
        token=token and token.strip(),
        origins=tuple(origin.lower().rstrip("/") for origin in args.allow_origin),
    )


def _telephone(args: Namespace) -> TelephoneConfig:
    if not re.fullmatch(r"https://[A-Za-z0-9.-]+(:[0-9]{1,4})?(/[\w./-]*)?", args.twilio):
        raise DuplexError(
            f"--twilio {args.twilio}: give the address at which Twilio reaches this server, such "
            "as https://phone.example.com."
        )
    if not (auth_token := os.environ.get("TWILIO_AUTH_TOKEN", "").strip()):
        raise DuplexError("--twilio checks each call's signature. Set TWILIO_AUTH_TOKEN.")
    try:
        importlib.import_module("duplexlm.serve.twilio")
    except ImportError as error:
        raise DuplexError("--twilio needs an extra: pip install 'duplexlm[telephone]'.") from error
    return TelephoneConfig(
        url=args.twilio.rstrip("/").removesuffix("/twilio") + "/twilio",
        auth_token=auth_token,
        silence_s=args.silence_seconds,
        # The default embedded LLM cannot call tools, and would fail each request that offers one.
        offers_end_call="://" in (args.llm or "") or bool(args.mcp),
    )


def _writable(folder: Path) -> Path:
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise DuplexError(f"{folder}: {error.strerror}. Give --record-calls another.") from error
    return folder
