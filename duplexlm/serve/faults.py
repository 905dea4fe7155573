"""What can go wrong with one connection."""

NORMAL, GOING_AWAY, UNSUPPORTED, MALFORMED = 1000, 1001, 1003, 1007
PAST_A_LIMIT, BROKEN = 1008, 1011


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
