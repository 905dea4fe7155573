"""The conversation as the client sees it: a chain of items, of which the latest are kept."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from duplexlm.serve.json_events import new_id

Emit = Callable[..., None]
_KEPT = 100


@dataclass
class Kept:
    item: dict[str, Any]
    previous: str | None
    words: list[tuple[int, str]] = field(default_factory=list)  # with their times in ms


class Items:
    def __init__(self, emit: Emit) -> None:
        self._emit = emit
        self.latest: str | None = None
        self.kept: dict[str, Kept] = {}

    def add(self, id: str | None = None, **fields: object) -> Kept:
        id = id or new_id("item")
        item = {"id": id, "object": "realtime.item", "status": "in_progress", **fields}
        kept = self.kept[id] = Kept(item, self.latest)
        self.latest = id
        if len(self.kept) > _KEPT:
            del self.kept[next(iter(self.kept))]
        self._emit("conversation.item.added", previous_item_id=kept.previous, item=item)
        return kept

    def finish(self, kept: Kept, status: str = "completed") -> None:
        kept.item["status"] = status
        self._emit("conversation.item.done", previous_item_id=kept.previous, item=kept.item)
