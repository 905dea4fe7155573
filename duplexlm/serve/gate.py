"""Who may connect."""

import hmac
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.requests import HTTPConnection

from duplexlm.serve.settings import Settings

# A browser cannot set a header on a WebSocket, so OpenAI's clients put the key in a subprotocol.
_KEY_PREFIX = "openai-insecure-api-key."


def has_token(request: HTTPConnection, settings: Settings) -> bool:
    if not settings.token:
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
    return any(hmac.compare_digest(each.encode(), settings.token.encode()) for each in offered)


def origin_is_allowed(request: HTTPConnection, settings: Settings) -> bool:
    """Any page can open a WebSocket to any address, so the server has to check whose it is."""
    origin = request.headers.get("origin", "").lower()
    if not origin or origin in settings.origins or "*" in settings.origins:
        return True
    try:
        page = urlsplit(origin)
    except ValueError:
        return False
    # A stranger can point a name of their own at us. They lack the token and the certificate.
    name_is_ours = settings.token or request.scope["scheme"] == "wss" or _is_fixed(page.hostname)
    return page.netloc == request.headers.get("host", "").lower() and bool(name_is_ours)


def _is_fixed(host: str | None) -> bool:
    try:
        return host == "localhost" or bool(ip_address(host or ""))
    except ValueError:
        return False
