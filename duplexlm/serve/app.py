"""The routes."""

from functools import partial
from pathlib import Path

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, Response
from starlette.routing import Route, WebSocketRoute
from starlette.websockets import WebSocket

from duplexlm.serve.chat import Chat
from duplexlm.serve.connection import Connection
from duplexlm.serve.gate import has_token, origin_is_allowed
from duplexlm.serve.hub import Hub
from duplexlm.serve.live import Live
from duplexlm.serve.realtime.session import Realtime

_PROTOCOLS = {"/api/chat": Chat, "/v1/realtime": Realtime, "/v1/live/sessions": Live}
_PAGE = Path(__file__).with_name("page")
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}
_REFUSALS = {
    "origin": (403, "Pages from this origin may not connect. Start with --allow-origin."),
    "token": (401, "The token is missing or wrong. Send it as `Authorization: Bearer TOKEN`."),
    "loading": (503, "The model is still loading. Try again shortly."),
    "draining": (503, "The server is stopping. Try another."),
    "full": (503, "Every slot is in use. Try again shortly."),
}


def make_app(hub: Hub) -> Starlette:
    files = {f"/{path.name}": path for path in _PAGE.iterdir()} | {"/": _PAGE / "index.html"}
    return Starlette(
        routes=[
            Route("/health", partial(_health, hub)),
            Route("/metrics", partial(_metrics, hub)),
            *(Route(route, partial(_file, path)) for route, path in files.items()),
            *(WebSocketRoute(r, partial(_call, hub, r, kind)) for r, kind in _PROTOCOLS.items()),
        ]
    )


async def _health(hub: Hub, request: Request) -> Response:
    content = {
        "status": hub.status,
        "free_slots": hub.free_slots,
        "slots": hub.settings.slots,
        "authorized": has_token(request, hub.settings),
    }
    return JSONResponse(
        content, 200 if hub.status == "ready" else 503, {"Cache-Control": "no-store"}
    )


async def _metrics(hub: Hub, request: Request) -> Response:
    if not has_token(request, hub.settings):
        return _refusal("token")
    return Response(generate_latest(hub.metrics.registry), media_type=CONTENT_TYPE_LATEST)


async def _file(path: Path, _: Request) -> Response:
    return FileResponse(path, headers=_PAGE_HEADERS, media_type=_MEDIA_TYPES[path.suffix])


async def _call(hub: Hub, route: str, protocol: type[Connection], socket: WebSocket) -> None:
    if reason := _take_slot(hub, socket):
        hub.metrics.refused.labels(reason).inc()
        await socket.send_denial_response(_refusal(reason))
        return
    try:
        offered = socket.scope["subprotocols"]
        await socket.accept(next((name for name in offered if name in ("realtime", "live")), None))
    except BaseException:
        hub.free_slot()
        raise
    hub.metrics.calls.labels(route).inc()
    await protocol(socket, hub).run()


def _take_slot(hub: Hub, socket: WebSocket) -> str | None:
    """Returns the reason if the caller cannot have one."""
    if not origin_is_allowed(socket, hub.settings):
        return "origin"
    if not has_token(socket, hub.settings):
        return "token"
    if hub.take_slot():
        return None
    return "full" if hub.status == "ready" else hub.status


def _refusal(reason: str) -> Response:
    status, message = _REFUSALS[reason]
    headers = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "2"}}.get(status)
    return JSONResponse({"error": {"code": reason, "message": message}}, status, headers)
