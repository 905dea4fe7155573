"""The shipped voice, heard through Whisper."""

import json
import shutil

import jiwer
import numpy as np
import pytest
import torch

import duplexlm
from duplexlm.asr.whisper import Whisper
from duplexlm.bench.answers.marking import normalised
from duplexlm.model.source import locate
from duplexlm.train.voice.utterances import pitch_octaves
from duplexlm.tts.native.files import FILES
from duplexlm.tts.voices import choose_voice, speakers_of

LONG = (
    "The old lighthouse stands on a rock at the edge of the bay and its keeper climbs the stairs "
    "every evening to clean the glass and light the lamp. Ships that pass in the night can see it "
    "from far away. When the fog comes in, he rings a heavy bell until the morning."
)


@pytest.fixture(scope="module")
def hear():
    whisper = Whisper("base", "en", torch.device("cpu"))
    return lambda audio: normalised(whisper.transcribe(audio, shorten=False))


@pytest.mark.parametrize(
    ("text", "seconds", "most_wrong"),
    [
        (LONG, 18, 0.1),
        ("Yes.", 2, 0),
        ("The number is 40772.", 5, 0),
        ("Her name is Gwendolyn, and she is here.", 5, 0.2),
    ],
)
def test_it_says_each_word_once_and_is_then_silent(play, hear, text, seconds, most_wrong):
    audio, events = play(seconds, say=text)
    assert "".join(event.text for event in events) == text
    assert jiwer.wer(normalised(text), hear(audio)) <= most_wrong
    assert events[-1].action == "silence"
    assert not audio[-4 * 1920 :].any()


def test_text_with_nothing_to_pronounce_is_silent(play):
    audio, events = play(1, say="... --- 🙂")
    assert not audio.any()
    assert not any(event.error for event in events)


def test_a_stop_fades_within_a_frame_and_leaves_nothing_in_the_next_words(model):
    silence = np.zeros(1920)

    def say(conversation, text, frames):
        conversation.say(text)
        return np.array([conversation.step(silence)[0] for _ in range(frames)])

    with model.conversation(llm_delay=0) as cut, model.conversation(llm_delay=0) as fresh:
        while np.abs(cut.step(silence)[0][-200:]).max() < 0.1:
            cut.say("Our long journey is over.")
        cut.stop()
        fading, after = (cut.step(silence)[0] for _ in range(2))
        assert np.abs(fading[:200]).max() > 10 * np.abs(fading[900:]).max()
        assert not after.any()
        assert np.array_equal(say(cut, "Hello.", 12), say(fresh, "Hello.", 12))


@pytest.fixture
def copied(tmp_path):
    return shutil.copytree(locate("mini"), tmp_path / "model")


def test_a_checkpoint_without_a_voice_speaks_through_piper(copied):
    for name in FILES:
        (copied / name).unlink()
    voices = [choose_voice("auto", path, "en") for path in (locate("mini"), copied)]
    assert voices == ["native", "piper"]
    with pytest.raises(duplexlm.DuplexError, match="no voice of its own"):
        duplexlm.load(copied, voice="native")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("voice.safetensors", "half", "not whole"),
        ("voice.json", "{}", "not whole"),
        ("voice.json", json.dumps({"format_version": 1, "voice": {"pace": 0}}), "pace"),
        ("voice.json", json.dumps({"format_version": 3}), "Upgrade duplexlm"),
    ],
)
def test_a_broken_voice_is_named(copied, name, content, message):
    (copied / name).write_text(content)
    with pytest.raises(duplexlm.DuplexError, match=message):
        duplexlm.load(copied)


def test_each_voice_is_understood_and_has_its_own_pitch(model, hear):
    text, hertz = "The train leaves in the morning.", {}
    for name in ("female", "male"):
        with model.conversation(llm_delay=0, say=text) as conversation:
            conversation.voice = name
            audio = np.concatenate([conversation.step(np.zeros(1920))[0] for _ in range(40)])
        assert hear(audio) == normalised(text)
        hertz[name] = 2 ** pitch_octaves(torch.tensor(np.trim_zeros(audio))).median()
    assert hertz["male"] < 165 < hertz["female"]


def test_the_flag_picks_the_first_voice_or_names_those_that_there_are():
    assert speakers_of("native:male", locate("mini")) == ["male", "female"]
    assert speakers_of("native", locate("mini")) == ["female", "male"]
    assert (
        speakers_of("piper:male", locate("mini")) == speakers_of("native", locate("mini-de")) == []
    )
    with pytest.raises(duplexlm.DuplexError, match=r"native:mail.*one of female, male"):
        duplexlm.load(voice="native:mail")
