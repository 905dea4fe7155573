import json
import ssl

import pytest
import trustme
from websockets.exceptions import InvalidStatus

from duplexlm.serve.app import listening
from duplexlm.serve.config import ServerConfig
from duplexlm.serve.scheduler import Scheduler
from tests.serve.serving import CHAT, ROUTES, Served, get, serving


def status(served, route=CHAT, **options):
    try:
        with served.connect(route, **options):
            return 101
    except InvalidStatus as refusal:
        return refusal.response.status_code


def test_it_is_unhealthy_until_the_model_is_there():
    with listening(scheduler := Scheduler(ServerConfig()), "127.0.0.1", 0) as url:
        code, body = get(f"{url}/health")
        assert (code, json.loads(body)["status"]) == (503, "loading")
        assert status(Served(scheduler, url)) == 503


def test_a_full_server_refuses_until_a_caller_leaves(model):
    with serving(model, slots=1) as served:
        assert json.loads(get(f"{served.url}/health")[1])["free_slots"] == 1
        with served.connect(CHAT):
            assert [status(served, route) for route in ROUTES] == [503] * 3
            assert json.loads(get(f"{served.url}/health")[1])["free_slots"] == 0
        served.wait_until_empty()
        assert status(served) == 101
        assert 'duplexlm_refused_total{reason="full"} 3' in get(f"{served.url}/metrics")[1]


def test_the_token_guards_calls_and_metrics(model):
    with serving(model, token="sesame") as served:
        assert [status(served, route) for route in ROUTES] == [401] * 3
        assert status(served, f"{CHAT}?token=s%C3%A9same") == 401
        assert status(served, f"{CHAT}?token=sesame") == 101
        assert status(served, additional_headers={"Authorization": "bearer sesame"}) == 101
        assert status(served, subprotocols=["realtime", "openai-insecure-api-key.sesame"]) == 101
        assert get(f"{served.url}/metrics")[0] == 401
        assert get(f"{served.url}/metrics", Authorization="Bearer sesame")[0] == 200
        assert get(f"{served.url}/health")[0] == get(f"{served.url}/")[0] == 200


def test_only_its_own_and_listed_pages_may_call(model):
    with serving(model, origins=("https://shop.example",)) as served:
        for origin in (served.url, "https://shop.example"):
            assert status(served, origin=origin) == 101
        for origin in ("https://other.example", "null", "http://[", "http://127.0.0.1:1"):
            assert status(served, origin=origin) == 403


def test_tls(model, tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context()
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "c")
    authority.configure_trust(context)
    with serving(model, tls=[str(tmp_path / "c")]) as served:
        assert status(served, ssl=context) == 101
        with pytest.raises(ssl.SSLCertVerificationError):
            status(served)
