import json
import re
import signal
import socket
import subprocess
import sys

import pytest
from websockets.exceptions import InvalidStatus

from duplexlm.cli.main import main
from tests.serve.serving import LIVE, Served, get, wait_for


def test_sigterm_lets_the_caller_finish(model):
    """`model` has filled the caches."""
    command = [sys.executable, "-m", "duplexlm", "serve", "--port", "0", "--llm", "none"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            served = Served(None, re.search(r"http\S+", process.stdout.readline())[0])
            assert get(f"{served.url}/health")[0] == 503
            assert process.stdout.readline().startswith("Ready")
            with served.call(LIVE) as call:
                process.send_signal(signal.SIGTERM)
                wait_for(lambda: json.loads(get(f"{served.url}/health")[1])["status"] == "draining")
                with pytest.raises(InvalidStatus, match="503"), served.connect(LIVE):
                    pass
                call.send("session.commentary.append", content="Goodbye.")
                call.until("session.output_transcript.delta", "Goodbye")
            assert process.wait(60) == 0
        finally:
            process.kill()


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ([], "Give another --host or --port"),
        (["--token", " "], "token is empty"),
        (["--tls-cert", __file__], "both in PEM"),
        (["--tls-key", "key.pem"], "Give --tls-cert too"),
        (["--twilio", "http://phone.example"], "such as https://"),
        (["--twilio", "https://phone.example"], "Set TWILIO_AUTH_TOKEN"),
        (["--record-calls", f"{__file__}/calls"], "Give --record-calls another"),
    ],
)
def test_bad_settings_are_refused_before_the_model_loads(flags, expected, capsys, monkeypatch):
    monkeypatch.setattr("duplexlm.load", None)
    monkeypatch.delenv("TWILIO_AUTH_TOKEN", raising=False)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert main(["serve", "--port", str(taken.getsockname()[1]), *flags]) == 1
    assert expected in " ".join(capsys.readouterr().err.split())
