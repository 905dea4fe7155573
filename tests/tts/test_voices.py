"""What holds for every kind of voice."""

from types import SimpleNamespace

import numpy as np
import pytest

from duplexlm import DuplexError
from duplexlm.model.source import locate
from duplexlm.tts.kokoro import Kokoro
from duplexlm.tts.speech import Planned, checked_speed
from duplexlm.tts.voices import open_voice


@pytest.fixture(scope="module")
def kokoro(tmp_path_factory):
    """The real network. Any style vector gives speech, if not a good voice."""
    path = tmp_path_factory.mktemp("kokoro") / "af_blank.bin"
    np.zeros((510, 1, 256), "<f4").tofile(path)
    return open_voice(f"kokoro:{path}", locate("mini"))


@pytest.fixture(scope="module")
def native():
    return open_voice("native", locate("mini"))


@pytest.mark.parametrize("name", ["native", "piper", "kokoro"])
def test_speed_scales_the_times_of_the_written_words(request, name):
    voice, text, last_starts = request.getfixturevalue(name), "Go 10 km", []
    for speed in (0.7, 1.4):
        speech = voice.render(text, speed=speed)
        words, starts = zip(*speech.words, strict=True)
        frames = len(speech.plan) if isinstance(speech, Planned) else len(speech.audio) / 1920
        assert list(words) == text.split()
        assert 0 <= starts[0] < starts[1] < starts[2] < frames * 0.08
        last_starts.append(starts[-1])
    assert 1.4 < last_starts[0] / last_starts[1] < 2.4


def test_the_words_before_a_clause_decide_how_it_is_read(piper):
    code, digits = piper.render("4821", before="Your code is"), piper.render("four eight two one")
    assert np.array_equal(code.audio, digits.audio)


def test_kokoro_says_all_of_a_clause_that_is_longer_than_its_window(kokoro, monkeypatch):
    said = []

    def run(_, inputs):
        ids = inputs["input_ids"][0]
        said.append(ids[1:-1].tolist())
        return np.ones(600 * (len(ids) + 4), np.float32), np.array([5] + [1] * (len(ids) - 1))

    monkeypatch.setattr(kokoro, "_session", SimpleNamespace(run=run))
    kokoro.render("seven")
    word = said.pop()
    starts = [start for _, start in kokoro.render("seven " * 200).words]
    assert max(map(len, said)) <= 510
    assert sum(part.count(word[0]) for part in said) == 200
    assert (np.diff(starts) > 0).all()


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("kokoro:heart", "English voices"),
        ("kokoro:missing.bin", "not a Kokoro voice"),
        ("piper:john", "piper:en_US-john-medium"),
    ],
)
def test_a_wrong_name_says_what_a_right_one_is(name, message):
    with pytest.raises(DuplexError, match=message):
        open_voice(name, locate("mini"))


def test_a_truncated_kokoro_voice_is_refused(tmp_path):
    (tmp_path / "cut.bin").write_bytes(bytes(1000))
    with pytest.raises(DuplexError, match=r"cut\.bin: not a Kokoro voice"):
        Kokoro(str(tmp_path / "cut.bin"))


@pytest.mark.parametrize("speed", [0.4, 2.1, float("nan"), "1", None, True])
def test_a_speed_out_of_range_is_refused(speed):
    with pytest.raises(ValueError, match="speed is a number"):
        checked_speed(speed)
