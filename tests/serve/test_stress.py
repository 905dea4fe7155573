import base64
import gc
import json
import random
import socket as sockets
import struct
from contextlib import suppress

import numpy as np
import pytest
import sphn
from websockets.exceptions import ConnectionClosed

from duplexlm import Conversation
from duplexlm.serve import config
from duplexlm.serve.app import _PROTOCOLS
from duplexlm.serve.connection import Connection
from tests.llm_server import stream_of
from tests.serve.serving import CHAT, LIVE, PATIENCE_S, REALTIME, ROUTES, serving, wait_for

LONG = "x" * (config.TEXT_CHARS + 1)
TEN_SECONDS = json.dumps(
    {"type": "input_audio_buffer.append", "audio": base64.b64encode(bytes(480_000)).decode()}
)


def ending(socket, messages=()):
    """The status and the reason with which the server hangs up."""
    with suppress(ConnectionClosed):
        for message in messages:
            socket.send(message)
    with pytest.raises(ConnectionClosed) as closed:
        while True:
            socket.recv(PATIENCE_S)
    return f"{closed.value.rcvd}"


@pytest.mark.parametrize(
    ("route", "messages", "expected"),
    [
        (REALTIME, [TEN_SECONDS] * 4, "30 s ahead"),
        (REALTIME, ['{"type": "input_audio_buffer.clear"}'] * 2000, "too fast"),
        (CHAT, ["hello"], "binary messages only"),
        (CHAT, [b"\x01OggS" + bytes(range(256)) * 40], "not one Ogg/Opus stream"),
        (f"{CHAT}?text_prompt={LONG}", [], "Shorten it"),
    ],
    ids=["backlog", "rate", "text", "noise", "role"],
)
def test_a_client_past_a_limit_is_told_why(served, route, messages, expected):
    with served.connect(route) as socket:
        assert expected in ending(socket, messages)


def test_a_huge_message_ends_the_call(served):
    with served.connect(LIVE) as socket:
        # The rest of it is never read, so a reset can overtake the status.
        assert ending(socket, ["x" * (config.MESSAGE_BYTES + 1)])[:4] in ("1009", "None")


def test_a_silent_client_is_dropped(model):
    with serving(model, idle_s=0.3) as served:
        for route in ROUTES:
            with served.connect(route) as socket:
                assert "Nothing was sent" in ending(socket)
        served.wait_until_empty()


def test_a_client_that_does_not_read_is_dropped(served, monkeypatch):
    monkeypatch.setattr("duplexlm.serve.json_events.COMMAND_COST", 0)
    monkeypatch.setattr(config, "BURST_BYTES", 10**9)
    with served.connect(REALTIME) as socket:
        socket.recv_flow_control.acquire()  # It stops reading from the network.
        socket.send(json.dumps({"type": "session.update", "session": {"instructions": LONG[1:]}}))
        while not served.metric("hangups_total", reason="slow_reader"):
            socket.send('{"type": "session.update", "session": {}}')
            if not served.metric("conversations"):
                break
        served.wait_until_empty()
        socket.recv_flow_control.release()
    wait_for(lambda: served.metric("hangups_total", reason="slow_reader"))


def test_a_bad_event_names_its_field_and_the_call_goes_on(served):
    with served.call(REALTIME) as call:
        call.send("session.update", session={"instructions": LONG}, event_id="mine")
        error = call.until("error")["error"]
        assert (error["param"], error["event_id"]) == ("session.instructions", "mine")
        call.send_raw("[" * 5000)
        assert call.until("error")["error"]["code"] == "invalid_json"
        assert call.open(instructions="Fine.")["session"]["instructions"] == "Fine."


