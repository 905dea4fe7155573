"""One thread steps every caller whose frame has come, as one batch."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Literal, Protocol

from duplexlm._clock import TICK_S, Audio
from duplexlm._errors import DuplexError, PromptError
from duplexlm.dialogue.event import Event
from duplexlm.serve.config import BROKEN, GOING_AWAY, PAST_A_LIMIT, Hangup, ServerConfig
from duplexlm.serve.input_queue import InputFrame, InputQueue
from duplexlm.serve.metrics import Metrics

if TYPE_CHECKING:
    from duplexlm.api import Model
    from duplexlm.serve.steering import Hearing, Steering

_log = logging.getLogger(__name__)
_LONGEST_SLEEP_S = 0.1
Control = Callable[["Steering"], object]
Status = Literal["loading", "ready", "draining"]


@dataclass(frozen=True)
class Tick:
    audio: Audio
    event: Event
    hearing: "Hearing"
    frame: InputFrame


class CallHandler(Protocol):
    def post(self, work: Callable[[], object]) -> None:
        """From any thread: run this on the connection's loop, after all that was posted before."""

    def on_tick(self, tick: Tick) -> None: ...
    def on_drop(self, frames: int) -> None: ...
    def hang_up(self, why: Hangup) -> None: ...


@dataclass(eq=False)
class ActiveCall:
    handler: CallHandler
    steering: "Steering"
    queue: InputQueue[Control]
    asked_at: dict[int, float] = field(default_factory=dict)


class Scheduler:
    def __init__(self, config: ServerConfig) -> None:
        self.config, self.metrics = config, Metrics()
        self._model: Model | None = None
        self._changed = threading.Condition()  # Guards the calls, and their queues.
        self._calls: list[ActiveCall] = []
        self._left: list[ActiveCall] = []
        self._slots = config.slots
        self._taken, self._closes_at = 0, float("inf")
        self.metrics.open.set_function(lambda: self._taken)
        self.metrics.free.set_function(lambda: self.free_slots)

    @property
    def status(self) -> Status:
        if self._closes_at < float("inf"):
            return "draining"
        return "ready" if self._model else "loading"

    @property
    def free_slots(self) -> int:
        return self._slots - self._taken if self.status == "ready" else 0

    def take_slot(self) -> bool:
        with self._changed:
            self._taken += (granted := self.free_slots > 0)
        return granted

    def free_slot(self) -> None:
        with self._changed:
            self._taken -= 1

    def join(self, handler: CallHandler, fills_gaps: bool, seed: int | None) -> ActiveCall:
        """Waits for the background, so not for an event loop."""
        assert self._model
        steering = self._open(self._model, seed)
        call = ActiveCall(handler, steering, InputQueue(fills_gaps, time.monotonic()))
        with self._changed:
            self._calls.append(call)
        return call

    def leave(self, call: ActiveCall) -> None:
        with self._changed:
            if call in self._calls:
                self._calls.remove(call)
                self._left.append(call)
                self._changed.notify()

    @contextmanager
    def queue_of(self, call: ActiveCall | None) -> Iterator[InputQueue[Control]]:
        assert call
        with self._changed:
            yield call.queue
            self._changed.notify()

    def drain(self, seconds: float) -> None:
        """Let nobody in, and end `run` when the callers have left. Safe in a signal handler."""
        self._closes_at = min(self._closes_at, time.monotonic() + seconds)

    def run(self, model: "Model", on_ready: Callable[[], object]) -> None:
        """Raises DuplexError if the model can serve nobody any more."""
        self._open(model, None).conversation.close()  # Bad settings fail here, not at each caller.
        self._slots = min(self._slots, getattr(model._backend, "room", self._slots))
        self._model = model
        on_ready()
        try:
            while time.monotonic() < self._closes_at and (self._taken or self.status == "ready"):
                self._tick(model)
        finally:
            self.drain(0)
            for call in list(self._calls):
                self._end(call, Hangup(GOING_AWAY, "server_shutdown", "The server is stopping."))
            self._close_left()

    def _open(self, model: "Model", seed: int | None) -> "Steering":
        from duplexlm.serve.steering import Steering

        options = self.config.options | ({} if seed is None else {"seed": seed})
        return Steering(model.conversation(live=True, **options))

    def _tick(self, model: "Model") -> None:
        with self._changed:
            soonest = min((call.queue.ready_at for call in self._calls), default=float("inf"))
            if (wait := soonest - time.monotonic()) > 0:
                self._changed.wait(min(wait, _LONGEST_SLEEP_S))
            now = time.monotonic()
            work = [
                (call, (b := call.queue).take_controls(), b.drop_stale(now), b.take_frame(now))
                for call in self._calls
            ]
        self._close_left()
        batch = {}
        for call, controls, dropped, frame in work:
            if dropped:
                self.metrics.dropped.inc(dropped)
                call.handler.post(partial(call.handler.on_drop, dropped))
            if all(self._guarded(partial(c, call.steering), [call]) for c in controls) and frame:
                batch[call] = frame
        if batch:
            self._guarded(partial(self._step, model, batch), list(batch))

    def _step(self, model: "Model", batch: dict[ActiveCall, InputFrame]) -> None:
        start = time.monotonic()
        results = model.step({call.steering.conversation: f.audio for call, f in batch.items()})
        took = time.monotonic() - start
        for call, frame in batch.items():
            audio, event = results[call.steering.conversation]
            tick = Tick(audio, event, call.steering.hearing, frame)
            call.handler.post(partial(call.handler.on_tick, tick))
            self._count(call, event, start)
        self.metrics.tick.observe(took)
        self.metrics.late.inc(took > TICK_S)

    def _count(self, call: ActiveCall, event: Event, now: float) -> None:
        if event.error:
            self.metrics.errors.inc()
            _log.warning("%s", event.error)
        for note in event.requests:
            if note["state"] == "sent":
                call.asked_at.setdefault(note["id"], now)
            elif (since := call.asked_at.pop(note["id"], None)) and note["state"] != "cancelled":
                self.metrics.delegation.observe(now - since)

    def _guarded(self, work: Callable[[], object], calls: list[ActiveCall]) -> bool:
        try:
            work()
        except PromptError as error:
            self._end(calls[0], Hangup(PAST_A_LIMIT, "invalid_prompt", str(error)))
            return False
        except DuplexError:  # The background is gone for good.
            raise
        except Exception:  # A bug that some callers reach must not end the others' calls.
            _log.exception("A step failed, and its calls were ended.")
            for call in calls:
                self._end(call, Hangup(BROKEN, "server_error", "The server failed. Connect again."))
            return False
        return True

    def _end(self, call: ActiveCall, why: Hangup) -> None:
        self.leave(call)
        call.handler.post(partial(call.handler.hang_up, why))

    def _close_left(self) -> None:
        while self._left:
            self._left.pop().steering.conversation.close()
