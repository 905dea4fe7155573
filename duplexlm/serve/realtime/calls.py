"""Function calls that wait for the client's output. Two event loops share them."""

import asyncio
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress


class Calls:
    def __init__(self) -> None:
        self._waiting: dict[str, Future[str]] = {}
        self._held: dict[str, str] = {}

    async def output(self, call_id: str) -> str:
        future = self._waiting[call_id] = Future()
        try:
            return await asyncio.wrap_future(future)
        finally:
            self._waiting.pop(call_id, None)

    def hold(self, call_id: str, output: str) -> bool:
        """Returns whether there is such a call."""
        if is_open := call_id in self._waiting:
            self._held[call_id] = output
        return is_open

    def release(self) -> bool:
        """Let the LLM go on with the outputs. Returns whether there were any."""
        held, self._held = self._held, {}
        for call_id, output in held.items():
            with suppress(KeyError, InvalidStateError):  # It has just timed out.
                self._waiting[call_id].set_result(output)
        return bool(held)
