import time
from unittest import mock

import pytest

from duplexlm import DuplexError
from duplexlm.jobs import Ask, Result
from duplexlm.worker.mailbox import Mailbox

PIECE, END = Result(text="Hi", done=False), Result()


class Finished:
    """A background whose jobs have already run, for the given seconds."""

    def __init__(self, *arrivals):
        self._arrivals, self.cancelled = arrivals, []

    def submit(self, job, deliver):
        started = time.monotonic()
        for seconds, result in self._arrivals:
            with mock.patch("time.monotonic", return_value=started + seconds):
                deliver(result)
        return lambda: self.cancelled.append(job)


def delivered(background, times, **options):
    mailbox = Mailbox(background.submit, **{"live": False, "llm_delay": None} | options)
    mailbox.send(Ask([]), now=10)
    return [[result for _, result in mailbox.collect(now)] for now in times]


def test_work_arrives_as_late_as_it_took():
    background = Finished((0.5, PIECE), (1.3, END))
    assert delivered(background, [10.4, 10.8, 11.2, 11.6]) == [[], [PIECE], [], [END]]


def test_a_fixed_delay_replaces_the_real_one():
    background = Finished((0.5, PIECE), (9.0, END))
    assert delivered(background, [11.92, 12.0], llm_delay=2) == [[], [PIECE, END]]


def test_live_takes_what_is_there():
    assert delivered(Finished((5.0, PIECE)), [10.08, 999], live=True) == [[PIECE], []]


def test_a_job_that_is_no_longer_wanted_is_cancelled_once_and_for_all():
    background, job = Finished((0.0, END)), Ask([])
    mailbox = Mailbox(background.submit, live=False, llm_delay=None)
    for wanted in ([job], [job], [], [job]):
        mailbox.keep_open(wanted, now=0)
    assert (mailbox.collect(5), background.cancelled) == ([], [job])


def test_a_dead_process_is_an_error_and_not_a_hang():
    with pytest.raises(DuplexError, match="background process has stopped"):
        delivered(Finished((0, None)), [11], llm_delay=0)
