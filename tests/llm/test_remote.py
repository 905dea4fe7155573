"""What is sent, and the faults that a real server will not show on request."""

import itertools
import json
import re
import time

import pytest

from duplexlm import DuplexError
from duplexlm.dialogue.history import History
from tests.llm.asking import QUESTION, ask
from tests.llm_server import ANSWER, chunk, stream_of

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
    assert len(server.requests) == 1 + (status == 429)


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


@pytest.mark.parametrize("index", [{}, {"index": 0}])
def test_whole_calls_stay_apart_without_an_index_of_their_own(server, index):
    server.body = "".join(
        chunk(tool_calls=[index | {"id": day, "function": {"name": "book", "arguments": day}}])
        for day in "12"
    ) + chunk("stop")
    assert [call.arguments for call in ask(server.url).calls] == ["1", "2"]


def test_any_base_url_and_extra_fields(server):
    url = server.url + "beta/openai/"
    assert ask(url, options={"reasoning_effort": "low"}).text == ANSWER
    (request,) = server.requests
    assert (request["path"], request["reasoning_effort"]) == (
        "/v1beta/openai/chat/completions",
        "low",
    )
    with pytest.raises(DuplexError, match="sets `stream` itself"):
        ask(url, options={"stream": False})


def test_a_providers_fields_survive_a_tool_round(server):
    signature = {"google": {"thought_signature": "abc"}}
    call = {"id": "a", "function": {"name": "clock"}, "extra_content": signature}
    thoughts = chunk(reasoning_content="I need ") + chunk(reasoning_content="the clock.")
    server.body = thoughts + chunk("stop", tool_calls=[call])
    history, result = History(QUESTION), ask(server.url)
    history.add_calls(result.calls)
    ask(server.url, messages=history.messages)
    sent = server.requests[1]["messages"][1]
    assert (result.text, sent["reasoning_content"]) == ("", "I need the clock.")
    assert sent["tool_calls"][0]["extra_content"] == signature


def test_roles_alternate_whatever_happened(server):
    happened = ["system", "assistant", "user", "user", "assistant", "tool", "user"]
    ask(
        server.url, messages=[{"role": role, "content": f"#{n}"} for n, role in enumerate(happened)]
    )
    sent = server.requests[0]["messages"]
    assert [m["role"] for m in sent[1:]] == [
        *["user", "assistant"] * 2,
        "tool",
        "assistant",
        "user",
    ]
    assert re.findall(r"#(\d)", json.dumps(sent)) == list("0123456")


def test_a_tool_is_always_sent_with_properties(server):
    ask(server.url, tools=({"type": "function", "function": {"name": "clock"}},))
    parameters = server.requests[0]["tools"][0]["function"]["parameters"]
    assert parameters == {"type": "object", "properties": {}}


BUSY = 'data: {"error": {"message": "busy", "code": 502}}\n\n'


@pytest.mark.parametrize(
    ("first", "is_retried"),
    [
        ((429, "{}", {"Retry-After": "0"}), True),
        ((503, "{}", {}), True),
        ((200, BUSY, {}), True),
        ((429, "{}", {"Retry-After": "20"}), False),
        ((400, "{}", {}), False),
        ((200, chunk(content="It is ") + BUSY, {}), False),
    ],
)
def test_a_busy_server_is_tried_once_more_before_the_first_token(server, first, is_retried):
    server.first = [first]
    result = ask(server.url)
    assert (len(server.requests), bool(result.error)) == (1 + is_retried, not is_retried)
    assert (result.text == ANSWER) == is_retried


def test_reasoning_that_only_ends_is_noticed_or_left_out(server, caplog):
    server.body = stream_of("Hmm. </think>Paris.")
    assert (ask(server.url, reasoning="first").text, caplog.text) == ("Paris.", "")
    assert ask(server.url).text == "Hmm. Paris."
    assert "--llm-reasoning first" in caplog.text


def test_a_server_is_shown_the_last_hundred_turns_or_so(model, server):
    with model.conversation() as conversation:
        history = conversation._session.dialogue.history
        for number in range(300):
            history.add("user", f"This is what I say in turn {number}.")
            history.add("assistant", "I see, go on.")
            words = sum(len(message["content"].split()) for message in history.window("And?"))
            assert min(12 * number, 735) <= words <= 1500
