import logging

import pytest

from tests.serve.serving import serving


@pytest.fixture
def unclocked(monkeypatch):
    """Audio is heard as fast as the machine can, gaps pass at twice the pace, and none is stale."""
    for module in ("input_queue", "live"):
        monkeypatch.setattr(f"duplexlm.serve.{module}.TICK_S", 0.04)
    monkeypatch.setattr("duplexlm.serve.input_queue._FASTEST_S", 0.01)
    monkeypatch.setattr("duplexlm.serve.input_queue.STALE_S", 1e9)


@pytest.fixture
def served(model, server, unclocked):
    with serving(model) as served:
        yield served
        served.wait_until_empty()


@pytest.fixture(autouse=True)
def no_call_fails(caplog):
    yield
    errors = [r for r in caplog.get_records("call") if r.levelno >= logging.ERROR]
    # A test's own client may complain when the test breaks its socket.
    assert not [r for r in errors if r.name != "websockets.client"]