PART = {"type": "input_text", "text": "Hi.", "audio": "AAAA", "transcript": None}
FORMAT = {"format": {"type": "audio/pcm", "rate": 16000}}
FIELDS = {
    "event_id": "e",
    "audio": "AAAAAA==",
    "content": "Hello.",
    "delegation_id": None,
    "item_id": "i",
    "previous_item_id": "root",
    "audio_end_ms": 5,
    "item": {"id": "i", "type": "message", "role": "user", "content": [PART], "call_id": "c"},
    "response": {"instructions": "Go.", "metadata": {"a": "b"}},
    "session": {
        "instructions": "Hi.",
        "audio": FORMAT | {"input": FORMAT | {"turn_detection": {}}, "output": FORMAT},
        "tools": [{"name": "f", "parameters": {"type": "object"}}],
        "delegation": {"type": "client"},
        "duplexlm": {"patience": 0.5},
    },
}
ODD = [None, True, -1, 1e308, 2**80, "", "\ud800", "\x00", "function_call_output", [], {}, [[{}]]]


def mutated(value, rng):
    if rng.random() < 0.04:
        return rng.choice(ODD)
    if isinstance(value, dict):
        return {key: mutated(each, rng) for key, each in value.items() if rng.random() > 0.04}
    return [mutated(each, rng) for each in value] if isinstance(value, list) else value


@pytest.mark.parametrize("route", [REALTIME, LIVE])
def test_fuzzed_events_are_obeyed_or_refused(served, route):
    rng, kinds = random.Random(0), sorted(_PROTOCOLS[route]._handlers.keys() - {"session.close"})
    for _ in range(6):
        with served.call(route) as call:
            for _ in range(150):
                text = json.dumps(mutated(FIELDS | {"type": rng.choice(kinds)}, rng))
                call.send_raw(text[: rng.randrange(len(text))] if rng.random() < 0.05 else text)
            call.send("the.end")
            call.until("error", "the.end")
        assert 10 < len(call.all("error")) < 130
        assert {event["error"]["type"] for event in call.all("error")} == {"invalid_request_error"}


def test_fuzzed_opus_is_played_or_refused(served, question):
    rng, writer = random.Random(0), sphn.OpusStreamWriter(24000)
    stream = b"".join(map(writer.append_pcm, question[: 3 * 1920].reshape(3, -1)))
    for _ in range(40):
        broken = bytearray(stream)
        for _ in range(rng.randint(1, 4)):
            broken[rng.randrange(rng.choice([100, len(broken)]))] = rng.randrange(256)
        with served.connect(CHAT) as socket:
            assert ending(socket, [b"\x01" + broken, b"", "end"])[:4] in ("1003", "1007")
        served.wait_until_empty()


def test_broken_connections_leave_nothing_behind(served, server, question):
    def alive():
        gc.collect()
        return sum(
            type(each) is Conversation or Connection in type(each).__mro__
            for each in gc.get_objects()
        )

    server.body = stream_of("Rice.")
    before, rng = alive(), random.Random(0)
    with served.call(REALTIME, instructions="Steady.") as steady:
        steady.say(question)
        for _ in range(24):
            wait_for(lambda: served.scheduler.free_slots)
            with served.connect(rng.choice(ROUTES) + "?text_prompt=Secret") as socket:
                socket.send(json.dumps({"type": "session.start", "session": {}}))
                if rng.random() < 0.5:
                    socket.recv(PATIENCE_S)
                with suppress(OSError):
                    linger = struct.pack("ii", 1, 0)
                    socket.socket.setsockopt(sockets.SOL_SOCKET, sockets.SO_LINGER, linger)
                    socket.socket.shutdown(sockets.SHUT_RDWR)
        steady.until("response.done", "Rice")
    served.wait_until_empty()
    assert "Secret" not in json.dumps(server.requests)
    wait_for(lambda: alive() <= before + 1)  # The scheduler's last batch may still be named.


def test_draining_lets_a_call_finish(model):
    with serving(model) as served, served.connect(CHAT) as socket:
        socket.recv(PATIENCE_S)
        served.scheduler.drain(PATIENCE_S)
        assert (served.scheduler.status, served.scheduler.free_slots) == ("draining", 0)
        socket.send(b"\x01" + sphn.OpusStreamWriter(24000).append_pcm(np.zeros(1920, "f")))
        assert socket.recv(PATIENCE_S)[0] == 1
        served.scheduler.drain(0)
        assert ending(socket).startswith("1001")
