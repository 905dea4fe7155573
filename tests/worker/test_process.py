import os
import queue

import pytest

from duplexlm import DuplexError
from duplexlm.jobs import Classify
from duplexlm.worker import process

WORKER = """
import os
from pathlib import Path
from duplexlm.jobs import Result
from duplexlm.worker.loop import serve

def load(outcomes):
    first, _, rest = Path(outcomes).read_text().partition(" ")
    Path(outcomes).write_text(rest)
    if first == "dies":
        os._exit(9)
    return lambda job: iter([Result(text=job.text)])

def main():
    serve(load)
"""


@pytest.fixture
def start(tmp_path, monkeypatch):
    (tmp_path / "echo_worker.py").write_text(WORKER)
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path}:", prepend=":")
    monkeypatch.setattr(process, "_FIRST_RETRY_S", 0.01)
    worker = process.WorkerProcess("echo_worker")

    def start(outcomes):
        (tmp_path / "outcomes").write_text(outcomes)
        worker.load(str(tmp_path / "outcomes"))
        worker.wait_until_loaded()
        return worker

    yield start
    worker.close()


def test_a_replacement_that_dies_while_loading_is_replaced_too(start):
    worker, results, failed = start("loads dies dies loads"), queue.SimpleQueue(), []
    worker._process.kill()
    worker.submit(Classify("Hello."), results.put)
    while (result := results.get()).error:
        failed.append(result.error)
        worker.submit(Classify("Hello."), results.put)
    assert (result.text, worker.crashes, worker.is_restarting) == ("Hello.", 3, False)
    assert {*failed} == {process.CRASHED}


def test_a_first_process_that_dies_while_loading_is_an_error(start):
    with pytest.raises(DuplexError, match="has stopped"):
        start("dies loads")


@pytest.mark.skipif(not hasattr(os, "getsid"), reason="POSIX only")
def test_it_gets_no_ctrl_c_but_shares_our_session_where_its_niceness_counts(start):
    pid = start("loads")._process.pid
    assert os.getpgid(pid) != os.getpgid(0) and os.getsid(pid) == os.getsid(0)
