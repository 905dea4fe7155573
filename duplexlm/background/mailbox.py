"""Deliver background results on a conversation's clock.

Work that took 1.3 s arrives 1.3 s later on that clock, however fast the audio is fed.
"""

import time
from dataclasses import dataclass

from duplexlm.background.jobs import Ask, Cancel, Command, Job, Render, Result, Transcribe
from duplexlm.background.process import Background, Ticket

# With a fixed LLM delay the other jobs take fixed times too: about what a laptop needs.
_FIXED_S = {Render: 0.16, Transcribe: 0.48}


@dataclass
class _Open:
    ticket: Ticket
    since: float
    early: tuple[float, Result] | None = None  # here already, but not yet due


class Mailbox:
    """`live` never waits: the audio arrives in real time, so the two clocks are one."""

    def __init__(self, background: Background, live: bool, llm_delay: float | None) -> None:
        self._background, self._live = background, live
        self._delays = None if llm_delay is None else _FIXED_S | {Ask: llm_delay}
        self._open: dict[Job, _Open] = {}

    def send(self, command: Command, now: float) -> None:
        if not isinstance(command, Cancel):
            self._open[command] = _Open(self._background.submit(command), now)
        elif entry := self._open.pop(command.job, None):
            self._background.cancel(entry.ticket)

    def collect(self, now: float) -> list[tuple[Job, Result]]:
        due = []
        for job, entry in list(self._open.items()):
            while job in self._open and (result := self._next(job, entry, now - entry.since)):
                due.append((job, result))
                if result.done:
                    del self._open[job]
        return due

    def finish_all(self) -> list[tuple[Job, Result]]:
        """Wait for everything, off the clock."""
        results = []
        for job, entry in self._open.items():
            while arrival := entry.early or entry.ticket.wait(None):
                entry.early = None
                results.append((job, arrival[1]))
                if arrival[1].done:
                    break
        self._open.clear()
        return results

    def cancel_all(self) -> None:
        while self._open:
            self._background.cancel(self._open.popitem()[1].ticket)

    def _next(self, job: Job, entry: _Open, age: float) -> Result | None:
        if self._delays:
            if age < self._delays[type(job)] - 1e-6:
                return None
            arrival = entry.ticket.wait(0 if self._live else None)
        elif self._live:
            arrival = entry.ticket.wait(0)
        else:
            ahead = age - (time.monotonic() - entry.ticket.submitted)
            arrival = entry.early or entry.ticket.wait(max(0, ahead))
            entry.early = arrival if arrival and arrival[0] > age else None
            if entry.early:
                return None
        return arrival[1] if arrival else None
