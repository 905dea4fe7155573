"""The routes, and the server that listens for them."""

import asyncio
import logging
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import uvicorn
import websockets.http11
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect, HTTPConnection, Request
from starlette.responses import FileResponse, JSONResponse, Response
from starlette.routing import BaseRoute, Route, WebSocketRoute
from starlette.websockets import WebSocket

from duplexlm._errors import DuplexError, gist
from duplexlm.serve.admission import HttpProtocol, Pacer, has_token, origin_is_allowed, short_body
from duplexlm.serve.config import (
    BODY_BYTES,
    HEAD_BYTES,
    LONGEST_TURN_S,
    MESSAGE_BYTES,
    PING_S,
    Rejected,
)
from duplexlm.serve.connection import Connection
from duplexlm.serve.live import LiveConnection
from duplexlm.serve.moshi import MoshiConnection
from duplexlm.serve.realtime.client_events import first_event
from duplexlm.serve.realtime.connection import RealtimeConnection
from duplexlm.serve.scheduler import Scheduler

_log = logging.getLogger(__name__)
_PROTOCOLS = {
    "/api/chat": MoshiConnection,
    "/v1/realtime": RealtimeConnection,
    "/v1/live/sessions": LiveConnection,
}
_CLOSING_S = int(LONGEST_TURN_S) + 1  # A caller who is waiting for its turn still gets a refusal.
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
    "signature": (403, "Twilio's signature is wrong. Check --twilio and TWILIO_AUTH_TOKEN."),
    "too_large": (413, f"The request's body takes over {BODY_BYTES} bytes."),
    "too_often": (429, "This address is opening too many calls. Try again shortly."),
    "no_webrtc": (501, "This server has no WebRTC. Run `pip install 'duplexlm[webrtc]'` on it."),
    "loading": (503, "The model is still loading. Try again shortly."),
    "restarting": (503, "The background process is starting again. Try again shortly."),
    "draining": (503, "The server is stopping. Try another."),
    "full": (503, "Every slot is in use. Try again shortly."),
    "overloaded": (503, "The server cannot carry another call. Try again shortly."),
}


class _Routes:
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler, self._config = scheduler, scheduler.config
        self._pacer = Pacer(self._config.calls_per_s, 2 * self._config.slots)
        self._webrtc_calls: set[asyncio.Task[None]] = set()  # A loop holds its tasks only weakly.
        self._webrtc = None
        with suppress(ImportError):  # Now, since importing it would hold up a tick.
            from duplexlm.serve.realtime import webrtc

            self._webrtc = webrtc

    def all(self) -> list[BaseRoute]:
        files = {f"/{path.name}": path for path in _PAGE.iterdir()} | {"/": _PAGE / "index.html"}
        cors = Middleware(CORSMiddleware, self._config.origins, ["POST"], ["*"])
        routes = [
            Route("/health", self._health),
            Route("/metrics", self._metrics),
            *(Route(route, partial(_file, path)) for route, path in files.items()),
            *(WebSocketRoute(route, self._websocket_call) for route in _PROTOCOLS),
            Route(
                "/v1/realtime/calls",
                self._webrtc_call,
                methods=["POST", "OPTIONS"],
                middleware=[cors],
            ),
        ]
        if self._config.telephone:
            routes.append(Route("/twilio", self._twilio_webhook, methods=["POST"]))
            routes.append(WebSocketRoute("/twilio", self._twilio_call))
        return routes

    async def _health(self, request: Request) -> Response:
        content = {
            "status": (status := self._scheduler.status),
            "free_slots": self._scheduler.free_slots,
            "slots": self._config.slots,
            "authorized": has_token(request, self._config),
        }
        return JSONResponse(
            content, 200 if status == "ready" else 503, {"Cache-Control": "no-store"}
        )

    async def _metrics(self, request: Request) -> Response:
        if not has_token(request, self._config):
            return _refusal("token")
        registry = self._scheduler.metrics.registry
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)

    async def _websocket_call(self, socket: WebSocket) -> None:
        await self._hold_call(socket, _PROTOCOLS[socket.scope["path"]], self._objection(socket))

    async def _twilio_webhook(self, request: Request) -> Response:
        from duplexlm.serve.twilio import twiml

        assert self._config.telephone
        body = await short_body(request)
        if reason := "too_large" if body is None else self._objection_to_twilio(request, body):
            return self._refuse(reason)
        if is_busy := not self._scheduler.free_slots:
            self._scheduler.metrics.refused.labels(self._why_busy).inc()
        return Response(twiml(body or b"", self._config.telephone, is_busy), media_type="text/xml")

    async def _twilio_call(self, socket: WebSocket) -> None:
        from duplexlm.serve.twilio import TwilioConnection

        await self._hold_call(socket, TwilioConnection, self._objection_to_twilio(socket, b""))

    async def _webrtc_call(self, request: Request) -> Response:
        if (reason := self._objection(request)) or not self._webrtc:
            return self._refuse(reason or "no_webrtc")
        if (body := await short_body(request)) is None:
            return self._refuse("too_large")
        if reason := await self._take_slot(request):
            return self._refuse(reason)
        peer = self._webrtc.Peer(request)
        try:
            offer, session = await _offer_and_session(request, body)
            update = session and first_event(session)
            answer = await peer.answer(offer)
        except BaseException as error:
            self._scheduler.free_slot()
            await peer.close()
            if not isinstance(error, Rejected):
                raise
            fault = {"code": error.code, "message": str(error), "param": error.param}
            return JSONResponse({"error": fault}, 400)
        call = self._webrtc.WebRtcConnection(peer, self._scheduler, update)
        self._webrtc_calls.add(task := asyncio.create_task(call.run()))
        task.add_done_callback(self._webrtc_calls.discard)
        return Response(answer, 201, media_type="application/sdp")

    async def _hold_call(
        self, socket: WebSocket, protocol: type[Connection], objection: str | None
    ) -> None:
        if reason := objection or await self._take_slot(socket):
            await socket.send_denial_response(self._refuse(reason))
            return
        try:
            offered = socket.scope["subprotocols"]
            await socket.accept(next((n for n in offered if n in ("realtime", "live")), None))
        except BaseException:
            self._scheduler.free_slot()
            raise
        await protocol(socket, self._scheduler).run()

    def _objection(self, request: HTTPConnection) -> str | None:
        if not origin_is_allowed(request, self._config):
            return "origin"
        return None if has_token(request, self._config) else "token"

    def _objection_to_twilio(self, request: HTTPConnection, body: bytes) -> str | None:
        from duplexlm.serve.twilio import is_signed

        assert self._config.telephone
        if is_signed(request, body, self._config.telephone):
            return None
        _log.warning("A call was refused. %s", _REFUSALS["signature"][1])
        return "signature"

    async def _take_slot(self, request: HTTPConnection) -> str | None:
        """Returns the reason if the caller cannot have one."""
        if self._scheduler.free_slots:
            address = request.client.host if request.client else ""
            if (delay := self._pacer.delay(address, time.monotonic())) is None:
                return "too_often"
            await asyncio.sleep(delay)
        if not self._scheduler.take_slot():
            return self._why_busy
        self._scheduler.metrics.calls.labels(request.scope["path"]).inc()
        return None

    @property
    def _why_busy(self) -> str:
        if (status := self._scheduler.status) != "ready":
            return status
        return "overloaded" if self._scheduler.is_late else "full"

    def _refuse(self, reason: str) -> Response:
        self._scheduler.metrics.refused.labels(reason).inc()
        return _refusal(reason)


