"""`talk` through real PortAudio, on a virtual PulseAudio device."""

import os
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager

import numpy as np
import pytest
import soundfile

from duplexlm import DuplexError
from duplexlm._recorder import Recorder
from duplexlm.cli.plan import SAMPLE
from tests.llm_server import ANSWER
from tools.virtual_audio import read_until, virtual_audio

needs_pulse = pytest.mark.skipif(
    not shutil.which("pulseaudio") and not os.environ.get("CI"), reason="needs PulseAudio"
)


@contextmanager
def talk(room, *arguments):
    with room.talk(*arguments) as process:
        watchdog = threading.Timer(240, process.kill)  # A hang fails instead of stalling the suite.
        watchdog.start()
        try:
            yield process
        finally:
            watchdog.cancel()


@needs_pulse
def test_a_spoken_question_is_answered(tmp_path, server):
    record = tmp_path / "talk.wav"
    with (
        virtual_audio(tmp_path) as room,
        talk(room, "--llm", server.url, "--input-device", "pulse", "--record", record) as process,
    ):
        checks = read_until(process, "Listening")
        room.play(SAMPLE)
        exchange = read_until(process, ANSWER.split()[-1])
        process.send_signal(signal.SIGINT)
        assert process.wait() == 0
        summary = process.stdout.read()
    assert summary.endswith(f"Recorded to {record}\n")
    assert "late" in summary
    assert "Microphone: pulse" in checks
    assert "Tick:" in checks
    assert "money" in exchange
    assert ANSWER in exchange
    agent, user = soundfile.read(record)[0].T
    assert np.argmax(np.abs(user) > 0.05) < np.argmax(np.abs(agent) > 0.05)


@needs_pulse
def test_its_own_echo_is_cancelled_unless_that_is_turned_off(tmp_path):
    text = "Long ago a baker lived by the sea. Every morning she walked down to the harbour."
    echo_db = []
    with virtual_audio(tmp_path, loudspeaker=True) as room:
        for flags in ([], ["--no-echo-cancellation"]):
            record = tmp_path / f"{len(flags)}.wav"
            with talk(room, "--llm", "none", "--say", text, "--record", record, *flags) as process:
                read_until(process, "model:")
            agent, user = np.square(soundfile.read(record)[0]).sum(axis=0)
            echo_db.append(10 * np.log10(user / agent))
    assert echo_db[0] < echo_db[1] - 6


@needs_pulse
def test_the_recording_survives_an_unplugged_device(tmp_path):
    record = tmp_path / "talk.wav"
    with (
        virtual_audio(tmp_path) as room,
        talk(room, "--llm", "none", "--say", "Good morning.", "--record", record) as process,
    ):
        read_until(process, "Good morning.")
        room.server.kill()
        assert process.wait() == 1
        output = process.stdout.read()
    assert "Plug it in" in output
    assert "Traceback" not in output
    assert np.abs(soundfile.read(record)[0][:, 0]).max() > 0.2


@needs_pulse
def test_devices_are_listed_and_a_wrong_one_is_explained(tmp_path):
    with virtual_audio(tmp_path) as room:
        with talk(room, "--list-devices") as process:
            assert "pulse" in process.stdout.read()
        with talk(room, "--input-device", "no such") as process:
            assert "(pulse)" in read_until(process, "microphone 'no such' did not open")
            assert process.wait() == 1


def test_only_talk_needs_portaudio():
    check = "import sys, duplexlm.cli.run; duplexlm.load; sys.exit('sounddevice' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check], check=False).returncode == 0


def test_a_recording_is_whole_before_it_is_closed_and_never_overwritten(tmp_path):
    recorder = Recorder(tmp_path / "a.wav")
    for _ in range(3):
        recorder.write(np.full(1920, 0.5), np.full(1920, -2.0))
    with pytest.raises(DuplexError, match="new name"):
        Recorder(tmp_path / "a.wav")
    np.testing.assert_allclose(soundfile.read(tmp_path / "a.wav")[0], [[0.5, -1]] * 5760, atol=1e-4)
    recorder.close()
