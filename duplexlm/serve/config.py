"""The operator's settings, the fixed limits, and the errors for breaking them."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from duplexlm import _defaults

MESSAGE_BYTES = 2**21  # 30 s of PCM in base64
BYTES_PER_S, BURST_BYTES = 400_000, 2 * MESSAGE_BYTES
LEAST_MESSAGE_COST, COMMAND_COST = 1_000, 16_000  # in bytes
BACKLOG_S, STALE_S = 30.0, 1.0
UNSENT_BYTES = 2**21
TEXT_CHARS, ALL_TEXT_CHARS = 64_000, 400_000  # OpenAI takes 16,384 tokens of instructions
TOOLS, TOOLS_CHARS = 128, 128_000
LONGEST_CALL_S = 4 * 3600
SILENCE_S = 10.0
PING_S = REQUEST_S = 10.0
HEAD_BYTES = BODY_BYTES = 2**18  # of an HTTP request
LONGEST_TURN_S = 5.0  # that a connection waits when its address is opening too many

# WebSocket statuses
NORMAL, GOING_AWAY, UNSUPPORTED, MALFORMED = 1000, 1001, 1003, 1007
PAST_A_LIMIT, BROKEN = 1008, 1011


@dataclass(frozen=True, kw_only=True)
class TelephoneConfig:
    url: str  # the webhook's, as Twilio is given it
    auth_token: str = field(repr=False)
    silence_s: float = SILENCE_S
    offers_end_call: bool = False

    @property
    def stream_url(self) -> str:
        return "ws" + self.url.removeprefix("http")


@dataclass(frozen=True, kw_only=True)
class ServerConfig:
    name: str = _defaults.MODEL
    options: dict[str, Any] = field(default_factory=dict)  # for `Model.conversation`
    slots: int = _defaults.SLOTS
    idle_s: float = _defaults.IDLE_S
    client_wait_s: float = _defaults.CLIENT_WAIT_S
    token: str | None = None
    origins: tuple[str, ...] = ()
    telephone: TelephoneConfig | None = None
    recordings: Path | None = None
    calls_per_s: float = 2  # from one address, after two for each slot
    connections_per_s: float = 25  # from one address, after a hundred
    refuses_when_late: bool = True

    def patience_for(self, eagerness: str | None) -> float:
        usual = self.options.get("patience", _defaults.PATIENCE)
        return {"low": 0.85, "high": 0.15}.get(eagerness or "", usual)


class Rejected(Exception):
    """One message is refused, and the call goes on."""

    def __init__(self, code: str, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self.code, self.param = code, param


class Hangup(Exception):
    """The call ends, with this WebSocket status. `code` is None if nothing went wrong."""

    def __init__(self, status: int, code: str | None = None, message: str = "") -> None:
        super().__init__(message)
        self.status, self.code = status, code
