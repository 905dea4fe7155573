"""Deliver background results on a conversation's clock.

Work that took 1.3 s arrives 1.3 s later on that clock, however fast the audio is fed.
"""

import queue
import time
from collections.abc import Sequence
from weakref import WeakSet

from duplexlm._errors import DuplexError
from duplexlm.jobs import Job, Result, Submit
from duplexlm.worker.process import STOPPED

Arrival = tuple[float, Result]  # with the seconds since its job was sent


class _Ticket:
    def __init__(self, job: Job, submit: Submit, now: float) -> None:
        self.since, self.submitted = now, time.monotonic()
        self.early: Arrival | None = None  # here already, but not yet due
        self._arrivals: queue.SimpleQueue[Arrival | None] = queue.SimpleQueue()
        self.cancel = submit(job, self._deliver)

    def wait(self, timeout: float | None) -> Arrival | None:
        """The next result, or None if none came in time."""
        try:
            arrival = self._arrivals.get(timeout=timeout)
        except queue.Empty:
            return None
        if arrival is None:
            self._arrivals.put(None)
            raise DuplexError(STOPPED)
        return arrival

    def _deliver(self, result: Result | None) -> None:
        self._arrivals.put((time.monotonic() - self.submitted, result) if result else None)


class Mailbox:
    """`live` never waits: the audio arrives in real time, so the two clocks are one."""

    def __init__(self, submit: Submit, live: bool, llm_delay: float | None) -> None:
        self._submit, self._live, self._llm_delay = submit, live, llm_delay
        self._open: dict[Job, _Ticket] = {}
        self._started = WeakSet[Job]()

    @property
    def is_simulated(self) -> bool:
        return self._llm_delay is not None

    def send(self, job: Job, now: float) -> None:
        self._open[job] = _Ticket(job, self._submit, now)
        self._started.add(job)

    def keep_open(self, jobs: Sequence[Job], now: float) -> None:
        """Start those of these jobs that are new, and cancel any others."""
        for job in [job for job in self._open if job not in jobs]:
            self._open.pop(job).cancel()
        for job in jobs:
            if job not in self._started:
                self.send(job, now)

    def collect(self, now: float) -> list[tuple[Job, Result]]:
        due = []
        for job, ticket in list(self._open.items()):
            while job in self._open and (result := self._next(job, ticket, now - ticket.since)):
                due.append((job, result))
                if result.done:
                    del self._open[job]
        return due

    def finish_all(self) -> list[tuple[Job, Result]]:
        """Wait for everything, off the clock."""
        results = []
        for job, ticket in self._open.items():
            while arrival := ticket.early or ticket.wait(None):
                ticket.early = None
                results.append((job, arrival[1]))
                if arrival[1].done:
                    break
        self._open.clear()
        return results

    def _next(self, job: Job, ticket: _Ticket, age: float) -> Result | None:
        if self._llm_delay is not None:
            if age < (self._llm_delay if job.simulated_s is None else job.simulated_s) - 1e-6:
                return None
            arrival = ticket.wait(0 if self._live else None)
        elif self._live:
            arrival = ticket.wait(0)
        else:
            ahead = age - (time.monotonic() - ticket.submitted)
            arrival = ticket.early or ticket.wait(max(0, ahead))
            ticket.early = arrival if arrival and arrival[0] > age else None
            if ticket.early:
                return None
        return arrival[1] if arrival else None
