import numpy as np

from duplexlm.dialogue.ears import Ears
from duplexlm.jobs import Cancel, Result, Transcribe


def listen(pattern):
    """`#` is a frame of speech. Frame n is filled with n, so that it can be traced."""
    commands = []
    ears = Ears(commands)
    for n, mark in enumerate(pattern):
        ears.hear(np.full(1920, n, np.float32), mark == "#")
    return ears, commands


def words(ears):
    return [utterance.text for utterance in ears.take_utterances()]


def frames_of(job):
    return job.audio[::1920].astype(int).tolist()


def test_silence_and_blips_are_never_recognised():
    ears, commands = listen(("##" + "." * 50) * 10)
    assert ears.idle
    assert not commands


def test_an_utterance_includes_its_surroundings():
    ears, (job,) = listen("." * 20 + "#####......")
    assert frames_of(job) == list(range(12, 28))
    ears.receive(job, Result(text="Hello."))
    assert words(ears) == [], "the user may yet go on"
    ears.end_utterance()
    assert not ears.recognising
    assert words(ears) == ["Hello."]
    assert ears.idle


def test_going_on_replaces_the_guess():
    ears, (first, cancel, second) = listen("####....####" + "." * 20)
    assert cancel == Cancel(first)
    assert frames_of(second) == list(range(15))
    ears.receive(first, Result(text="My."))
    assert ears.recognising
    ears.receive(second, Result(text="My card."))
    assert words(ears) == ["My card."]


def test_endless_speech_is_heard_whole_in_pieces_that_fit_whisper():
    _, commands = listen("#" * 1200 + "...")
    assert all(isinstance(job, Transcribe) and len(job.audio) <= 30 * 24_000 for job in commands)
    assert [n for job in commands for n in frames_of(job)] == list(range(1203))


def test_the_last_words_stand_through_a_breath_but_not_through_speech():
    ears, (job,) = listen("#####" + "." * 25)
    ears.receive(job, Result(text="Let me check."))
    for expected in ("Let me check.", "Let me check.", ""):
        ears.hear(np.zeros(1920, np.float32), is_speech=True)
        assert ears.last_words == expected
