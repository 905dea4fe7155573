import pytest

from duplexlm import DuplexError
from duplexlm.model.source import locate
from duplexlm.tts.voices import choose_voice


@pytest.fixture
def fetched(monkeypatch):
    files = []
    monkeypatch.setattr("duplexlm.tts.piper.hub_file", lambda _, file: files.append(file))
    return files


def test_a_language_that_the_voice_lacks_gets_its_piper_voice(fetched, caplog):
    assert choose_voice("auto", locate("mini"), "de") == "piper:de_DE-thorsten-medium"
    assert fetched[-1] == "de/de_DE/thorsten/medium/de_DE-thorsten-medium.onnx"
    assert not caplog.text


def test_a_voice_that_has_the_language_stays(fetched, caplog):
    assert choose_voice("auto", locate("mini-de"), "de") == "native"
    assert not fetched and not caplog.text


@pytest.mark.parametrize(("asked", "language"), [("native", "de"), ("auto", "cy")])
def test_a_voice_that_was_asked_for_or_has_no_substitute_warns(fetched, caplog, asked, language):
    assert choose_voice(asked, locate("mini"), language) == "native"
    assert not fetched and "speaks English and lacks" in caplog.text


def test_offline_it_speaks_with_the_voice_that_it_has(monkeypatch, caplog):
    def offline(model, _):
        raise DuplexError(f"{model}: could not be downloaded")

    monkeypatch.setattr("duplexlm.tts.piper.hub_file", offline)
    assert choose_voice("auto", locate("mini"), "de") == "native"
    assert "lacks German" in caplog.text and "could not be downloaded" in caplog.text


def test_without_espeak_it_says_what_to_install(fetched, monkeypatch, caplog):
    monkeypatch.setenv("PATH", "")
    assert choose_voice("auto", locate("mini"), "fr") == "native"
    assert not fetched and "Install espeak-ng" in caplog.text
