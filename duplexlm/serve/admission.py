"""Who may connect, how often, and for how long without a request."""

import asyncio
import hmac
import time
from ipaddress import ip_address
from typing import Any
from urllib.parse import urlsplit

from starlette.requests import HTTPConnection, Request
from uvicorn.protocols.http.h11_impl import H11Protocol

from duplexlm.serve import config
from duplexlm.serve.config import ServerConfig

# A browser cannot set a header on a WebSocket, so OpenAI's clients put the key in a subprotocol.
_KEY_PREFIX = "openai-insecure-api-key."
_MOST_ADDRESSES = 10_000


def has_token(request: HTTPConnection, server: ServerConfig) -> bool:
    if not server.token:
        return True
    scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
    offered = [
        bearer if scheme.lower() == "bearer" else "",
        request.query_params.get("token", ""),
        *(
            name.removeprefix(_KEY_PREFIX)
            for name in request.scope.get("subprotocols", ())
            if name.startswith(_KEY_PREFIX)
        ),
    ]
    token = server.token.encode()
    return any(hmac.compare_digest(each.strip().encode(), token) for each in offered)


def origin_is_allowed(request: HTTPConnection, server: ServerConfig) -> bool:
    """Any page can open a WebSocket to any address, so the server has to check whose it is."""
    origin = request.headers.get("origin", "").lower()
    if not origin or origin in server.origins or "*" in server.origins:
        return True
    try:
        page = urlsplit(origin)
    except ValueError:
        return False
    # A stranger can point a name of their own at us. They lack the token and the certificate.
    is_secure = server.token or request.scope["scheme"] in ("wss", "https")
    name_is_ours = bool(is_secure) or _is_fixed(page.hostname)
    return name_is_ours and page.netloc == request.headers.get("host", "").lower()


async def short_body(request: Request) -> bytes | None:
    """None if it is past the limit."""
    body = b""
    async for piece in request.stream():
        if len(body := body + piece) > config.BODY_BYTES:
            return None
    return body


class Pacer:
    """Spaces out what each address does, after a burst, so that a flood costs the ticks little."""

    def __init__(self, per_s: float, burst: int) -> None:
        self._gap_s, self._burst_s = 1 / per_s, burst / per_s
        self._due: dict[str, float] = {}

    def delay(self, address: str, now: float) -> float | None:
        """The seconds until its turn, or None if they are too many."""
        earliest = now - self._burst_s
        due = max(self._due.get(address, earliest), earliest) + self._gap_s
        if due - now > config.LONGEST_TURN_S:
            return None
        self._due.pop(address, None)
        self._due[address] = due
        if len(self._due) > _MOST_ADDRESSES:
            del self._due[next(iter(self._due))]
        return max(0, due - now)


class HttpProtocol(H11Protocol):
    """Uvicorn's own would read at any pace, and wait for a first request for ever."""

    def __init__(self, pacer: Pacer, **options: Any) -> None:
        super().__init__(**options)
        self._pacer, self._has_begun = pacer, False

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._expiry = self.loop.call_later(config.REQUEST_S, self._expire)

    def data_received(self, data: bytes) -> None:
        if self._has_begun:
            return super().data_received(data)
        self._has_begun = True
        delay = self._pacer.delay(self.client[0] if self.client else "", time.monotonic())
        if delay is None:
            return self.transport.abort()
        self.transport.pause_reading()
        self.loop.call_later(delay, self._go_on, data)

    def on_response_complete(self) -> None:
        self._expiry.cancel()
        self._expiry = self.loop.call_later(config.REQUEST_S, self._expire)
        super().on_response_complete()

    def send_400_response(self, msg: str) -> None:
        super().send_400_response(
            f"The request is not HTTP, or its address and headers take over {config.HEAD_BYTES} "
            "bytes. If it has a text_prompt, shorten that.\n"
        )

    def _go_on(self, data: bytes) -> None:
        if not self.transport.is_closing():
            self.transport.resume_reading()
            super().data_received(data)

    def _expire(self) -> None:
        is_answering = self.cycle and not self.cycle.more_body and not self.cycle.response_complete
        if self in self.connections and not is_answering:  # A WebSocket has left that set.
            self.transport.close()


def _is_fixed(host: str | None) -> bool:
    try:
        return host == "localhost" or bool(ip_address(host or ""))
    except ValueError:
        return False
