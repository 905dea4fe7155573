"""One thread steps every caller whose frame has come, as one batch."""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from duplexlm._clock import FRAME_SAMPLES, TICK_S, Audio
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
_RECENT_STEPS, _OFTEN_LATE = 40, 8
_CROWDED = 0.5  # of the time in steps. Partials are only shown, and then left out.
_LATE_FOR_S, _ADVICE_GAP_S = 3, 60
Control = Callable[["Steering"], object]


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
    early_requests: set[int] = field(default_factory=set)


class Scheduler:
    def __init__(self, config: ServerConfig) -> None:
        self.config, self.metrics = config, Metrics()
        self._model: Model | None = None
        self._changed = threading.Condition()  # Guards the calls, and their queues.
        self._calls: list[ActiveCall] = []
        self._left: list[ActiveCall] = []
        self._slots = config.slots
        self._taken, self._closes_at = 0, float("inf")
        self._step_times_s = deque[float](maxlen=_RECENT_STEPS)
        self._step_starts = deque[float](maxlen=_RECENT_STEPS)
        self._late_until = self._advised_until = 0.0
        self.openers = ThreadPoolExecutor(config.slots)  # for `join`
        self.metrics.open.set_function(lambda: self._taken)
        self.metrics.free.set_function(lambda: self.free_slots)

    @property
    def status(self) -> str:
        """`loading`, `ready`, `restarting` or `draining`."""
        if self._closes_at < float("inf"):
            return "draining"
        return self._model._worker_state if self._model else "loading"

    @property
    def free_slots(self) -> int:
        return self._slots - self._taken if self.status == "ready" and not self.is_late else 0

    @property
    def is_late(self) -> bool:
        """The machine cannot carry the callers that it has, so one more would harm them all."""
        is_behind = bool(self._taken) and time.monotonic() < self._late_until
        return is_behind and self.config.refuses_when_late

    @property
    def is_crowded(self) -> bool:
        if len(self._step_starts) < _RECENT_STEPS:
            return False
        return sum(self._step_times_s) > _CROWDED * (time.monotonic() - self._step_starts[0])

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

    def warm_up(self, model: "Model") -> None:
        """Speak at every batch size, since the first step of each allocates or records a graph."""
        slots, silence = self._slots_of(model), np.zeros(FRAME_SAMPLES, np.float32)
        with ExitStack() as stack:
            opening = partial(model.conversation, live=True, say="One, two, three. " * 3)
            conversations = [stack.enter_context(opening()) for _ in range(slots)]
            for size in (slots, *range(slots, 0, -1)):
                conversations[0].say("Four.")  # Enough to last, however many sizes there are.
                model.step(dict.fromkeys(conversations[:size], silence))

    def run(self, model: "Model", on_ready: Callable[[], object]) -> None:
        """Raises DuplexError if the model can serve nobody any more."""
        self._open(model, None).conversation.close()  # Bad settings fail here, not at each caller.
        self._slots = self._slots_of(model)
        self._model = model
        on_ready()
        try:
            while time.monotonic() < self._closes_at and (self._taken or self.status != "draining"):
                self._tick(model)
        finally:
            self.drain(0)
            for call in list(self._calls):
                self._end(call, Hangup(GOING_AWAY, "server_shutdown", "The server is stopping."))
            self._close_left()

    def _slots_of(self, model: "Model") -> int:
        return min(self.config.slots, getattr(model._backend, "room", self.config.slots))

    def _open(self, model: "Model", seed: int | None) -> "Steering":
        from duplexlm.serve.steering import Steering

        own: dict[str, Any] = {} if seed is None else {"seed": seed}
        return Steering(model.conversation(live=True, **self.config.options | own))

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
                self._fall_behind(now)
                call.handler.post(partial(call.handler.on_drop, dropped))
            if all(self._guarded(partial(c, call.steering), [call]) for c in controls) and frame:
                batch[call] = frame
        if batch:
            self._guarded(partial(self._step, model, batch), list(batch))

    def _step(self, model: "Model", batch: dict[ActiveCall, InputFrame]) -> None:
        start, has_time = time.monotonic(), not self.is_crowded
        for call in batch:
            call.steering.show_partials(has_time)
        results = model.step({call.steering.conversation: f.audio for call, f in batch.items()})
        took = time.monotonic() - start
        for call, frame in batch.items():
            audio, event = results[call.steering.conversation]
            tick = Tick(audio, event, call.steering.hearing, frame)
            call.handler.post(partial(call.handler.on_tick, tick))
            self._count(call, event, start)
        self.metrics.tick.observe(took)
        self.metrics.late.inc(took > TICK_S)
        self._step_times_s.append(took)
        self._step_starts.append(start)
        if sum(each > TICK_S for each in self._step_times_s) >= _OFTEN_LATE:
            self._fall_behind(start + took)

    def _fall_behind(self, now: float) -> None:
        self._late_until = now + _LATE_FOR_S
        if now >= self._advised_until:
            self._advised_until = now + _ADVICE_GAP_S
            _log.warning(
                "The server is falling behind: with %d on the line, steps take up to %.0f ms, and "
                "a frame lasts 80. Free the machine of other work, or lower --max-conversations "
                "to what `duplexlm speed` finds.",
                len(self._calls),
                1000 * max(self._step_times_s, default=0),
            )

    def _count(self, call: ActiveCall, event: Event, now: float) -> None:
        if event.error:
            self.metrics.errors.inc()
            _log.warning("%s", event.error)
        for note in event.requests:
            if note["state"] == "guessed":
                call.early_requests.add(note["id"])
            elif note["id"] in call.early_requests:
                call.early_requests.remove(note["id"])
                self.metrics.early.labels("used" if note["state"] == "sent" else "dropped").inc()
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
            call = self._left.pop()
            call.steering.conversation.close()
            self.metrics.early.labels("dropped").inc(len(call.early_requests))
