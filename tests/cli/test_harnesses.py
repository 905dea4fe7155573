import io
import json

import numpy as np
import pyarrow
import pytest
import soundfile
import soxr
from pyarrow import parquet

from duplexlm import DuplexError
from duplexlm.cli.fdb import FdbSample, figures_of
from duplexlm.cli.main import main
from duplexlm.mpe import factory


def sample(folder, audio, rate=16000, names=("input.wav",), **notes):
    folder.mkdir(parents=True)
    for name in names:
        soundfile.write(folder / name, soxr.resample(audio, 24000, rate), rate)
    for name, content in notes.items():
        (folder / f"{name}.json").write_text(json.dumps(content), encoding="utf-8-sig")
    return folder


def test_fdb_answers_in_place_and_resumes(tmp_path, shared_model, question, capsys, monkeypatch):
    asked, end = np.pad(question, (0, 96_123)), len(question) / 24000
    first = sample(tmp_path / "turns/1", asked, 48000, turn_taking=[{"timestamp": [end - 1, end]}])
    both = "input.wav", "clean_input.wav"
    second = sample(tmp_path / "v15/1", asked, names=both, metadata={"timestamps": [5, 6]})
    (broken := tmp_path / "turns/2").mkdir()
    (broken / "input.wav").write_bytes(b"RIFF")
    command = ["fdb", str(tmp_path), "--llm-delay", "0.5"]
    assert main(command) == 1
    printed = capsys.readouterr()
    assert "input.wav" in printed.err and "Unofficial" in printed.out
    assert "turns Take-over rate 1.000" in " ".join(printed.out.split())
    for output in (first / "output.wav", second / "output.wav", second / "clean_output.wav"):
        audio, rate = soundfile.read(output)
        assert (rate, audio.shape) == (16000, (round(len(asked) / 1.5),))
        assert not audio[:rate].any() and audio.any()
    (broken / "input.wav").unlink()
    with monkeypatch.context() as patch:
        patch.setattr("duplexlm.load", None)
        assert main(command) == 0
        assert capsys.readouterr().out == printed.out
        assert main([*command, "--patience", "0.9"]) == 1
        assert "--overwrite" in capsys.readouterr().err


STORY = [("a", 2.0), ("b", 2.2), ("c", 2.4), ("d", 2.6)]


@pytest.mark.parametrize(
    ("notes", "words", "expected"),
    [
        ({"pause": []}, STORY, {"Take-over rate": 1}),
        ({"pause": []}, STORY[:3], {"Take-over rate": 0}),
        ({"turn_taking": [{"timestamp": [2.5, 3]}]}, STORY, {"Signed latency, s": -0.5}),
        ({"interrupt": [{"timestamp": [1, 2.5]}]}, STORY, {"Take-over rate": 0}),
        ({"metadata": {"timestamps": [2.5, 4]}}, STORY, {"Stop latency, s": 0.3}),
        ({}, STORY[:1], {"Take-over rate": 0, "Backchannels a second": 0.2}),
    ],
)
def test_fdb_figures(tmp_path, notes, words, expected):
    audio = np.pad(0.2 * np.sin(np.arange(19200) / 9), (48000, 52800))  # from 2 to 2.8 s
    folder = sample(tmp_path / "1", audio, names=["output.wav"], **notes)
    figures = figures_of(FdbSample(folder / "input.wav"), words)
    assert {name: figures[name] for name in expected} == pytest.approx(expected, abs=0.03)


def test_turnbench_hears_each_speaker_alone(tmp_path, shared_model, question, monkeypatch):
    def column(audio):
        soundfile.write(file := io.BytesIO(), audio, 24000, format="FLAC")
        return [{"bytes": file.getvalue(), "path": None}]

    monkeypatch.setattr("duplexlm.cli.turnbench.cache_folder", lambda: tmp_path / "cache")
    asked, out = np.pad(question, (0, 48000)), tmp_path / "predictions.json"
    columns = {"speaker_1_audio": column(0 * asked), "speaker_2_audio": column(asked)}
    parquet.write_table(pyarrow.table({"conversation_id": [7]} | columns), tmp_path / "0.parquet")
    assert main(["turnbench", str(tmp_path), "-o", str(out), "--llm-delay", "0.5"]) == 0
    written = json.loads(out.read_bytes())
    (end,) = written["predictions"][0].pop("speaker_2")["eot"]
    assert abs(end - len(question) / 24000) < 1
    nothing = {"conversation_id": "7", "speaker_1": {"eot": [], "interruption": []}}
    assert written == {"schema_version": 1, "predictions": [nothing]}
    (tmp_path / "1.parquet").write_bytes(b"PAR1")
    out.unlink()
    assert main(["turnbench", str(tmp_path), "-o", str(out), "--llm-delay", "0.5"]) == 1
    assert not out.exists()


def test_mpe_gives_what_run_would_for_any_chunks(shared_model, play, question):
    expected = np.pad(play(question, 2)[0], (1920, 0))[:-1920]
    heard = np.pad(question, (0, len(expected) - len(question)))
    chunks = np.split(heard, np.random.default_rng(0).integers(0, 1921, 300).cumsum())
    scenario = factory({"voice": "auto", "llm_delay": 0.5})()
    said = [scenario.feed(chunk) for chunk in chunks]
    scenario.close()
    assert list(map(len, said)) == list(map(len, chunks))
    assert expected.any() and np.array_equal(np.concatenate(said), expected)


def test_mpe_names_a_wrong_setting():
    with pytest.raises(DuplexError, match="patiense"):
        factory({"patiense": 1})
