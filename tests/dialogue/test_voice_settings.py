import numpy as np
import pytest

from duplexlm import DuplexError
from duplexlm.dialogue.phrase import Phrase
from duplexlm.jobs import Ask, Render
from duplexlm.model.moves import Move
from duplexlm.tts.speech import Speech
from tests.dialogue.rig import Rig


def test_a_new_speed_reaches_the_prepared_phrases_and_what_is_said_again(tokenizer):
    rig = Rig(tokenizer)
    rig.answer(rig.turn("Where is it?"), "It is here.")
    rig.play(20)
    already = len(rig.sent(Render))
    rig.dialogue.set_speed(0.8)
    rig.turn("Say that again.", Move.REPEAT)
    assert rig.play(20).endswith("It is here.")
    later = rig.sent(Render)[already:]
    assert len(later) > 4 and {job.speed for job in later} == {0.8}


def test_a_voice_that_does_not_stream_is_told_the_words_before_a_clause(tokenizer):
    rig = Rig(tokenizer)
    rig.answer(rig.turn("When is it?"), "It will be on Friday, 4/5.")
    rig.play(4)
    job = next(job for job in rig.sent(Render) if job.text == "4/5.")
    assert job.before.endswith("Friday,") and not job.joins_on


@pytest.mark.parametrize("played", range(3, 8))
def test_a_cut_phrase_fades_out_and_resumes_at_a_word(tokenizer, played):
    starts = [0, 4300, 9500]
    audio = np.repeat([1, 2, 3], np.diff([*starts, 9 * 1920])).astype(np.float32)  # its word
    phrase = Phrase("a b c", 0, "llm")
    words = [(word, start / 24_000) for word, start in zip("abc", starts, strict=True)]
    phrase.set_speech(Speech(audio, words), tokenizer)
    for _ in range(played):
        phrase.play()
    fading, (resumed, _) = phrase.interrupt(), phrase.play()
    assert (fading.gain[0], fading.gain[-1], resumed.gain[0], resumed.gain[-1]) == (1, 0, 0, 1)
    assert max(np.abs(np.diff(sound.gain)).max() for sound in (fading, resumed)) < 0.005
    cut_word = audio[played * 1920 - 1]
    assert set(resumed.audio[resumed.gain == 1]) == {cut_word}


def speeds_of(rig, text):
    return [job.speed for job in rig.sent(Render) if job.text == text]


def test_asked_to_slow_down_it_says_its_last_reply_again_more_slowly(tokenizer):
    rig = Rig(tokenizer)
    rig.answer(rig.turn("Where is it?"), "It is here.")
    rig.play(20)
    rig.turn("Can you speak more slowly?", Move.SLOWER)
    assert rig.play(20).endswith("It is here.")
    assert speeds_of(rig, "It is here.") == [1, 0.8]
    assert len(rig.sent(Ask)) == 1


@pytest.mark.parametrize(("move", "speed"), [(Move.SLOWER, 0.8), (Move.FASTER, 1.25)])
def test_asked_in_mid_reply_it_goes_on_at_that_speed_and_loses_no_word(tokenizer, move, speed):
    rig = Rig(tokenizer)
    rig.answer(rig.turn("Count."), "One and two. Three and four. Five and six.")
    assert rig.play(10).endswith("Three and")
    rig.turn("Not like that.", move)
    assert rig.play(30) == "Three and four. Five and six."
    assert speeds_of(rig, "Five and six.")[-1] == speed


def test_the_speed_stays_in_range_and_returns_to_the_one_that_was_set(tokenizer):
    rig, speeds = Rig(tokenizer), []
    rig.dialogue.set_speed(1.4)
    for move in (Move.FASTER, Move.FASTER, Move.USUAL_SPEED):
        rig.turn("Otherwise, please.", move)
        assert rig.play(30).endswith("I will speak like this.")
        speeds.append(rig.dialogue.speed)
    assert speeds == [1.75, 2, 1.4]


def test_a_new_voice_waits_for_the_reply_that_has_begun(tokenizer):
    rig = Rig(tokenizer, speakers=["female", "male"])
    rig.answer(rig.turn("Count."), "One. Two. Three. Four. Five.")
    assert rig.play(3).endswith("Two.")
    rig.dialogue.set_speaker("male")
    rig.play(20)
    rig.turn("Say that again.", Move.REPEAT)
    rig.play(20)
    assert [job.speaker for job in rig.sent(Render) if job.text == "Five."] == ["female", "male"]
    with pytest.raises(DuplexError, match="Choose one of female, male"):
        rig.dialogue.set_speaker("alloy")


def test_a_greeting_that_has_not_begun_takes_the_new_voice(tokenizer):
    rig = Rig(tokenizer, speakers=["female", "male"])
    rig.dialogue.say("Hello there.")
    rig.dialogue.set_speaker("male")
    assert rig.play(8) == "Hello there."
    assert {job.speaker for job in rig.sent(Render)} == {"male"}
