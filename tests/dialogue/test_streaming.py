"""How a slow LLM's words reach a voice that streams."""

import pytest

from duplexlm.jobs import Render
from tests.dialogue.rig import Rig


@pytest.fixture
def rig(tokenizer):
    return Rig(tokenizer, streams=True)


def clauses(rig):
    jobs = [job for job in rig.sent(Render) if isinstance(job.text, str)]
    return [(job.before, job.text, job.after) for job in jobs]


def test_it_starts_on_the_first_word_and_joins_the_rest_on(rig):
    job = rig.turn("tell me")
    rig.answer(job, "Old tre", done=False)
    assert rig.play(1) == ""
    rig.answer(job, "es ", done=False)
    assert rig.play(1) == "Old"
    rig.answer(job, "grow very slowly here.")
    assert rig.play(12) == "trees grow very slowly here."
    assert clauses(rig) == [("", "Old", "trees"), ("Old", "trees grow very slowly here.", "")]


def test_when_the_words_run_dry_it_says_them_all_and_pauses(rig):
    job = rig.turn("tell me")
    rig.answer(job, "Old trees grow very slo", done=False)
    assert rig.play(14) == "Old trees grow very"
    assert rig.dialogue.is_replying
    rig.answer(job, "wly.")
    assert rig.play(4) == "slowly."
    assert clauses(rig)[1:] == [("Old trees grow", "very", ""), ("very,", "slowly.", "")]


def test_words_that_are_planned_too_late_leave_no_click(rig):
    job = rig.turn("tell me")
    rig.answer(job, "Old trees grow very ", done=False)
    rig.play(1)
    sounds = [rig.dialogue.play() for _ in range(5)]  # The background is busy.
    assert [sound.fades_out for sound in sounds] == [False] * 4 + [True]
