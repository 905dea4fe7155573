"""Measure `duplexlm serve` on loopback: paced callers, and connections made and broken."""

import argparse
import asyncio
import json
import logging
import random
import re
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from statistics import median
from urllib.request import urlopen

import numpy as np
from prometheus_client.parser import text_string_to_metric_families
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from duplexlm._audio import read_channels
from duplexlm._clock import FRAME_SAMPLES, TICK_S, samples
from duplexlm._wire import OpusWriter
from duplexlm.bench.remote import remote
from duplexlm.bench.system import audible_spans
from duplexlm.cli.plan import SAMPLE
from duplexlm.train.activity import active_spans
from tools.llm_server import quick_llm, serve
from training.figures import table

_ROUTES = ("/api/chat", "/v1/realtime", "/v1/live/sessions")
_TURN_S, _STAGGER_S = 10, 1.37
_SOAK_STEP, _TOGETHER = 250, 4
# It takes about half of a turn to say.
_ANSWER = "You could cook rice with beans, or make a soup from whatever vegetables you have left."


def socket_at(url: str, route: str) -> str:
    return "ws" + url.removeprefix("http") + route


def call(url: str, delay_s: float, is_over: threading.Event) -> list[float | None]:
    """Asks the sample question again and again. Returns the gap before each reply."""
    question, system = read_channels(SAMPLE)[:, 0], remote(url, llm_delay=0.2)
    turn = np.pad(question, (0, samples(_TURN_S) - len(question))).reshape(-1, system.chunk)
    end, gaps = active_spans(question)[-1][1], list[float | None]()
    time.sleep(delay_s)
    with system.open() as listen:
        while not is_over.is_set():
            spans = audible_spans(np.concatenate([listen(chunk)[0] for chunk in turn]))
            gaps.append(next((start - end for start, _ in spans if start > end - 0.25), None))
    return gaps


def make_and_break(url: str, rng: random.Random) -> None:
    address = socket_at(url, rng.choice(_ROUTES)) + "?text_prompt=Hello"
    while True:
        with suppress(InvalidStatus), connect(address, close_timeout=0.1) as client:
            start = json.dumps({"type": "session.start", "session": {}})
            with suppress(ConnectionClosed, TimeoutError, OSError):
                messages: list[str | bytes] = [start, start, "{", b"\x01" + rng.randbytes(500)]
                client.send(rng.choice(messages))
                client.recv(rng.choice([0, 0.1]))
                if rng.random() < 0.5:
                    client.socket.shutdown(socket.SHUT_RDWR)
            return


def flood(url: str, is_over: threading.Event) -> None:
    """One client that sends as fast as it can, and comes back whenever it is thrown out."""
    audio = {"type": "input_audio_buffer.append", "audio": "A" * 5120}
    messages = [json.dumps(audio), json.dumps({"type": "response.create"}), "{"]
    while not is_over.is_set():
        address = socket_at(url, _ROUTES[1])
        with suppress(InvalidStatus, ConnectionClosed, OSError), connect(address) as client:
            while not is_over.is_set():
                for message in messages:
                    client.send(message)


def is_in_step(url: str) -> bool:
    """Whether a Moshi client has all but three frames back, 0.3 s after it sent its last."""
    writer, question = OpusWriter(), read_channels(SAMPLE)[:, 0]
    frames = np.pad(question, (0, samples(8) - len(question))).reshape(-1, FRAME_SAMPLES)
    with connect(socket_at(url, _ROUTES[0]), max_queue=None) as client:
        client.recv()
        start, answered = time.monotonic(), 0
        for n, frame in enumerate(frames):
            time.sleep(max(0, start + n * TICK_S - time.monotonic()))
            client.send(b"\x01" + writer.encode(frame))
        time.sleep(0.3)
        with suppress(TimeoutError):
            while True:
                answered += client.recv(0)[0] == 1
    return answered >= len(frames) - 3


