"""Text-only examples, which teach DELEGATE, the model's own phrases, and how turns end.

One JSON object per line; docs/training.md gives the fields.
"""

import gzip
import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import get_args

from duplexlm._errors import DuplexError, gist
from duplexlm._files import atomic
from duplexlm.model.drafts import StockKind, stock_prompt
from duplexlm.model.endings import Ending
from duplexlm.model.lm import Status
from duplexlm.model.words import Context, word_features

_STOCK = {kind: stock_prompt(kind) for kind in get_args(StockKind)}
_ENDINGS = {ending.name.lower(): ending for ending in Ending}


@dataclass(frozen=True, kw_only=True)
class Exchange:
    agent: str = ""
    user: str = ""
    kind: str = "reply"
    delegate: bool = False
    context: Context = "turn"

    @property
    def status(self) -> Status:
        return _STOCK[self.kind][0] if self.kind in _STOCK else Status.DRAFT_REPLY

    @property
    def features(self) -> list[int]:
        if self.kind in _STOCK:
            return _STOCK[self.kind][1]
        return word_features(self.user, self.context)

    @property
    def ending(self) -> Ending | None:
        return _ENDINGS.get(self.kind)


def read_exchanges(path: Path) -> list[Exchange]:
    exchanges, number = [], 0
    try:
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        for number, line in enumerate(content.splitlines(), start=1):  # noqa: B007
            if line.strip():
                exchanges.append(_checked(Exchange(**json.loads(line))))
        if not exchanges:
            raise ValueError("it is empty")
    except (OSError, EOFError, ValueError, TypeError) as error:
        raise DuplexError(
            f"{path}:{number}: not an exchange ({gist(error)}). Each line is an object with "
            "any of `user`, `agent`, `kind`, `delegate` and `context`."
        ) from error
    return exchanges


def write_exchanges(exchanges: list[Exchange], path: Path) -> None:
    defaults = asdict(Exchange()).items()
    lines = "".join(
        json.dumps(dict(sorted(asdict(each).items() - defaults))) + "\n" for each in exchanges
    )
    with atomic(path) as partial:
        partial.write_bytes(
            gzip.compress(lines.encode(), mtime=0) if path.suffix == ".gz" else lines.encode()
        )


def _checked(exchange: Exchange) -> Exchange:
    for name, kind in {"agent": str, "user": str, "delegate": bool}.items():
        if not isinstance(getattr(exchange, name), kind):
            raise TypeError(f"`{name}` must be a {kind.__name__}")
    kinds = ("reply", *_STOCK, *_ENDINGS)
    for name, choices in {"kind": kinds, "context": get_args(Context)}.items():
        if getattr(exchange, name) not in choices:
            raise ValueError(f"`{name}` must be one of {', '.join(choices)}")
    return exchange
