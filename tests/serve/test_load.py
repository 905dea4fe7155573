"""Stalls, slow steps, floods and restarts."""

import json
import socket as sockets
import time
from unittest import mock
from urllib.parse import quote, urlsplit

import numpy as np
import pytest
import sphn
from websockets.exceptions import ConnectionClosed, InvalidStatus

from duplexlm import Event
from duplexlm.serve import config, scheduler
from duplexlm.serve.admission import Pacer
from duplexlm.serve.config import ServerConfig
from duplexlm.serve.input_queue import InputQueue
from duplexlm.serve.scheduler import Scheduler
from duplexlm.serve.steering import Steering
from tests.serve.serving import CHAT, LIVE, PATIENCE_S, REALTIME, get, serving, wait_for


def opus(frames):
    writer = sphn.OpusStreamWriter(24000)
    return b"".join(writer.append_pcm(np.zeros(1920, "f")) for _ in range(frames))


def raw(served):
    return sockets.create_connection(("127.0.0.1", urlsplit(served.url).port), PATIENCE_S)


@pytest.mark.parametrize("fills_gaps", [False, True])
def test_a_stream_that_stalls_for_two_seconds_loses_nothing_and_catches_up(fills_gaps):
    """Frames 25 to 49 are held up, and come together with the 50th."""
    queue, heard, sent = InputQueue(fills_gaps, 0), {}, 0
    for now in np.arange(0, 8, 0.005):
        while sent * 0.08 <= now and not 2 <= now < 4:
            queue.add_frames([sent := sent + 1], now)
        assert not queue.drop_stale(now)
        if (frame := queue.take_frame(now)) and not frame.is_filler:
            heard[frame.audio] = now
    assert list(heard) == list(range(1, sent + 1))
    assert all(at - (n - 1) * 0.08 < 0.01 for n, at in heard.items() if at > 6.1)


@pytest.mark.parametrize("size", [1, 7, 100_000])
def test_opus_before_the_handshake_and_in_any_size_is_answered_frame_for_frame(served, size):
    stream, reader = opus(6), sphn.OpusStreamReader(24000)
    with served.connect(CHAT) as socket:
        for start in range(0, len(stream), size):
            socket.send(b"\x01" + stream[start : start + size])
        assert socket.recv(PATIENCE_S) == b"\x00"
        assert [len(reader.append_bytes(socket.recv(PATIENCE_S)[1:])) for _ in range(6)] == [
            1920
        ] * 6


def test_a_slow_step_is_explained_and_no_more_callers_are_let_in(model, monkeypatch, caplog):
    step = model.step
    monkeypatch.setattr(model, "step", lambda frames: time.sleep(0.4) or step(frames))
    monkeypatch.setattr("duplexlm.serve.input_queue.STALE_S", 0.2)
    monkeypatch.setattr(scheduler, "_LATE_FOR_S", PATIENCE_S)
    with serving(model, refuses_when_late=True) as served:
        with served.connect(CHAT) as socket:
            socket.send(b"\x01" + opus(5))
            messages = [socket.recv(PATIENCE_S) for _ in range(7)]
            with pytest.raises(InvalidStatus) as refusal:
                served.connect(CHAT).__enter__()
        served.wait_until_empty()
        assert served.scheduler.free_slots
    assert [message[0] for message in messages].count(1) == 5
    assert any(b"duplexlm.dropped" in message for message in messages)
    assert b"overloaded" in refusal.value.response.body
    assert caplog.text.count("lower --max-conversations") == 1


def test_health_shows_a_background_process_that_is_restarting(served, model, monkeypatch):
    with served.call(LIVE) as call:
        monkeypatch.setattr(type(model), "_worker_state", "restarting")
        status, body = get(f"{served.url}/health")
        assert (status, json.loads(body)["status"]) == (503, "restarting")
        call.until("session.output_audio.delta")
    served.wait_until_empty()
    monkeypatch.undo()
    with served.call(LIVE):
        assert get(f"{served.url}/health")[0] == 200


