import json
import subprocess
import sys
from contextlib import nullcontext

import numpy as np
import pytest
import soundfile
import soxr

from duplexlm._audio import checked_length, read_frames
from duplexlm.cli.main import main
from tests.llm_server import ANSWER


@pytest.fixture
def run(model, server, monkeypatch, tmp_path):
    """The command, in a scratch folder, on the model that is already loaded."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("duplexlm.cli.run.load_model", lambda args: nullcontext(model))
    return lambda *arguments: main(["run", *arguments, "--llm-delay", "0.5"])


def rows_of(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def write_quiet(path, seconds=0.3, rate=8000):
    path.parent.mkdir(exist_ok=True)
    soundfile.write(path, np.zeros(int(seconds * rate)), rate)


def test_the_sample_is_answered_to_the_end(run, tmp_path, capsys):
    assert run("sample", "-o", "new/reply.wav", "--plot") == 0
    audio, rate = soundfile.read(tmp_path / "new/reply.wav")
    rows = rows_of(tmp_path / "new/reply.jsonl")
    assert (rate, audio.shape) == (24_000, (len(rows) * 1920,))
    assert [row["time"] for row in rows] == [round(n * 0.08, 2) for n in range(len(rows))]
    assert "".join(row["text"] for row in rows).endswith(ANSWER)
    assert rows[-1]["action"] == "silence"
    first_sound = np.flatnonzero(audio)[0] // 1920
    assert 0 <= next(n for n, row in enumerate(rows) if row["text"]) - first_sound <= 1
    assert rows[first_sound]["action"] == "speak"
    assert (tmp_path / "new/reply.png").read_bytes().startswith(b"\x89PNG")
    printed = capsys.readouterr().out
    assert printed.index("no money") < printed.index(ANSWER)


@pytest.mark.parametrize(("tail", "samples"), [("0", 7200), ("0.5", 19_200)])
def test_the_output_is_the_input_plus_the_tail(run, tmp_path, tail, samples):
    write_quiet(tmp_path / "in.wav", rate=44_100)
    assert run("in.wav", "-o", "out.wav", "--tail", tail) == 0
    assert soundfile.info(tmp_path / "out.wav").frames == samples
    assert len(rows_of(tmp_path / "out.jsonl")) == -(-samples // 1920)


def test_bad_files_are_named_and_the_others_run(run, tmp_path, capsys):
    folder = tmp_path / "in"
    write_quiet(folder / "good [v1.2].FLAC")
    write_quiet(folder / "no samples.wav", seconds=0)
    soundfile.write(folder / "nan.wav", [0, np.nan], 8000, "FLOAT")
    files = {"empty.wav": "", "broken.mp3": "not audio", "._hidden.wav": "x", "notes.txt": "x"}
    for name, content in files.items():
        (folder / name).write_text(content)
    assert run("in", "-o", "out", "--tail", "0") == 1
    written = sorted(path.name for path in (tmp_path / "out").iterdir())
    assert written == ["good [v1.2].jsonl", "good [v1.2].wav"]
    errors = capsys.readouterr().err
    for cause in ("empty.wav: the file is empty", "no samples.wav: the file is empty",
                  "broken.mp3: not readable", "nan.wav: holds non-finite"):  # fmt: skip
        assert cause in errors
    assert "hidden" not in errors
    assert "notes" not in errors


@pytest.mark.parametrize(
    ("source", "output", "cause"),
    [
        ("in/a.wav", "in/a.wav", "overwrite the input"),
        ("in/a.wav", "link", "overwrite the input"),
        ("in", "in/../in", "overwrite the input"),
        ("in", "out", "would overwrite that for"),
        ("in/a.wav", "out.mp3", "End its name in .wav"),
        ("in/a.wav", "in/b.wav/out.wav", "cannot write here"),
        ("missing.wav", "out.wav", "no such file"),
    ],
)
def test_a_harmful_plan_writes_nothing(run, tmp_path, capsys, source, output, cause):
    for name in ("a.wav", "b.wav", "b.flac"):
        write_quiet(tmp_path / "in" / name)
    (tmp_path / "link").symlink_to("in")
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    assert run(source, "-o", output) == 1
    assert cause in capsys.readouterr().err
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")} == before


@pytest.mark.parametrize("tail", ["-1", "nan", "inf", "soon"])
def test_a_bad_tail_is_refused(tail, capsys):
    with pytest.raises(SystemExit):
        main(["run", "sample", "-o", "out.wav", f"--tail={tail}"])
    assert "not a number of seconds" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "rate", "channels", "subtype"),
    [
        ("a.wav", 44_100, 2, "PCM_24"),
        ("a.aiff", 96_000, 6, "FLOAT"),
        ("a.flac", 16_000, 1, "PCM_16"),
    ],
)
def test_any_format_gives_the_same_frames(tmp_path, question, name, rate, channels, subtype):
    audio = np.tile(soxr.resample(question, 24_000, rate)[:, None], channels)
    soundfile.write(tmp_path / name, audio, rate, subtype)
    heard = np.concatenate(list(read_frames(tmp_path / name)))
    assert abs(checked_length(tmp_path / name) - len(question)) <= 1
    assert np.abs(heard[: len(question)] - question).max() < 0.02


def test_without_an_llm_it_says_so(tmp_path):
    command = [sys.executable, "-m", "duplexlm", "run", "sample", "-o", "a.wav", "--llm", "none"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "no language model" in result.stdout
    assert sum(row["delegate"] for row in rows_of(tmp_path / "a.jsonl")) == 1


def test_files_in_a_batch_give_what_each_gives_alone(
    run, tmp_path, question, model, capsys, monkeypatch
):
    (tmp_path / "in").mkdir()
    for n in range(3):
        soundfile.write(tmp_path / f"in/{n}.wav", np.pad(question, (5000 * n, 0)), 24_000)
    sizes, step = set(), model.step
    monkeypatch.setattr(model, "step", lambda frames: sizes.add(len(frames)) or step(frames))
    monkeypatch.setattr("duplexlm.cli.run._BATCH", 2)
    assert run("in", "-o", "out", "--tail", "1.5") == 0 and sizes == {1, 2}
    printed = capsys.readouterr().out.split(" -> ")
    assert [part.count("no money") for part in printed] == [0, 1, 1, 1]
    assert run("in/1.wav", "-o", "alone.wav", "--tail", "1.5") == 0
    for kind in ("wav", "jsonl"):
        assert (tmp_path / f"alone.{kind}").read_bytes() == (
            tmp_path / f"out/1.{kind}"
        ).read_bytes()
