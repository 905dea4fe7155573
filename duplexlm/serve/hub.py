"""One thread steps every caller whose frame has come, as one batch."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Literal, Protocol

from duplexlm._clock import TICK_S, Audio
from duplexlm._errors import DuplexError, PromptError
from duplexlm.dialogue.event import Event
from duplexlm.serve.backlog import Backlog, Frame
from duplexlm.serve.faults import BROKEN, GOING_AWAY, PAST_A_LIMIT, Hangup
from duplexlm.serve.metrics import Metrics
from duplexlm.serve.settings import Settings

if TYPE_CHECKING:
    from duplexlm.api import Model
    from duplexlm.dialogue.steering import Hearing, Steering

_log = logging.getLogger(__name__)
_LONGEST_SLEEP_S = 0.1
Order = Callable[["Steering"], object]
Status = Literal["loading", "ready", "draining"]


@dataclass(frozen=True)
class Tick:
    audio: Audio
    event: Event
    hearing: "Hearing"
    frame: Frame


class Caller(Protocol):
    def post(self, work: Callable[[], object]) -> None:
        """From any thread: run this on the connection's loop, after all that was posted before."""

    def on_tick(self, tick: Tick) -> None: ...
    def on_drop(self, frames: int) -> None: ...
    def hang_up(self, why: Hangup) -> None: ...


@dataclass(eq=False)
class Line:
    caller: Caller
    steering: "Steering"
    backlog: Backlog[Order]
    asked_at: dict[int, float] = field(default_factory=dict)


class Hub:
    def __init__(self, settings: Settings) -> None:
        self.settings, self.metrics = settings, Metrics()
        self._model: Model | None = None
        self._changed = threading.Condition()  # Guards the lines, and their backlogs.
        self._lines: list[Line] = []
        self._left: list[Line] = []
        self._slots = settings.slots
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

    def join(self, caller: Caller, fills_gaps: bool, seed: int | None) -> Line:
        """Waits for the background, so not for an event loop."""
        assert self._model
        steering = self._open(self._model, seed)
        line = Line(caller, steering, Backlog(fills_gaps, time.monotonic()))
        with self._changed:
            self._lines.append(line)
        return line

    def leave(self, line: Line) -> None:
        with self._changed:
            if line in self._lines:
                self._lines.remove(line)
                self._left.append(line)
                self._changed.notify()

    def send(self, line: Line, frames: Sequence[Audio] = (), order: Order | None = None) -> None:
        with self._changed:
            if frames:
                line.backlog.add_frames(frames, time.monotonic())
            if order:
                line.backlog.add_order(order)
            self._changed.notify()

    def expect_no_more(self, line: Line) -> None:
        with self._changed:
            line.backlog.expect_no_more(time.monotonic())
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
                self._turn(model)
        finally:
            self.drain(0)
            for line in list(self._lines):
                self._end(line, Hangup(GOING_AWAY, "server_shutdown", "The server is stopping."))
            self._close_left()

    def _open(self, model: "Model", seed: int | None) -> "Steering":
        from duplexlm.dialogue.steering import Steering

        settings = self.settings
        conversation = model.conversation(
            live=True,
            seed=settings.seed if seed is None else seed,
            say=settings.say,
            instructions=settings.instructions,
            patience=settings.patience,
            **settings.manner,
        )
        return Steering(conversation)

    def _turn(self, model: "Model") -> None:
        with self._changed:
            soonest = min((line.backlog.ready_at for line in self._lines), default=float("inf"))
            if (wait := soonest - time.monotonic()) > 0:
                self._changed.wait(min(wait, _LONGEST_SLEEP_S))
            now = time.monotonic()
            work = [
                (line, (b := line.backlog).take_orders(), b.drop_stale(now), b.take_frame(now))
                for line in self._lines
            ]
        self._close_left()
        batch = {}
        for line, orders, dropped, frame in work:
            if dropped:
                self.metrics.dropped.inc(dropped)
                line.caller.post(partial(line.caller.on_drop, dropped))
            if self._guarded(partial(_obey, line, orders), [line]) and frame:
                batch[line] = frame
        if batch:
            self._guarded(partial(self._step, model, batch), list(batch))

    def _step(self, model: "Model", batch: dict[Line, Frame]) -> None:
        start = time.monotonic()
        results = model.step({line.steering.conversation: f.audio for line, f in batch.items()})
        took = time.monotonic() - start
        for line, frame in batch.items():
            audio, event = results[line.steering.conversation]
            tick = Tick(audio, event, line.steering.hearing, frame)
            line.caller.post(partial(line.caller.on_tick, tick))
            self._count(line, event, start)
        self.metrics.tick.observe(took)
        self.metrics.late.inc(took > TICK_S)

    def _count(self, line: Line, event: Event, now: float) -> None:
        if event.error:
            self.metrics.errors.inc()
            _log.warning("%s", event.error)
        for note in event.requests:
            if note["state"] == "sent":
                line.asked_at.setdefault(note["id"], now)
            elif (since := line.asked_at.pop(note["id"], None)) and note["state"] != "cancelled":
                self.metrics.delegation.observe(now - since)

    def _guarded(self, work: Callable[[], None], lines: list[Line]) -> bool:
        try:
            work()
        except PromptError as error:
            self._end(lines[0], Hangup(PAST_A_LIMIT, "invalid_prompt", str(error)))
            return False
        except DuplexError:  # The background is gone for good.
            raise
        except Exception:  # A bug that some callers reach must not end the others' calls.
            _log.exception("A step failed, and its calls were ended.")
            for line in lines:
                self._end(line, Hangup(BROKEN, "server_error", "The server failed. Connect again."))
            return False
        return True

    def _end(self, line: Line, why: Hangup) -> None:
        self.leave(line)
        line.caller.post(partial(line.caller.hang_up, why))

    def _close_left(self) -> None:
        while self._left:
            self._left.pop().steering.conversation.close()


def _obey(line: Line, orders: list[Order]) -> None:
    for order in orders:
        order(line.steering)