def metrics(url: str) -> dict[str, float]:
    with urlopen(f"{url}/metrics") as response:
        families = text_string_to_metric_families(response.read().decode())
    return {s.name.removeprefix("duplexlm_"): s.value for f in families for s in f.samples}


def added_by_wire(url: str) -> float:
    """From sending a frame of Opus to getting its answer, less the tick. In seconds."""
    before, writer, trips = metrics(url), OpusWriter(), []
    with connect(socket_at(url, "/api/chat")) as client:
        client.recv()
        for _ in range(50):
            sent = time.perf_counter()
            client.send(b"\x01" + writer.encode(np.zeros(FRAME_SAMPLES, np.float32)))
            client.recv()
            trips.append(time.perf_counter() - sent)
            time.sleep(max(0, TICK_S - trips[-1]))
    total, count = (metrics(url)[k] - before[k] for k in ("tick_seconds_sum", "tick_seconds_count"))
    return float(np.mean(trips)) - total / count


def soak(url: str, connections: int) -> None:
    rng = random.Random(0)
    for count in range(1, connections + 1):
        make_and_break(url, rng)
        if count % _SOAK_STEP == 0:
            megabytes = metrics(url)["process_resident_memory_bytes"] / 1e6
            print(f"After {count} connections: {megabytes:.0f} MB", flush=True)


def measure(
    url: str, callers: int, seconds: float, connections: int, floods: bool = False
) -> list[str]:
    before, is_over = metrics(url), threading.Event()
    with ThreadPoolExecutor(callers) as pool:
        calls = [
            pool.submit(call, url + _ROUTES[n % 2], n * _STAGGER_S, is_over) for n in range(callers)
        ]
        if floods:
            threading.Thread(target=flood, args=(url, is_over), daemon=True).start()
        try:
            time.sleep(seconds)
            soak(url, connections)
        finally:
            is_over.set()
    turns = [gap for each in calls for gap in each.result()]
    gaps = [gap for gap in turns if gap is not None]
    spent = {name: value - before.get(name, 0) for name, value in metrics(url).items()}
    ticks = spent["tick_seconds_count"]
    return [
        f"{callers}, and a flood" if floods else str(callers),
        f"{len(gaps)}/{len(turns)}",
        f"{median(gaps):.2f}",
        f"{1000 * spent['tick_seconds_sum'] / ticks:.0f}",
        f"{spent['late_ticks_total']:.0f}/{ticks:.0f}",
        f"{spent['dropped_frames_total']:.0f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--callers", type=int, nargs="+", default=[1, 4])
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--soak", type=int, default=0, help="connections to make and break")
    args = parser.parse_args()

    logging.getLogger("websockets").setLevel(logging.CRITICAL)  # We break its sockets on purpose.
    threading.Thread(target=(loop := asyncio.new_event_loop()).run_forever, daemon=True).start()
    llm = ["--llm", serve(partial(quick_llm, answer=_ANSWER), loop), "--llm-model", "stand-in"]
    command = [sys.executable, "-m", "duplexlm", "serve", "--port", "0", *llm]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            ready = next(line for line in server.stdout or () if line.startswith("Ready"))
            url = re.findall(r"http\S+", ready)[0]
            with ThreadPoolExecutor(_TOGETHER) as pool:
                in_step = sum(pool.map(is_in_step, [url] * _TOGETHER))
            wire = added_by_wire(url)
            rows = [measure(url, callers, args.seconds, args.soak) for callers in args.callers]
            rows.append(measure(url, 2, args.seconds, 0, floods=True))
            header = ["Turns answered", "Median gap, s", "Mean tick, ms", "Late", "Frames dropped"]
            print(table(["Callers", *header], rows))
            print(f"\nThe wire adds {1000 * wire:.1f} ms to a frame's round trip, beyond its tick.")
            print(f"Moshi clients that met the new server at once, in step: {in_step}/{_TOGETHER}.")
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
