"""Measure `duplexlm talk` on a virtual sound card while real callers keep its LLM busy."""

import argparse
import signal
import tempfile
import threading
import time
from pathlib import Path

import psutil
import soundfile

from duplexlm._clock import SAMPLE_RATE
from tools.virtual_audio import read_until, virtual_audio
from training.pack import sample_turns


def watch_memory(pid: int, totals: list[int]) -> None:
    """The resident memory of the command and its background process together."""
    try:
        process = psutil.Process(pid)
        while True:
            family = [process, *process.children(recursive=True)]
            totals.append(sum(member.memory_info().rss for member in family))
            time.sleep(0.25)
    except psutil.NoSuchProcess:
        if psutil.pid_exists(pid):
            watch_memory(pid, totals)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pack", type=Path)
    parser.add_argument("--model", default="mini")
    parser.add_argument("--turns", type=int, default=12)
    parser.add_argument("--loudspeaker", action="store_true", help="let it hear its own voice")
    args = parser.parse_args()

    turns = sample_turns(args.pack, "test", args.turns)
    totals: list[int] = []
    with (
        tempfile.TemporaryDirectory() as folder,
        virtual_audio(Path(folder), args.loudspeaker) as room,
        room.talk("--model", args.model) as process,
    ):
        threading.Thread(target=watch_memory, args=(process.pid, totals), daemon=True).start()
        read_until(process, "Listening")
        for turn in turns:
            soundfile.write(Path(folder, "turn.wav"), turn, SAMPLE_RATE)
            room.play(Path(folder, "turn.wav"))
            time.sleep(9)
        process.send_signal(signal.SIGINT)
        print(process.communicate()[0].splitlines()[-1])
    print(f"Peak resident memory, loading included: {max(totals) / 1e9:.2f} GB")


if __name__ == "__main__":
    main()