async def _file(path: Path, _: Request) -> Response:
    return FileResponse(path, headers=_PAGE_HEADERS, media_type=_MEDIA_TYPES[path.suffix])


async def _offer_and_session(request: Request, body: bytes) -> tuple[str, str | None]:
    """A bare offer, or a form with the session's settings too."""
    if not request.headers.get("content-type", "").startswith("multipart/form-data"):
        return body.decode(errors="replace"), None

    async def again() -> dict[str, Any]:
        return {"type": "http.request", "body": body}

    try:
        async with Request(request.scope, again).form(max_files=2, max_fields=2) as form:
            parts = {
                name: part
                if isinstance(part, str)
                else (await part.read()).decode(errors="replace")
                for name, part in form.items()
            }
    except (HTTPException, ValueError) as error:
        raise Rejected("invalid_value", f"The form cannot be read ({gist(error)}).") from error
    return parts.get("sdp", ""), parts.get("session")


def _refusal(reason: str) -> Response:
    status, message = _REFUSALS[reason]
    headers = {"WWW-Authenticate": "Bearer"} if status == 401 else {}
    headers |= {"Retry-After": "2"} if status in (429, 503) else {}
    return JSONResponse({"error": {"code": reason, "message": message}}, status, headers)


def _is_our_fault(record: logging.LogRecord) -> bool:
    """Uvicorn logs a traceback for text that is not UTF-8, and tells the client as well."""
    error = record.exc_info[1] if record.exc_info else None
    return not isinstance(error, ClientDisconnect) and not str(record.msg).startswith(
        "Invalid UTF-8"
    )


@contextmanager
def listening(
    scheduler: Scheduler,
    host: str,
    port: int,
    certificate: str | None = None,
    key: str | None = None,
) -> Iterator[str]:
    """Yields the page's address. Uvicorn has a thread, to answer while the model loads."""
    logging.getLogger("uvicorn.error").addFilter(_is_our_fault)
    # A role comes in the address. `HttpProtocol` is to be the one that refuses, since it says why.
    websockets.http11.MAX_LINE_LENGTH = 4 * HEAD_BYTES
    protocol: Any = partial(HttpProtocol, Pacer(scheduler.config.connections_per_s, 100))
    config = uvicorn.Config(
        Starlette(routes=_Routes(scheduler).all()),
        http=protocol,
        h11_max_incomplete_event_size=HEAD_BYTES,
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
