import logging

import pytest

from tests.serve.serving import serving


@pytest.fixture
def served(model, server):
    with serving(model) as served:
        yield served
        served.wait_until_empty()


@pytest.fixture(autouse=True)
def no_call_fails(caplog):
    yield
    errors = [r for r in caplog.get_records("call") if r.levelno >= logging.ERROR]
    # A test's own client may complain when the test breaks its socket.
    assert not [r for r in errors if r.name != "websockets.client"]
