import jiwer
import numpy as np
import pytest
import torch

from duplexlm import DuplexError
from duplexlm.asr.whisper import Whisper
from duplexlm.tts.phonemes import phonemizer_for
from duplexlm.tts.piper import Piper


@pytest.fixture(scope="module")
def whisper():
    return Whisper("base", "en", torch.device("cpu"))


def test_whisper_understands_it(piper, whisper):
    text = "The capital of France is Paris, and it has 20 districts."
    assert jiwer.wer(text.lower(), whisper.transcribe(piper.render(text).audio).lower()) < 0.2


def test_word_times_match_the_audio(piper, whisper):
    speech = piper.render("Open the window, then close the door.")
    start = dict(speech.words)["then"]
    assert whisper.transcribe(speech.audio[int(start * 24_000) :]).lower().startswith("then close")
    assert len(speech.audio) % 1920 == 0


def test_the_seed_alone_decides_the_audio(piper):
    first, other, again = (piper.render("Good morning.", seed).audio for seed in (1, 2, 1))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize("text", ["", "...", "😀", "— *"])
def test_nothing_to_pronounce_is_no_audio(piper, text):
    assert len(piper.render(text).audio) == 0


def test_any_voice_loads_by_name(piper):
    speech = Piper("piper:en_US-john-medium").render("Good morning.")
    assert [word for word, _ in speech.words] == ["Good", "morning."]
    assert not np.array_equal(speech.audio, piper.render("Good morning.").audio)


def test_a_wrong_path_says_what_a_voice_is(tmp_path):
    with pytest.raises(DuplexError, match=r"nobody\.onnx: not a usable Piper voice"):
        Piper(str(tmp_path / "nobody.onnx"))


@pytest.mark.parametrize(
    ("voice", "word", "phonemes"),
    [("en-us", "water", "wˈɔːɾɚ"), ("en", "water", "wˈɔːtə"), ("en", "hot", "hˈɒt")],
)
def test_phonemes_follow_the_voices_accent(voice, word, phonemes):
    assert phonemizer_for(voice)(word) == phonemes


def test_other_languages_ask_for_espeak(monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(DuplexError, match="Install espeak-ng"):
        phonemizer_for("fr")


@pytest.mark.parametrize("name", ["Zbigniew", "Xochitl", "Nguyễn", "Москва", "XKCD"])
def test_unknown_names_are_not_skipped(piper, name):
    assert len(piper.render(name).audio) > 0.3 * 24_000
