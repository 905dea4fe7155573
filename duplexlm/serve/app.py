"""The routes, who may use them, and the server that listens."""

import hmac
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from ipaddress import ip_address
from pathlib import Path
from urllib.parse import urlsplit

import uvicorn
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.applications import Starlette
from starlette.requests import HTTPConnection, Request
from starlette.responses import FileResponse, JSONResponse, Response
from starlette.routing import Route, WebSocketRoute
from starlette.websockets import WebSocket

from duplexlm._errors import DuplexError, gist
from duplexlm.serve.config import MESSAGE_BYTES, PING_S, ServerConfig
from duplexlm.serve.live import LiveConnection
from duplexlm.serve.moshi import MoshiConnection
from duplexlm.serve.realtime.connection import RealtimeConnection
from duplexlm.serve.scheduler import Scheduler

_PROTOCOLS = {
    "/api/chat": MoshiConnection,
    "/v1/realtime": RealtimeConnection,
    "/v1/live/sessions": LiveConnection,
}
_CLOSING_S = 3
_PAGE = Path(__file__).with_name("page")
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}
# A browser cannot set a header on a WebSocket, so OpenAI's clients put the key in a subprotocol.
_KEY_PREFIX = "openai-insecure-api-key."
_REFUSALS = {
    "origin": (403, "Pages from this origin may not connect. Start with --allow-origin."),
    "token": (401, "The token is missing or wrong. Send it as `Authorization: Bearer TOKEN`."),
    "loading": (503, "The model is still loading. Try again shortly."),
    "draining": (503, "The server is stopping. Try another."),
    "full": (503, "Every slot is in use. Try again shortly."),
}


def _make_app(scheduler: Scheduler) -> Starlette:
    files = {f"/{path.name}": path for path in _PAGE.iterdir()} | {"/": _PAGE / "index.html"}
    return Starlette(
        routes=[
            Route("/health", partial(_health, scheduler)),
            Route("/metrics", partial(_metrics, scheduler)),
            *(Route(route, partial(_file, path)) for route, path in files.items()),
            *(WebSocketRoute(route, partial(_call, scheduler, route)) for route in _PROTOCOLS),
        ]
    )


async def _health(scheduler: Scheduler, request: Request) -> Response:
    content = {
        "status": scheduler.status,
        "free_slots": scheduler.free_slots,
        "slots": scheduler.config.slots,
        "authorized": _has_token(request, scheduler.config),
    }
    return JSONResponse(
        content, 200 if scheduler.status == "ready" else 503, {"Cache-Control": "no-store"}
    )


async def _metrics(scheduler: Scheduler, request: Request) -> Response:
    if not _has_token(request, scheduler.config):
        return _refusal("token")
    return Response(generate_latest(scheduler.metrics.registry), media_type=CONTENT_TYPE_LATEST)


async def _file(path: Path, _: Request) -> Response:
    return FileResponse(path, headers=_PAGE_HEADERS, media_type=_MEDIA_TYPES[path.suffix])


async def _call(scheduler: Scheduler, route: str, socket: WebSocket) -> None:
    if reason := _take_slot(scheduler, socket):
        scheduler.metrics.refused.labels(reason).inc()
        await socket.send_denial_response(_refusal(reason))
        return
    try:
        offered = socket.scope["subprotocols"]
        await socket.accept(next((name for name in offered if name in ("realtime", "live")), None))
    except BaseException:
        scheduler.free_slot()
        raise
    scheduler.metrics.calls.labels(route).inc()
    await _PROTOCOLS[route](socket, scheduler).run()


def _take_slot(scheduler: Scheduler, socket: WebSocket) -> str | None:
    """Returns the reason if the caller cannot have one."""
    if not _origin_is_allowed(socket, scheduler.config):
        return "origin"
    if not _has_token(socket, scheduler.config):
        return "token"
    if scheduler.take_slot():
        return None
    return "full" if scheduler.status == "ready" else scheduler.status


def _refusal(reason: str) -> Response:
    status, message = _REFUSALS[reason]
    headers = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "2"}}.get(status)
    return JSONResponse({"error": {"code": reason, "message": message}}, status, headers)


def _has_token(request: HTTPConnection, config: ServerConfig) -> bool:
    if not config.token:
        return True
    scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
    offered = [
        bearer.strip() if scheme.lower() == "bearer" else "",
        request.query_params.get("token", ""),
        *(
            name.removeprefix(_KEY_PREFIX)
            for name in request.scope.get("subprotocols", ())
            if name.startswith(_KEY_PREFIX)
        ),
    ]
    return any(hmac.compare_digest(each.encode(), config.token.encode()) for each in offered)


def _origin_is_allowed(request: HTTPConnection, config: ServerConfig) -> bool:
    """Any page can open a WebSocket to any address, so the server has to check whose it is."""
    origin = request.headers.get("origin", "").lower()
    if not origin or origin in config.origins or "*" in config.origins:
        return True
    try:
        page = urlsplit(origin)
    except ValueError:
        return False
    # A stranger can point a name of their own at us. They lack the token and the certificate.
    name_is_ours = config.token or request.scope["scheme"] == "wss" or _is_fixed(page.hostname)
    return page.netloc == request.headers.get("host", "").lower() and bool(name_is_ours)


def _is_fixed(host: str | None) -> bool:
    try:
        return host == "localhost" or bool(ip_address(host or ""))
    except ValueError:
        return False


@contextmanager
def listening(
    scheduler: Scheduler,
    host: str,
    port: int,
    certificate: str | None = None,
    key: str | None = None,
) -> Iterator[str]:
    """Yields the page's address. Uvicorn has a thread, to answer while the model loads."""
    config = uvicorn.Config(
        _make_app(scheduler),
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
