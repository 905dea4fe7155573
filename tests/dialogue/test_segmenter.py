import numpy as np

from duplexlm.dialogue.segmenter import UtteranceSegmenter
from duplexlm.jobs import Result, Transcribe
from duplexlm.model.policy_config import PolicyConfig


def listen(pattern):
    """`#` is a frame of speech. Frame n is filled with n, so that it can be traced."""
    segmenter, started = UtteranceSegmenter(PolicyConfig()), []
    for n, mark in enumerate(pattern):
        segmenter.hear(np.full(1920, n, np.float32), mark == "#")
        started += [job for job in segmenter.jobs if job not in started]
    return segmenter, started


def words(segmenter):
    return [utterance.text for utterance in segmenter.take_utterances()]


def frames_of(job):
    return job.audio[::1920].astype(int).tolist()


def test_silence_and_blips_are_never_recognised():
    segmenter, jobs = listen(("##" + "." * 50) * 10)
    assert segmenter.idle
    assert not jobs


def test_an_utterance_includes_its_surroundings():
    segmenter, (job,) = listen("." * 20 + "#####......")
    assert frames_of(job) == list(range(12, 26))
    segmenter.receive(job, Result(text="Hello."))
    assert words(segmenter) == [], "the user may yet go on"
    segmenter.end_utterance()
    assert segmenter.has_words_to_come and not segmenter.recognising
    assert words(segmenter) == ["Hello."]
    assert segmenter.idle


def test_going_on_replaces_the_guess():
    segmenter, (first, second) = listen("####....####" + "." * 20)
    assert segmenter.jobs == [second]
    assert frames_of(second) == list(range(13))
    segmenter.receive(first, Result(text="My."))
    assert segmenter.recognising
    segmenter.receive(second, Result(text="My card."))
    assert words(segmenter) == ["My card."]


def test_endless_speech_is_heard_whole_in_pieces_that_fit_whisper():
    _, jobs = listen("#" * 1200 + ".")
    assert all(isinstance(job, Transcribe) and len(job.audio) <= 30 * 24_000 for job in jobs)
    assert [n for job in jobs for n in frames_of(job)] == list(range(1201))


def test_the_last_words_stand_through_a_breath_but_not_through_speech():
    segmenter, (job,) = listen("#####" + "." * 25)
    segmenter.receive(job, Result(text="Let me check."))
    for expected in ("Let me check.", "Let me check.", ""):
        segmenter.hear(np.zeros(1920, np.float32), is_speech=True)
        assert segmenter.last_words == expected
