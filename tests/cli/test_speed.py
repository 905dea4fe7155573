"""These check what is reported, and never how fast it was."""

import importlib.util
import json

import pytest

from duplexlm._files import shipped
from duplexlm.bench.speed import peers
from duplexlm.bench.speed.report import Load, SpeedReport, Timing
from duplexlm.cli.main import main

TINY = """
[model]
text_card = 50
duplex_heads = false
temporal = {dim = 32, layers = 1, heads = 2, hidden = 64, context = 5}
depth = {dim = 32, layers = 1, heads = 2, hidden = 64, context = 8, rotary = false}
"""


@pytest.fixture
def speed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Timing, "keeps_up", True)
    monkeypatch.setattr("duplexlm.cli.speed.fresh_start", lambda *_: (None, None))

    def speed(arguments):
        assert main(["speed", "-o", "speed.json", "--no-peers", *arguments.split()]) == 0
        return json.loads((tmp_path / "speed.json").read_bytes())

    return speed


def test_speaking_and_listening_are_timed_apart(speed, shared_model, capsys):
    report = speed("--conversations 2 --seconds 0.5")
    listening, speaking = report["loads"]
    assert set(listening["stages"]) == {"encoder", "temporal"}
    assert set(speaking["stages"]) == {"encoder", "temporal", "depth", "decoder"}
    assert 0 < listening["floor_ms"] < speaking["floor_ms"]
    assert "holds at least 2" in capsys.readouterr().out


def test_a_config_is_timed_on_random_weights(speed, tmp_path):
    (tmp_path / "tiny.toml").write_text(TINY)
    report = speed("--model tiny.toml --int8 --precision exact --conversations 1 2 --seconds 0.2")
    assert [(x["conversations"], x["tick"]["ticks"]) for x in report["loads"]] == [(1, 2), (2, 2)]


def test_so_is_that_of_mini(speed):
    report = speed(f"--model {shipped('configs') / 'mini.toml'} --conversations 2 --seconds 0.1")
    assert [(x["conversations"], x["tick"]["ticks"]) for x in report["loads"]] == [(2, 1)]


def test_a_shape_that_cannot_fit_is_refused_at_once(tmp_path, capsys):
    (tmp_path / "huge.toml").write_text(TINY.replace("context = 5", "context = 9_000_000_000"))
    assert main(["speed", "--model", str(tmp_path / "huge.toml")]) == 1
    assert "GB free. Try --int8" in capsys.readouterr().err


def test_capacity_ends_before_the_first_size_that_runs_late():
    def load(size, seconds):
        tick = Timing.of([0.01] * 90 + [seconds] * 10)
        return Load(conversations=size, doing="", tick=tick, stages={}, floor_ms=0, memory_mb={})

    loads = [load(1, 0.02), load(2, 0.07), load(4, 0.05), load(4, 0.09), load(8, 0.07)]
    assert SpeedReport(settings={}, loads=loads).capacity == 2
    assert [each.tick.late for each in loads] == [0, 0, 0, 10, 0]


def test_a_missing_or_broken_peer_is_a_note(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda _: None)
    assert "pip install" in peers.time_peer("moshi", "cpu", 1)
    monkeypatch.setattr(peers, "python_command", lambda *_: ["sh", "-c", "echo boom >&2; exit 3"])
    assert peers.time_peer("duplexlm", "cpu", 1) == "failed: boom"


@pytest.mark.parametrize("flags", ["--conversations 0", "--conversations 999", "--seconds nan"])
def test_bad_flags_are_refused(flags):
    with pytest.raises(SystemExit, match="2"):
        main(["speed", *flags.split()])
