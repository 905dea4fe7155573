"""Keep the worker process running, and carry jobs to it and results back without blocking."""

import contextlib
import itertools
import os
import pickle
import queue
import subprocess
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import IO

from duplexlm._child import python_command
from duplexlm._errors import DuplexError
from duplexlm.jobs import Deliver, Job, Result

STOPPED = (
    "the background process has stopped. Unless the model was closed, it may have run out of "
    "memory: try a smaller --llm or --asr."
)
CRASHED = (
    "the background process crashed, and is starting again. If it ran out of memory, try a "
    "smaller --llm or --asr."
)
_FIRST_RETRY_S, _LONGEST_RETRY_S = 1, 30


@dataclass
class _Open:
    job: Job
    deliver: Deliver
    saw_a_crash: bool = False


class WorkerProcess:
    def __init__(self, module: str) -> None:
        """Runs that module's `main`, which imports its libraries and then waits for a setup."""
        self.crashes, self.is_restarting = 0, False
        self._module, self._numbers, self._lock = module, itertools.count(1), threading.Lock()
        self._open: dict[int, _Open] = {}
        self._outbox: queue.SimpleQueue[object] = queue.SimpleQueue()
        self._loaded: queue.SimpleQueue[Result] = queue.SimpleQueue()
        self._outcome: Result | None = None
        self._closed = threading.Event()
        self._process = self._launch()

    def load(self, setup: object) -> None:
        self._setup = setup
        self._feed()
        threading.Thread(target=self._supervise, daemon=True).start()

    def wait_until_loaded(self) -> None:
        """Raises the reason if it could not load."""
        self._outcome = self._outcome or self._loaded.get()
        if self._outcome.error:
            raise DuplexError(self._outcome.error)

    def submit(self, job: Job, deliver: Deliver) -> Callable[[], None]:
        with self._lock:
            if self._closed.is_set():
                raise DuplexError(STOPPED)
            number = next(self._numbers)
            self._open[number] = _Open(job, deliver)
            self._outbox.put((number, job))
        return partial(self._cancel, number)

    def close(self) -> None:
        with self._lock:
            self._closed.set()
        self._process.kill()
        self._process.wait()

    def _cancel(self, number: int) -> None:
        with self._lock:
            if self._open.pop(number, None):
                self._outbox.put((number, None))

    def _launch(self) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            python_command(self._module, "main"),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"TOKENIZERS_PARALLELISM": "false", "OPENBLAS_NUM_THREADS": "1"},
            # Ctrl-C is for the parent to handle. In a session of its own, Linux would give it as
            # much time as the tick, however nice it is.
            process_group=0,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )

    def _feed(self) -> None:
        self._outbox = queue.SimpleQueue()
        for message in (self._setup, *((n, entry.job) for n, entry in self._open.items())):
            self._outbox.put(message)
        pipe = self._process.stdin
        threading.Thread(target=_write, args=(pipe, self._outbox), daemon=True).start()

    def _supervise(self) -> None:
        """If the first process cannot load, none could. A later one may lack memory for now."""
        failures = 0
        while True:
            failures = 0 if self._read() else failures + 1
            self._process.kill()
            self._process.wait()
            with self._lock:
                self._outbox.put(None)
                if self._closed.is_set() or (failures and not self.crashes):
                    self._closed.set()
                    break
                self.crashes, self.is_restarting = self.crashes + 1, True
                self._fail_suspects()
            self._closed.wait(min(_FIRST_RETRY_S * (2 ** min(failures, 8) - 1), _LONGEST_RETRY_S))
            with self._lock:
                if self._closed.is_set():
                    break
                self._process = self._launch()
                self._feed()
        self._loaded.put(Result(error=STOPPED))
        for entry in list(self._open.values()):
            entry.deliver(None)

    def _fail_suspects(self) -> None:
        """The other jobs are redone. One that has seen two crashes may be their cause."""
        for number, entry in list(self._open.items()):
            if entry.saw_a_crash or not entry.job.can_be_redone:
                self._open.pop(number).deliver(Result(error=CRASHED))
            entry.saw_a_crash = True

    def _read(self) -> bool:
        """Deliver results until the process ends. Returns whether it had loaded."""
        loaded, replies = False, self._process.stdout
        assert replies
        with contextlib.suppress(EOFError, pickle.UnpicklingError), replies:
            while True:
                number, result = pickle.load(replies)  # Our own child wrote this.
                if not number:
                    loaded = not result.error
                    self.is_restarting &= not loaded
                    self._loaded.put(result)
                elif entry := (self._open.pop if result.done else self._open.get)(number, None):
                    entry.deliver(result)
        return loaded


def _write(pipe: IO[bytes], outbox: queue.SimpleQueue[object]) -> None:
    with contextlib.suppress(OSError), pipe:
        for message in iter(outbox.get, None):
            pickle.dump(message, pipe)
            pipe.flush()