@pytest.mark.parametrize(("step_s", "shows"), [(0.03, True), (0.05, False)])
def test_partials_are_left_out_while_steps_take_most_of_the_time(monkeypatch, step_s, shows):
    clock, call = [0.0], scheduler.ActiveCall(mock.Mock(), mock.Mock(), None)

    def step(frames):
        clock[0] += step_s
        return dict.fromkeys(frames, (None, Event(time=0)))

    monkeypatch.setattr(scheduler, "time", mock.Mock(monotonic=lambda: clock[0]))
    stepping = Scheduler(ServerConfig())
    for n in range(50):
        clock[0] = n * 0.08
        stepping._step(mock.Mock(step=step), {call: mock.Mock()})
    first, *_, last = call.steering.show_partials.call_args_list
    assert (first.args, last.args) == ((True,), (shows,))


def test_warming_up_speaks_at_every_batch_size(model, monkeypatch):
    step, speakers = model.step, []

    def counted(frames):
        speakers.append(sum(event.action == "speak" for _, event in step(frames).values()))

    monkeypatch.setattr(model, "step", counted)
    Scheduler(ServerConfig(slots=3)).warm_up(model)
    assert set(speakers) == {1, 2, 3}


def test_early_requests_are_counted_by_their_outcome():
    counting, call = Scheduler(ServerConfig()), scheduler.ActiveCall(None, None, None)
    notes = [(1, "guessed"), (1, "cancelled"), (2, "guessed"), (2, "sent"), (2, "cancelled")]
    for id, state in [*notes, (3, "sent"), (3, "cancelled"), (4, "guessed"), (4, "cancelled")]:
        counting._count(call, Event(time=0, requests=({"id": id, "state": state},)), 1)
    value = counting.metrics.registry.get_sample_value
    counts = [value("duplexlm_early_requests_total", {"outcome": o}) for o in ("dropped", "used")]
    assert counts == [2, 1]


def test_one_address_is_paced_and_another_is_not():
    pacer = Pacer(2, 3)
    delays = [pacer.delay("flood", 100) for _ in range(15)]
    assert delays == [0, 0, 0, *np.arange(0.5, 5.5, 0.5), None, None]
    assert pacer.delay("other", 100) == 0 and pacer.delay("flood", 106) == 0


def test_an_address_that_opens_too_many_calls_is_told(model):
    with serving(model, slots=1, calls_per_s=0.001) as served:
        for _ in range(2):
            with served.connect(LIVE):
                pass
            served.wait_until_empty()
        with pytest.raises(InvalidStatus, match="429"):
            served.connect(LIVE).__enter__()


@pytest.mark.parametrize(
    "sent",
    [b"", b"GET /hea", b"POST /v1/realtime/calls HTTP/1.1\r\nHost: x\r\nContent-Length: 9\r\n\r\n"],
)
def test_a_connection_without_a_whole_request_is_closed(served, monkeypatch, sent):
    with served.call(REALTIME) as call:
        monkeypatch.setattr(config, "REQUEST_S", 0.2)
        with raw(served) as connection:
            connection.sendall(sent)
            assert connection.recv(1) == b""
        assert call.open()


def test_text_that_is_not_utf8_ends_the_call_without_a_traceback(served, caplog):
    with served.connect(LIVE) as socket, pytest.raises(ConnectionClosed, match="1007"):
        socket.send(b"\xff\xfe", text=True)
        socket.recv(PATIENCE_S)
    assert not caplog.text


def test_a_long_role_fits_in_the_address_and_a_longer_one_is_explained(served, monkeypatch):
    roles, role = [], "Sei höflich. " * 2000
    monkeypatch.setattr(Steering, "instruct", lambda _, text: roles.append(text))
    with served.connect(f"{CHAT}?text_prompt={quote(role)}"):
        assert wait_for(lambda: roles) == [role.strip()]
    with raw(served) as connection:
        connection.sendall(b"GET /api/chat?text_prompt=".ljust(config.HEAD_BYTES + 1, b"x"))
        assert b"text_prompt, shorten" in connection.makefile("rb").read()
