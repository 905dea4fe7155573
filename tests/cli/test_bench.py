import json
import re

import numpy as np
import pytest
import soundfile

from duplexlm.cli.main import main
from duplexlm.cli.plan import SAMPLE

MARKUP = "<script>alert('[red]$x$')</script>"


@pytest.fixture
def bench(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda arguments: main(["bench", *arguments.split()])


def results(tmp_path):
    return json.loads((tmp_path / "bench/results.json").read_bytes())


def figures(tmp_path, label):
    row = next(t["rows"][label] for t in results(tmp_path)["tables"] if label in t["rows"])
    return {system: figure["value"] for system, figure in row.items()}


def write_scene(tmp_path, *steps):
    scene = {"id": MARKUP, "set": MARKUP, "steps": list(steps)}
    (tmp_path / "s.json").write_text(json.dumps({"format_version": 1, "scenes": [scene]}))


def test_the_controls_score_badly(bench, tmp_path, capsys):
    assert bench("--systems silent always metronome --lines clean --limit 8") == 0
    assert max(figures(tmp_path, "Clean turns, clean").values()) < 0.25
    assert max(figures(tmp_path, "End-of-turn score, clean").values()) < 0.7
    assert figures(tmp_path, "Cut-in score, clean")["always"] == 0.5
    assert re.search("Void for silent: .*barge-in: no reply", capsys.readouterr().out)


def test_answers_are_scored_and_kept(bench, tmp_path, shared_model, monkeypatch):
    assert bench("--suites delegation corrections --limit 1") == 0
    first = results(tmp_path)
    assert figures(tmp_path, "Hard queries: delegated") == {"mini": 1}
    assert figures(tmp_path, "The LLM is sent it: waiting") == {"mini": 1}
    assert figures(tmp_path, "The answer has it: control") == {"mini": 0}  # It talks of rice.
    assert "Hard queries: kept" in (tmp_path / "bench/report.html").read_text(encoding="utf-8")
    monkeypatch.setattr("duplexlm.bench.probe.ProbeUser", None)
    assert bench("--suites delegation corrections --limit 1") == 0
    assert results(tmp_path) == first


def test_voices_are_judged_side_by_side_and_kept(bench, tmp_path, shared_model, monkeypatch):
    texts = [("Sentences", "Glass is made by heating sand until it melts.")]
    monkeypatch.setattr("duplexlm.bench.voices.suite.read_texts", lambda _: texts)
    assert bench("--suites voice") == 0
    first, opinions = results(tmp_path), figures(tmp_path, "Sentences: DNSMOS P.808")
    assert list(opinions) == ["mini", "piper", "teacher through Mimi"]
    assert 3 < min(opinions.values()) <= max(opinions.values()) < 4.6
    assert max(figures(tmp_path, "Sentences: word error").values()) < 0.25
    monkeypatch.setattr("duplexlm.bench.voices.suite.Whisper", None)
    assert bench("--suites voice") == 0
    assert results(tmp_path) == first


def test_a_checkpoint_is_scored_with_its_curve(bench, tmp_path, shared_model):
    write_scene(tmp_path, {"kind": "turn", "audio": str(SAMPLE)})
    # The shared Piper model is the one with `story`, as this suite has, so gaps time the decision.
    assert bench("s.json --systems mini --voice piper --lines clean --backchannels off") == 0
    found = results(tmp_path)
    gaps = {point["system"]: point["gap"]["value"] for point in found["curve"]}
    assert -0.25 < gaps["mini@0.15"] <= gaps["mini"] <= gaps["mini@0.85"] < 2
    assert gaps["mini@0.15"] < gaps["mini@0.85"]
    assert found["systems"]["mini"]["backchannels"] is False
    assert re.fullmatch("[0-9a-f]{64}", found["systems"]["mini"]["sha256"]["model.safetensors"])


def test_the_report_stands_alone_and_a_second_run_plays_nothing(
    bench, tmp_path, monkeypatch, capsys
):
    write_scene(tmp_path, {"kind": "turn", "audio": str(SAMPLE)})
    assert bench("s.json --systems metronome --lines clean phone") == 0
    page, first = (tmp_path / "bench/report.html").read_text(encoding="utf-8"), results(tmp_path)
    assert MARKUP not in page
    assert "&lt;script&gt;alert" in page
    assert "[red]" in capsys.readouterr().out
    assert set(re.findall(r'(?:src|href)="(#|data:[a-z]*|[^"]*)', page)) == {
        "#",
        "data:",
        "data:image",
        "data:audio",
    }
    monkeypatch.setattr("duplexlm.bench.turns.play", None)
    assert bench("s.json --systems metronome --lines clean phone") == 0
    assert results(tmp_path) == first


def test_bad_calls_are_named(bench, tmp_path, capsys):
    soundfile.write(tmp_path / "mono.wav", np.zeros(8000), 8000)
    soundfile.write(tmp_path / "quiet.wav", np.zeros((8000, 2)), 8000)
    (tmp_path / "empty.wav").touch()
    assert bench(". --systems silent") == 1
    printed = capsys.readouterr().err
    for cause in (
        "mono.wav: has 1 channel",
        "quiet.wav: has no turn",
        "empty.wav: the file is empty",
    ):
        assert cause in printed
    assert not (tmp_path / "bench").exists()


@pytest.mark.parametrize(
    "flags", ["--patience 2", "--patience nan", "--limit 0", "--backchannels no"]
)
def test_bad_flags_are_refused(bench, flags):
    with pytest.raises(SystemExit, match="2"):
        bench(flags)
