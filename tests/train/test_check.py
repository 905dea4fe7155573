import json

import numpy as np
import pytest
import soundfile
import soxr

from duplexlm.cli.main import main
from tests.train.conftest import write_call


@pytest.fixture
def check(capsys):
    def run(*arguments):
        return main(["check", *map(str, arguments)]), *capsys.readouterr()

    return run


def shifted(words, seconds=0, scale=1):
    return [[word, [scale * t + seconds for t in times], who] for word, times, who in words]


def test_every_bad_file_is_named_in_one_pass(check, calls, tmp_path):
    audio, words = calls[0]
    bad = {
        "mono": (audio[:, 0], words, "has 1 channel"),
        "doubled": (audio[:, [0, 0]], words, "same sound on both"),
        "dead": (audio * [1, 0], None, "user's channel is silent"),
        "swapped": (audio[:, ::-1], words, "fall on the other channel"),
        "cut": (audio[: 4 * 24_000], words, "ends at 4.0 s"),
        "millis": (audio, shifted(words, scale=1000), "times are in seconds"),
        "late": (np.pad(audio, [(0, 240_000), (0, 0)]), shifted(words, 8), "do not match"),
        "wordless": (audio, words[:1], "no words of the agent's"),
        "stranger": (audio, [["hi", [4, 5], "BOB"]], "unknown speaker 'BOB'"),
        "backwards": (audio, [["hi", [5, 4], "SPEAKER_MAIN"]], "runs from 5.0 to 4.0"),
        "shapeless": (audio, [["hi", 1, "SPEAKER_MAIN"]], "not a transcript"),
    }
    for name, (its_audio, its_words, _) in bad.items():
        write_call(tmp_path / f"{name}.wav", its_audio, its_words)
    write_call(tmp_path / "good.wav", audio, words)
    write_call(tmp_path / "orphan.wav", audio, words).unlink()
    (tmp_path / "broken.wav").write_text("not audio")
    (tmp_path / "broken.json").write_text("{")
    status, out, err = check(tmp_path)
    others = [
        ("orphan", "no recording"),
        ("broken", "not readable"),
        ("broken", "not a transcript"),
    ]
    for name, cause in [*((name, row[2]) for name, row in bad.items()), *others]:
        assert any(f"/{name}." in line and cause in line for line in err.splitlines()), name
    assert (status, "good." in err, "13 of 14" in err, "Recordings    1," in out) == (
        1,
        False,
        True,
        True,
    )


def test_what_is_harmless_is_forgiven(check, calls, tmp_path):
    audio, words = calls[0]
    call = soxr.resample(audio + 0.1 * audio[:, ::-1], 24_000, 8000)  # with crosstalk
    untidy = [
        *words[::-1],
        ["", [4, 4], "SPEAKER_MAIN"],
        ["12", None, "SPEAKER_MAIN"],
        ["[noise]", [-0.01, 7.3], "SPEAKER_OTHER"],
    ]
    for name, (kept, encoding) in {"a": (untidy, "utf-16"), "b": (words[1:], "utf-8-sig")}.items():
        content = json.dumps({"alignments": kept, "x": 1}).encode(encoding)
        soundfile.write(tmp_path / f"{name}.WAV", call, 8000, "ULAW", format="WAV")
        (tmp_path / f"{name}.json").write_bytes(content)
    write_call(tmp_path / "more/untranscribed.flac", audio)
    (tmp_path / "._a.WAV").write_text("Finder's")
    status, out, _ = check(tmp_path)
    assert (status, "3, 0.01 hours" in out, "0% of 3 changes" in out) == (0, True, True)
    assert "1 with no transcript" in out and "median 0.4" in out
    assert "1 with no transcript" in check(tmp_path / "more")[1]


def test_j_moshis_words_with_the_agent_on_the_right(check, calls, tmp_path):
    audio, words = calls[0]
    write_call(tmp_path / "audio/x.wav", audio[:, ::-1])
    rows = [
        {"speaker": "AB"["MAIN" in who], "word": w, "start": a, "end": b}
        for w, (a, b), who in words
    ]
    (tmp_path / "text").mkdir()
    (tmp_path / "text/x.json").write_text(json.dumps(rows))
    for channel, unanswered in (("right", False), ("left", True)):
        status, out, _ = check(tmp_path, "--agent-channel", channel)
        assert (status, "no turn of the user's" in out, "no transcript" in out) == (
            0,
            unanswered,
            False,
        )


def test_a_manifest_names_its_bad_lines(check, corpus, tmp_path):
    lines = [
        json.dumps({"path": str(corpus / "call0.wav"), "duration": 1}),
        "",
        "{",
        '{"path": "gone.wav"}',
    ]
    (tmp_path / "all.jsonl").write_text("\r\n".join(lines))
    status, out, err = check(tmp_path / "all.jsonl")
    assert (status, "all.jsonl:3" in err, "gone.wav" in err, "Recordings    1," in out) == (
        1,
        True,
        True,
        True,
    )
