import numpy as np

from duplexlm.background.jobs import Cancel, Transcribe
from duplexlm.conversation.ears import Ears


def listen(pattern):
    """`#` is a frame of speech. Frame n is filled with n, so that it can be traced."""
    commands = []
    ears = Ears(commands)
    for n, mark in enumerate(pattern):
        ears.hear(np.full(1920, n, np.float32), mark == "#")
    return ears, commands


def frames_of(job):
    return job.audio[::1920].astype(int).tolist()


def test_silence_is_never_recognised():
    ears, commands = listen("." * 500)
    assert ears.idle
    assert not commands


def test_an_utterance_includes_its_surroundings():
    ears, (job,) = listen("." * 20 + "#####......")
    assert frames_of(job) == list(range(12, 28))
    assert ears.accept(job)
    assert ears.idle


def test_going_on_replaces_the_guess():
    ears, (first, cancel, second) = listen("####....####...")
    assert cancel == Cancel(first)
    assert frames_of(second) == list(range(15))
    assert (ears.accept(first), ears.accept(second)) == (False, True)


def test_endless_speech_is_heard_whole_in_pieces_that_fit_whisper():
    _, commands = listen("#" * 1200 + "...")
    assert all(isinstance(job, Transcribe) and len(job.audio) <= 30 * 24_000 for job in commands)
    assert [n for job in commands for n in frames_of(job)] == list(range(1203))
