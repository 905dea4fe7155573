"""What is sent, and the faults that a real server will not show on request."""

import itertools
import json
import time

import pytest

from tests.llm.asking import QUESTION, ask
from tests.llm_server import chunk, stream_of

KEY = "sk-secret-1234"


def test_the_request_and_the_stream(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    server.body = stream_of("Ça, c'est **Paris**.")
    assert ask(server.url + "/", "big").text == "Ça, c'est Paris."
    (request,) = server.requests
    assert (request["path"], request["key"]) == ("/v1/chat/completions", f"Bearer {KEY}")
    assert (request["model"], request["stream"], request["messages"]) == ("big", True, QUESTION)
    assert "tools" not in request


def test_no_key_sends_no_header(server, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    assert not ask(server.url).error
    assert server.requests[0]["key"] is None


@pytest.mark.parametrize(
    ("status", "body", "cause"),
    [
        (401, json.dumps({"error": {"message": f"bad key {KEY}"}}), "401 bad key <key>"),
        (429, '{"error": {"message": "slow down"}}', "429 slow down"),
        (200, "<html>", "not a stream"),
        (200, 'data: {"error": {"message": "overloaded"}}\n\n', "overloaded"),
        (200, "data: {\n\n", "did not answer"),
        (200, chunk(content="The capital is"), "broke off"),
        (200, chunk("stop", refusal="I will not."), "refused: I will not."),
        (200, chunk("content_filter"), "content filter"),
    ],
)
def test_a_fault_names_the_server_and_never_the_key(server, monkeypatch, status, body, cause):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    server.status, server.body = status, body
    error = ask(server.url).error
    assert error.startswith(server.url)
    assert cause in error
    assert KEY not in error
    assert len(server.requests) == 1


def test_keep_alives_do_not_put_off_the_time_out(server, monkeypatch):
    monkeypatch.setattr("duplexlm.llm.providers.STALL_S", 0.2)
    server.body = (time.sleep(0.02) or chunk(role="assistant") for _ in itertools.count())
    assert "timed out" in ask(server.url).error


@pytest.mark.parametrize("piece", ["And so it goes on. ", "on and ", "x" * 50, "<think>" * 500])
def test_an_endless_reply_is_cut_off(server, piece):
    server.body = itertools.repeat(chunk(content=piece))
    result = ask(server.url)
    assert result.cut_off
    assert len(result.text) <= 2000


def test_calls_are_joined_from_their_pieces(server):
    parts = [
        {"index": 0, "id": "a", "function": {"name": "book", "arguments": '{"day": '}},
        {"index": 1, "id": "b", "function": {"name": "clock"}},
        {"index": 0, "function": {"arguments": '"Monday"}'}},
    ]
    server.body = "".join(chunk(tool_calls=[part]) for part in parts) + chunk("tool_calls")
    assert [(call.id, call.name, call.arguments) for call in ask(server.url).calls] == [
        ("a", "book", '{"day": "Monday"}'),
        ("b", "clock", "{}"),
    ]
