"""A real server on loopback, and a plain client for it."""

import base64
import json
import threading
import time
import urllib.request
from contextlib import contextmanager
from dataclasses import dataclass
from urllib.error import HTTPError

from websockets.sync.client import connect

from duplexlm._wire import Format
from duplexlm.serve.app import listening
from duplexlm.serve.config import ServerConfig
from duplexlm.serve.scheduler import Scheduler
from tests.llm_server import chunk, stream_of

PATIENCE_S = 60
_UNPACED = {"calls_per_s": 1e9, "connections_per_s": 1e9, "refuses_when_late": False}
CHAT, REALTIME, LIVE = ROUTES = "/api/chat", "/v1/realtime", "/v1/live/sessions"


@dataclass
class Served:
    scheduler: Scheduler
    url: str

    def address(self, route):
        return "ws" + self.url.removeprefix("http") + route

    def connect(self, route, **options):
        return connect(self.address(route), proxy=None, close_timeout=1, max_queue=None, **options)

    @contextmanager
    def call(self, route, **session):
        """On one of OpenAI's routes, past the opening events."""
        with self.connect(route) as socket:
            call = Call(socket.send, lambda: socket.recv(PATIENCE_S), route)
            call.open(**session)
            yield call

    def metric(self, name, **labels):
        return self.scheduler.metrics.registry.get_sample_value(f"duplexlm_{name}", labels) or 0

    def wait_until_empty(self):
        wait_for(lambda: not self.metric("conversations"))


@contextmanager
def serving(model, tls=(), **settings):
    scheduler, ready = Scheduler(ServerConfig(**_UNPACED | settings)), threading.Event()
    with listening(scheduler, "127.0.0.1", 0, *tls) as url:
        thread = threading.Thread(target=scheduler.run, args=(model, ready.set))
        thread.start()
        try:
            assert ready.wait(PATIENCE_S)
            yield Served(scheduler, url)
        finally:
            scheduler.drain(0)
            thread.join()


class Call:
    def __init__(self, send, receive, route):
        self.send_raw, self._receive, self.events = send, receive, []
        self._is_live = route.startswith(LIVE)

    def open(self, **session):
        self.send("session.start" if self._is_live else "session.update", session=session)
        return self.until("session.started" if self._is_live else "session.updated")

    def send(self, type, **fields):
        self.send_raw(json.dumps({"type": type, **fields}))

    def say(self, audio, wire=None):
        data, step = (wire or Format()).encode(audio), 2001  # Odd, to cut samples in two.
        append = "session.input_audio.append" if self._is_live else "input_audio_buffer.append"
        for start in range(0, len(data), step):
            self.send(append, audio=base64.b64encode(data[start : start + step]).decode())

    def until(self, type, having=""):
        deadline = time.monotonic() + PATIENCE_S
        while time.monotonic() < deadline:
            self.events.append(event := json.loads(message := self._receive()))
            if event["type"] == type and having in str(message):
                return event
        raise TimeoutError(f"no {type} with {having!r}")

    def all(self, type):
        return [event for event in self.events if event["type"] == type]

    def text(self, type):
        return "".join(event["delta"] for event in self.all(type))

    def sound(self, type):
        return b"".join(base64.b64decode(event["delta"]) for event in self.all(type))


@dataclass
class Answers:
    """A body for the LLM server: the first whose key is in the last message, or is its role."""

    server: object
    bodies: dict

    def __iter__(self):
        last = self.server.requests[-1]["messages"][-1]
        keys = (key for key in self.bodies if key == last["role"] or key in last["content"])
        body = self.bodies[next(keys)]
        yield body if body.startswith("data:") else stream_of(body)


def calling(name, id="c1", **arguments):
    function = {"name": name, "arguments": json.dumps(arguments)}
    calls = [{"index": 0, "id": id, "type": "function", "function": function}]
    return chunk(tool_calls=calls) + chunk("tool_calls") + "data: [DONE]\r\n\r\n"


def get(url, data=None, **headers):
    """The status and the body. With `data` it is a POST."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(urllib.request.Request(url, data, headers)) as response:
            return response.status, response.read().decode()
    except HTTPError as error:
        return error.code, error.read().decode()


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return result
