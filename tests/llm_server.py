"""A local server that speaks OpenAI's streamed chat completions."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

ANSWER = "Rice and beans are cheap. Food banks can also help."


class LLMServer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.reset()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def reset(self):
        self.requests, self.status, self.body = [], 200, stream_of(ANSWER)

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


def stream_of(text):
    deltas = [{"role": "assistant", "content": None}]
    deltas += [{"content": text[i : i + 3]} for i in range(0, len(text), 3)]
    chunks = [{"choices": [{"delta": delta}]} for delta in deltas] + [{"choices": []}]
    lines = [": keep-alive", *(f"data: {json.dumps(c, ensure_ascii=False)}" for c in chunks)]
    return "\r\n\r\n".join([*lines, "data: [DONE]", ""])


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(
            body | {"path": self.path, "key": self.headers["Authorization"]}
        )
        self.send_response(self.server.status)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        self.wfile.write(self.server.body.encode())

    def log_message(self, *_):
        pass
