"""What the operator chooses, and the fixed limits. docs/serve.md states them all."""

from dataclasses import dataclass, field
from typing import Any

from duplexlm import _defaults

MESSAGE_BYTES = 2**21  # 30 s of PCM in base64
BYTES_PER_S, BURST_BYTES = 400_000, 2 * MESSAGE_BYTES
LEAST_MESSAGE_COST, COMMAND_COST = 1_000, 16_000  # in bytes
BACKLOG_S, STALE_S = 30.0, 1.0
UNSENT_BYTES = 2**21
TEXT_LETTERS, ALL_TEXT_LETTERS = 8_000, 400_000
TOOLS, TOOLS_LETTERS = 64, 32_000
LONGEST_CALL_S = 4 * 3600
PING_S = 10.0


@dataclass(frozen=True, kw_only=True)
class Settings:
    name: str = _defaults.MODEL
    instructions: str | None = None
    say: str | None = None
    seed: int = 0
    patience: float = _defaults.PATIENCE
    manner: dict[str, Any] = field(default_factory=dict)  # more arguments of each conversation
    slots: int = _defaults.SLOTS
    idle_s: float = _defaults.IDLE_S
    client_wait_s: float = _defaults.CLIENT_WAIT_S
    token: str | None = None
    origins: tuple[str, ...] = ()

    def patience_for(self, eagerness: str | None) -> float:
        return {"low": 0.85, "high": 0.15}.get(eagerness or "", self.patience)
