"""Uvicorn on a thread of its own, so that it answers while the model loads and steps."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn

from duplexlm._errors import DuplexError, gist
from duplexlm.serve.app import make_app
from duplexlm.serve.hub import Hub
from duplexlm.serve.settings import MESSAGE_BYTES, PING_S

_CLOSING_S = 3


@contextmanager
def listening(
    hub: Hub, host: str, port: int, certificate: str | None = None, key: str | None = None
) -> Iterator[str]:
    """Yields the page's address."""
    config = uvicorn.Config(
        make_app(hub),
        ws="websockets-sansio",
        ws_max_size=MESSAGE_BYTES,
        ws_ping_interval=PING_S,
        ws_ping_timeout=PING_S,
        ws_per_message_deflate=False,
        lifespan="off",
        log_config=None,
        log_level="error",  # An access log would hold tokens and roles.
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=_CLOSING_S,
        ssl_certfile=certificate,
        ssl_keyfile=key,
    )
    try:
        config.load()
    except OSError as error:
        raise DuplexError(
            f"{certificate}: not usable with {key or 'the key in it'} ({gist(error)}). Give "
            "--tls-cert and --tls-key a certificate and its key, both in PEM."
        ) from error
    server = uvicorn.Server(config)
    with _bound(host, port) as bound:
        thread = threading.Thread(target=server.run, args=([bound],), daemon=True)
        thread.start()
        name = f"[{host}]" if ":" in host else host
        try:
            yield f"http{'s' * bool(certificate)}://{name}:{bound.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join(2 * _CLOSING_S)


def _bound(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        bound = socket.create_server((host, port), family=family)
    except (OSError, UnicodeError, TypeError) as error:
        cause = (getattr(error, "strerror", None) or gist(error)).partition(" (")[0]
        raise DuplexError(f"{host}:{port}: {cause}. Give another --host or --port.") from error
    # Accepted sockets inherit this. Without it, small messages wait 40 ms for each other.
    bound.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return bound
