"""One call from start to end, within the limits. Each protocol is a subclass."""

import asyncio
import logging
import secrets
import time
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

from starlette.websockets import WebSocketDisconnect

from duplexlm._clock import TICK_S, Audio
from duplexlm._errors import DuplexError
from duplexlm.serve import config
from duplexlm.serve.config import BROKEN, PAST_A_LIMIT, Hangup
from duplexlm.serve.recording import CallRecord
from duplexlm.serve.scheduler import ActiveCall, Control, Scheduler, Tick

if TYPE_CHECKING:
    from duplexlm.serve.steering import Steering

_log = logging.getLogger(__name__)
FAILED = "The language model, recognition or the voice failed. The server's log has the cause."
_LAST_WORDS_S = 2
_REASON_BYTES = 120


class Socket(Protocol):
    """As much of Starlette's WebSocket as a call needs."""

    @property
    def query_params(self) -> Mapping[str, str]: ...
    @property
    def headers(self) -> Mapping[str, str]: ...
    async def receive(self) -> MutableMapping[str, Any]: ...
    async def send(self, message: Any) -> None: ...
    async def close(self, code: int, reason: str) -> None: ...


class Connection:
    fills_gaps: ClassVar[bool]

    def __init__(self, socket: Socket, scheduler: Scheduler) -> None:
        self.socket, self.scheduler, self.config = socket, scheduler, scheduler.config
        self.loop = asyncio.get_running_loop()
        self.call: ActiveCall | None = None
        self.record: CallRecord | None = None
        self._tasks: list[asyncio.Task[None]] = []
        wish = socket.query_params.get("events") or socket.headers.get("x-duplexlm-events")
        self._wants_events = wish == "1"
        self._outbox, self._unsent = asyncio.Queue[str | bytes](), 0
        self._ended: asyncio.Future[Hangup | None] = self.loop.create_future()
        self._began = self.active_at = self._allowed_at = time.monotonic()
        self._allowance, self._chars = float(config.BURST_BYTES), 0
        self._joining: asyncio.Future[ActiveCall] | None = None

    async def start(self) -> None:
        """Runs before the first message is read."""

    async def receive(self, message: str | bytes) -> None:
        raise NotImplementedError

    def play(self, tick: Tick) -> None:
        raise NotImplementedError

    def send_notice(self, notice: dict[str, Any]) -> None:
        """Something of our own, in a form that the protocol's other clients pass over."""
        raise NotImplementedError

    def explain(self, why: Hangup) -> None:
        raise NotImplementedError

    async def run(self) -> None:
        """Frees the slot that was taken for it."""
        self.spawn(self._read)
        self.spawn(self._watch)
        writer = asyncio.create_task(self._guarded(self._write))
        try:
            try:
                why = await self._ended
            finally:
                await self._leave()
            if why:
                await self._say_goodbye(why)
        finally:
            writer.cancel()

    def spawn(self, job: Callable[[], Any]) -> None:
        """A task that ends with the call, and ends the call if it fails."""
        self._tasks.append(asyncio.create_task(self._guarded(job)))

    async def join(self, seed: int | None = None, name: str = "", caller: str = "") -> None:
        """`name` and `caller` are for the call's record."""
        if folder := self.config.recordings:
            self.record = CallRecord(folder, name or secrets.token_hex(4), caller)
        opening = partial(self.scheduler.join, self, self.fills_gaps, seed)
        self._joining = self.loop.run_in_executor(self.scheduler.openers, opening)
        self.call = await asyncio.shield(self._joining)

    def hear(self, frames: Sequence[Audio], is_last: bool = False) -> None:
        with self.scheduler.queue_of(self.call) as queue:
            queue.add_frames(frames, time.monotonic(), is_last)

    def steer(self, control: Control | None, then: Callable[[], object] | None = None) -> None:
        """After the audio so far. `then` runs here, just before the first tick that it affects."""

        def both(steering: "Steering") -> None:
            if control:
                control(steering)
            if then:
                self.post(then)

        with self.scheduler.queue_of(self.call) as queue:
            queue.add_control(both)

    def send(self, message: str | bytes) -> None:
        self._unsent += len(message)
        self._outbox.put_nowait(message)
        if self._unsent > config.UNSENT_BYTES:
            self.hang_up(Hangup(PAST_A_LIMIT, "slow_reader", "The client is not reading."))

    def spend(self, cost: int) -> None:
        now = time.monotonic()
        refilled = self._allowance + (now - self._allowed_at) * config.BYTES_PER_S
        self._allowance, self._allowed_at = min(refilled, config.BURST_BYTES) - cost, now
        if self._allowance < 0:
            raise Hangup(PAST_A_LIMIT, "rate_limit_exceeded", "Messages are coming too fast.")

    def keep(self, text: str) -> str:
        """Count text that stays in memory for the rest of the call."""
        self._chars += len(text)
        if self._chars > config.ALL_TEXT_CHARS:
            message = f"A call takes {config.ALL_TEXT_CHARS} characters of text in all."
            raise Hangup(PAST_A_LIMIT, "text_limit_exceeded", message)
        return text

    def post(self, work: Callable[[], object]) -> None:
        with suppress(RuntimeError):  # The server's loop has closed.
            self.loop.call_soon_threadsafe(self._unless_ended, work)

    def on_tick(self, tick: Tick) -> None:
        if tick.event.action != "silence":
            self.active_at = time.monotonic()
        if self._wants_events:
            self.send_notice({"type": "duplexlm.event", **_shareable(tick)})
        if self.record:
            self.record.add(tick)
        self.play(tick)
        self.scheduler.metrics.frame.observe(max(0, time.monotonic() - tick.frame.due))

    def on_drop(self, frames: int) -> None:
        self.send_notice({"type": "duplexlm.dropped", "seconds": round(frames * TICK_S, 2)})

    def hang_up(self, why: Hangup | None) -> None:
        """None if the client has gone."""
        if not self._ended.done():
            self._ended.set_result(why)

    def _unless_ended(self, work: Callable[[], object]) -> None:
        if not self._ended.done():
            with self._hanging_up_on_error():
                work()

    async def _guarded(self, job: Callable[[], Any]) -> None:
        with self._hanging_up_on_error():
            await job()

    @contextmanager
    def _hanging_up_on_error(self) -> Iterator[None]:
        try:
            yield
        except (Hangup, WebSocketDisconnect) as error:
            self.hang_up(error if isinstance(error, Hangup) else None)
        except Exception as error:
            _log.error("A call failed: %s", error, exc_info=not isinstance(error, DuplexError))
            self.hang_up(Hangup(BROKEN, "server_error", "The server failed. Connect again."))

    async def _read(self) -> None:
        await self.start()
        while (message := await self.socket.receive())["type"] == "websocket.receive":
            data = message["bytes"] if message.get("text") is None else message["text"]
            self.active_at = time.monotonic()
            self.spend(max(len(data), config.LEAST_MESSAGE_COST))
            await self.receive(data)
            await asyncio.sleep(0)  # Queued messages would otherwise keep the loop to themselves.
        self.hang_up(None)

    async def _write(self) -> None:
        while True:
            message = await self._outbox.get()
            kind = "text" if isinstance(message, str) else "bytes"
            # The server raises this if it has just closed the socket itself, as for a lost ping.
            with suppress(RuntimeError, WebSocketDisconnect):
                await self.socket.send({"type": "websocket.send", kind: message})
            self._unsent -= len(message)
            self._outbox.task_done()

    async def _watch(self) -> None:
        idle_s, over_at = self.config.idle_s, self._began + config.LONGEST_CALL_S
        while (wait := min(self.active_at + idle_s, over_at) - time.monotonic()) > 0:
            await asyncio.sleep(wait)
        if time.monotonic() >= over_at:
            raise Hangup(PAST_A_LIMIT, "session_expired", "The call is at its time limit.")
        raise Hangup(PAST_A_LIMIT, "idle_timeout", f"Nothing was sent for {idle_s:g} s.")

    async def _leave(self) -> None:
        for task in self._tasks:
            task.cancel()
        try:
            if self._joining:
                with suppress(DuplexError):
                    self.scheduler.leave(await self._joining)
        finally:
            self.call = self._joining = None
            if self.record:
                self.record.close()
            self.scheduler.free_slot()

    async def _say_goodbye(self, why: Hangup) -> None:
        if why.code:
            self.scheduler.metrics.hangups.labels(why.code).inc()
        self.explain(why)
        with suppress(TimeoutError, RuntimeError, WebSocketDisconnect):
            async with asyncio.timeout(_LAST_WORDS_S):
                await self._outbox.join()
                reason = str(why).encode()[:_REASON_BYTES].decode(errors="ignore")
                await self.socket.close(why.status, reason)


def _shareable(tick: Tick) -> dict[str, Any]:
    """The event, less what is the operator's alone: prompts, tools' results and addresses."""
    event = tick.event
    return asdict(event) | {
        "requests": [{"id": note["id"], "state": note["state"]} for note in event.requests],
        "tool_calls": [{k: call[k] for k in ("id", "name", "state")} for call in event.tool_calls],
        "error": event.error and FAILED,
        "settings": event.settings
        and {k: bool(v) if k == "speak_up" else v for k, v in event.settings.items()},
        "user_is_speaking": tick.hearing.user_is_speaking,
    }
