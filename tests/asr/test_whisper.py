import pytest
import torch

from duplexlm import DuplexError
from duplexlm.asr import whisper


@pytest.fixture
def chosen(monkeypatch):
    def choose(name, language, missing=""):
        def open_model(name, *_):
            if name == missing:
                raise DuplexError(f"{name}: could not be downloaded")
            return name

        monkeypatch.setattr(whisper, "Whisper", open_model)
        return whisper.load_recogniser(name, language, torch.device("cpu"), fast=True)

    return choose


def test_the_recogniser_suits_the_language_unless_one_is_named(chosen):
    assert chosen("auto", "en") == "openai/whisper-base.en"
    assert chosen("auto", "de") == "openai/whisper-base"
    assert chosen("small", "en") == "small"


def test_only_a_recogniser_that_was_not_named_is_replaced_when_out_of_reach(chosen, capsys):
    english = "openai/whisper-base.en"
    assert chosen("auto", "en", missing=english) == "openai/whisper-base"
    assert "out of reach" in capsys.readouterr().err
    with pytest.raises(DuplexError, match=english):
        chosen(english, "en", missing=english)


@pytest.mark.parametrize(
    ("text", "logprob", "tag", "is_no_speech", "may_be_foreign"),
    [
        ("Thanks for watching!", -1.0, 0.7, True, False),
        ("Six.", -1.0, 0.02, False, False),
        ("Yes.", -0.3, 0.4, False, False),  # over music
        ("I would like a table for two.", -0.7, 0.6, False, False),
        ("What is the hope that von Frank?", -1.1, 0.07, False, True),
    ],
)
def test_words_are_dropped_only_if_few_unsure_and_likelier_a_sound(
    text, logprob, tag, is_no_speech, may_be_foreign
):
    heard = whisper.Recognition(text, logprob, False, tag)
    assert (heard.is_no_speech, heard.may_be_foreign) == (is_no_speech, may_be_foreign)
