"""A private PulseAudio server, on which `duplexlm talk` runs through real PortAudio. Linux only."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class VirtualAudio:
    """What is played into the sink `room` reaches the microphone."""

    server: subprocess.Popen[bytes]
    environment: dict[str, str]

    def play(self, path: Path) -> None:
        subprocess.run(["paplay", "--device=room", path], env=self.environment, check=True)

    @contextmanager
    def talk(self, *arguments: str) -> Iterator[subprocess.Popen[str]]:
        """The running command, with standard error joined to standard output."""
        # A shell's background job ignores Ctrl-C, and its children would inherit that.
        with subprocess.Popen(
            ["env", "--default-signal=INT", sys.executable, "-m", "duplexlm", "talk", *arguments],
            env=self.environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        ) as process:
            try:
                yield process
            finally:
                process.kill()


def read_until(process: subprocess.Popen[str], text: str) -> str:
    assert process.stdout
    output = ""
    for line in process.stdout:
        output += line
        if text in line:
            return output
    raise RuntimeError(f"ended without printing {text!r}:\n{output}")


@contextmanager
def virtual_audio(folder: Path, loudspeaker: bool = False) -> Iterator[VirtualAudio]:
    """With `loudspeaker` the model's voice plays into the room too, at full level."""
    socket = folder / "pulse.socket"
    environment = os.environ | {
        "PULSE_SERVER": f"unix:{socket}",
        "PULSE_RUNTIME_PATH": str(folder),
        "PULSE_STATE_PATH": str(folder),
        "PULSE_SOURCE": "room.monitor",
        "PULSE_SINK": "room" if loudspeaker else "headphones",
    }
    modules = [
        f"module-native-protocol-unix socket={socket} auth-anonymous=1",
        "module-null-sink sink_name=room rate=48000 norewinds=1",
        "module-null-sink sink_name=headphones rate=44100 norewinds=1",
    ]
    command = ["pulseaudio", "-n", "--exit-idle-time=-1", *(f"--load={m}" for m in modules)]
    with subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None and not socket.exists():
                time.sleep(0.05)
            yield VirtualAudio(server, environment)
        finally:
            server.kill()
