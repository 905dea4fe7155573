import numpy as np
import pytest

from duplexlm import DuplexError
from duplexlm.bench.remote import remote
from tests.serve.serving import ROUTES, serving


@pytest.mark.parametrize("route", ROUTES)
def test_the_bench_hears_a_reply_over_each_protocol(served, route, question):
    system = remote(served.url + route, llm_delay=0.1)
    heard = np.pad(question, (0, -len(question) % system.chunk + 30 * 24000))
    with system.open() as listen:
        chunks = enumerate(heard.reshape(-1, system.chunk))
        first = next(n for n, chunk in chunks if np.abs(listen(chunk)[0]).max() > 0.02)
    assert first * system.chunk > 0.8 * len(question)


def test_a_refusal_names_the_server_but_not_the_token(model):
    with serving(model, token="sesame") as served, pytest.raises(DuplexError) as refusal:
        remote(f"{served.url}/v1/realtime?token=wrong", 0).open().__enter__()
    message = str(refusal.value)
    assert "401" in message and "DUPLEXLM_TOKEN" in message and "wrong" not in message


@pytest.mark.parametrize("address", ["ws://localhost/other", "ws://localhost:port/api/chat"])
def test_an_unusable_address_is_refused(address):
    with pytest.raises(DuplexError, match="localhost"):
        remote(address, 0)
