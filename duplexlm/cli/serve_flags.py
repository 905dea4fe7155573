"""The flags of `serve`."""

from collections.abc import Callable
from pathlib import Path

from duplexlm import _defaults
from duplexlm.cli import values
from duplexlm.serve.config import SILENCE_S


def add_flags(add: Callable[..., object]) -> None:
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
    add(
        "--echo-cancellation",
        choices=["auto", "on", "off"],
        default="auto",
        help="default: auto, which starts it for a caller who sends the model's voice back",
    )
    add(
        "--twilio",
        metavar="URL",
        help="answer telephone calls; the server's public address; needs TWILIO_AUTH_TOKEN",
    )
    add("--record-calls", type=Path, metavar="DIR", help="keep each call's audio and transcript")
    for flag, kind, default, meaning in [
        ("--idle-seconds", values.seconds, _defaults.IDLE_S, "hang up on a silent client"),
        ("--silence-seconds", values.seconds, SILENCE_S, "prompt a silent telephone caller"),
        ("--drain-seconds", values.seconds, 25, "how long calls may go on after SIGTERM"),
        ("--client-wait", values.wait, _defaults.CLIENT_WAIT_S, "how long Live clients may think"),
    ]:
        add(flag, type=kind, default=default, metavar="S", help=f"{meaning}; default: {default:g}")
