"""Inside the worker process. It exchanges pickles with its parent over standard input and output.

In: a setup, then (id, job) to start a job or (id, None) to cancel it. Out: (id, Result).
"""

import os
import pickle
import queue
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

from duplexlm._errors import DuplexError, gist
from duplexlm.jobs import Job, Result

Run = Callable[[Job], Iterator[Result | None]]  # None is a step with nothing to tell.
Inbox = queue.SimpleQueue[tuple[int, Job | None]]


def serve(load: Callable[[Any], Run]) -> None:
    """`load` takes the parent's setup, and returns the function that runs a job in steps."""
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Whatever a library prints must stay out of the replies.
    if hasattr(os, "nice"):
        os.nice(5)
    setup, inbox = pickle.load(sys.stdin.buffer), Inbox()
    threading.Thread(target=_listen, args=(inbox,), daemon=True).start()
    try:
        run = load(setup)
    except DuplexError as error:
        _send(replies, 0, Result(error=str(error)))
        os._exit(1)
    _send(replies, 0, Result())
    _work(run, inbox, replies)


def _work(run: Run, inbox: Inbox, replies: BinaryIO) -> None:
    """One step of the most urgent job at a time, so that it needs only the spare cores."""
    jobs: dict[int, tuple[int, Iterator[Result | None]]] = {}
    while True:
        while not jobs or not inbox.empty():
            number, job = inbox.get()
            if job:
                jobs[number] = job.priority, run(job)
            else:
                jobs.pop(number, None)
        number = min(jobs, key=lambda n: jobs[n][0])
        if result := _next_result(jobs[number][1]):
            _send(replies, number, result)
            entry = jobs.pop(number)
            if not result.done:
                jobs[number] = entry  # now behind its equals, so that they take turns


def _next_result(steps: Iterator[Result | None]) -> Result | None:
    try:
        return next(steps)
    except DuplexError as error:
        return Result(error=str(error))
    except Exception as error:  # One failed job must not end the conversation.
        return Result(error=f"background work failed: {gist(error)}")


def _send(replies: BinaryIO, number: int, result: Result) -> None:
    pickle.dump((number, result), replies)
    replies.flush()


def _listen(inbox: Inbox) -> None:
    """Ends the process when the parent goes away, even in the middle of loading."""
    try:
        while True:
            inbox.put(pickle.load(sys.stdin.buffer))
    finally:
        os._exit(0)
