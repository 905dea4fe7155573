"""A local stand-in for an OpenAI-compatible server, which gives one answer or one fault."""

import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

ANSWER = "Rice and beans are cheap. Food banks can also help."


class LLMServer(ThreadingHTTPServer):
    """`body` is a string, or an iterable of strings that are sent as they come.

    `first` holds a status, a body and headers for each request that is to get something else.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.reset()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def reset(self):
        self.requests, self.status, self.body = [], 200, stream_of(ANSWER)
        self.first = []

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


def chunk(finish_reason=None, **delta):
    choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
    return f"data: {json.dumps({'choices': [choice]}, ensure_ascii=False)}\r\n\r\n"


def stream_of(text):
    pieces = "".join(chunk(content=text[i : i + 3]) for i in range(0, len(text), 3))
    opening = ": keep-alive\r\n\r\n" + chunk(role="assistant", content=None)
    return opening + pieces + chunk("stop") + 'data: {"choices": []}\r\n\r\ndata: [DONE]\r\n\r\n'


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(
            request | {"path": self.path, "key": self.headers["Authorization"]}
        )
        server = self.server
        status, body, headers = (
            server.first.pop(0) if server.first else (server.status, server.body, {})
        )
        self.send_response(status)
        for header in headers.items():
            self.send_header(*header)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        with suppress(ConnectionError):
            for piece in [body] if isinstance(body, str) else body:
                self.wfile.write(piece.encode())

    def log_message(self, *_):
        pass
