"""The flags of `serve`."""

from collections.abc import Callable

from duplexlm import _defaults
from duplexlm.cli import values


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
    for flag, kind, default, meaning in [
        ("--idle-seconds", values.seconds, _defaults.IDLE_S, "hang up on a silent client"),
        ("--drain-seconds", values.seconds, 25, "how long calls may go on after SIGTERM"),
        ("--client-wait", values.wait, _defaults.CLIENT_WAIT_S, "how long Live clients may think"),
    ]:
        add(flag, type=kind, default=default, metavar="S", help=f"{meaning}; default: {default:g}")
