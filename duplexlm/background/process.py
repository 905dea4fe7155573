"""Start the background process, and carry jobs to it and results back without blocking."""

import contextlib
import itertools
import os
import pickle
import queue
import subprocess
import threading
import time
import weakref
from dataclasses import dataclass, field
from typing import IO

from duplexlm._child import python_command
from duplexlm._errors import DuplexError
from duplexlm.background.jobs import Job, Result, Setup

_STOPPED = (
    "the background process has stopped. Unless the model was closed, it may have run out of "
    "memory: try a smaller --llm or --asr."
)


@dataclass
class Ticket:
    number: int
    submitted: float = field(default_factory=time.monotonic)
    # Each result with the seconds it took since submission; None if the process is gone.
    arrivals: queue.SimpleQueue[tuple[float, Result] | None] = field(
        default_factory=queue.SimpleQueue
    )

    def wait(self, timeout: float | None) -> tuple[float, Result] | None:
        """The next result, or None if none came in time."""
        try:
            arrival = self.arrivals.get(timeout=timeout)
        except queue.Empty:
            return None
        if arrival is None:
            self.arrivals.put(None)
            raise DuplexError(_STOPPED)
        return arrival


class Background:
    def __init__(self, setup: Setup) -> None:
        process = subprocess.Popen(
            python_command("duplexlm.background.worker", "main"),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"TOKENIZERS_PARALLELISM": "false", "OPENBLAS_NUM_THREADS": "1"},
            start_new_session=True,  # Ctrl-C is for the parent to handle.
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
        self._process, self._numbers, self._ready = process, itertools.count(1), Ticket(0)
        self._tickets = {0: self._ready}
        self._outbox: queue.SimpleQueue[object] = queue.SimpleQueue()
        self._outbox.put(setup)
        self.close = weakref.finalize(self, _stop, process, self._outbox)
        threading.Thread(target=_write, args=(process.stdin, self._outbox), daemon=True).start()
        threading.Thread(target=_read, args=(process, self._tickets), daemon=True).start()

    def wait_until_loaded(self) -> None:
        arrival = self._ready.wait(None)
        if arrival and arrival[1].error:
            raise DuplexError(arrival[1].error)

    def submit(self, job: Job) -> Ticket:
        ticket = Ticket(next(self._numbers))
        self._tickets[ticket.number] = ticket
        if self._process.poll() is not None:
            raise DuplexError(_STOPPED)
        self._outbox.put((ticket.number, job))
        return ticket

    def cancel(self, ticket: Ticket) -> None:
        self._tickets.pop(ticket.number, None)
        self._outbox.put((ticket.number, None))


def _stop(process: subprocess.Popen[bytes], outbox: queue.SimpleQueue[object]) -> None:
    outbox.put(None)
    process.kill()
    process.wait()


def _write(pipe: IO[bytes], outbox: queue.SimpleQueue[object]) -> None:
    with contextlib.suppress(OSError), pipe:
        for message in iter(outbox.get, None):
            pickle.dump(message, pipe)
            pipe.flush()


def _read(process: subprocess.Popen[bytes], tickets: dict[int, Ticket]) -> None:
    assert process.stdout
    with contextlib.suppress(EOFError, pickle.UnpicklingError), process.stdout:
        while True:
            number, result = pickle.load(process.stdout)  # Our own child wrote this.
            if ticket := (tickets.pop(number, None) if result.done else tickets.get(number)):
                ticket.arrivals.put((time.monotonic() - ticket.submitted, result))
    process.kill()
    process.wait()
    for ticket in list(tickets.values()):
        ticket.arrivals.put(None)
