"""The operator's settings, the fixed limits, and the errors for breaking them."""

from dataclasses import dataclass, field
from typing import Any

from duplexlm import _defaults

MESSAGE_BYTES = 2**21  # 30 s of PCM in base64
BYTES_PER_S, BURST_BYTES = 400_000, 2 * MESSAGE_BYTES
LEAST_MESSAGE_COST, COMMAND_COST = 1_000, 16_000  # in bytes
BACKLOG_S, STALE_S = 30.0, 1.0
UNSENT_BYTES = 2**21
TEXT_CHARS, ALL_TEXT_CHARS = 8_000, 400_000
TOOLS, TOOLS_CHARS = 64, 32_000
LONGEST_CALL_S = 4 * 3600
PING_S = 10.0

# WebSocket statuses
NORMAL, GOING_AWAY, UNSUPPORTED, MALFORMED = 1000, 1001, 1003, 1007
PAST_A_LIMIT, BROKEN = 1008, 1011


@dataclass(frozen=True, kw_only=True)
class ServerConfig:
    name: str = _defaults.MODEL
    options: dict[str, Any] = field(default_factory=dict)  # for `Model.conversation`
    slots: int = _defaults.SLOTS
    idle_s: float = _defaults.IDLE_S
    client_wait_s: float = _defaults.CLIENT_WAIT_S
    token: str | None = None
    origins: tuple[str, ...] = ()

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
