from dataclasses import replace

import numpy as np
import pytest

from duplexlm.addressee.completion import Completion
from duplexlm.model.features import READING_WIDTH
from duplexlm.model.streams import Action, Status
from duplexlm.train.dataset import asides_in, lingering
from duplexlm.train.rollout import UserSide, replay, roll_out


def one_turn(pause):
    """Speech in frames 9 to 28, a pause, twelve more frames of speech, and silence."""
    sounding = np.array(
        [mark == "#" for mark in "." * 9 + "#" * 20 + "." * pause + "#" * 12 + "." * 90]
    )
    frames, never = np.arange(len(sounding)), np.zeros(len(sounding), bool)
    return UserSide(sounding, (frames >= 9) & (frames < 41 + pause), *[never] * 4)


def rollouts(user, told=Status.NO_REPLY, readings=None, count=300):
    for seed in range(count):
        rng = np.random.default_rng(seed)
        played = replace(replay(user, 0, 200, rng, readings), told=told)
        yield played, roll_out(played, rng)


def test_silences_are_stretched_and_speech_is_not():
    user, pauses = one_turn(8), set()
    for played, _ in rollouts(user):
        assert list(played.frames[played.user.sounding]) == list(np.flatnonzero(user.sounding))
        pauses.add(int((played.user.in_turn & ~played.user.sounding).sum()))
    assert min(pauses) < 6 and max(pauses) > 35


def test_the_agent_errs_but_the_labels_do_not():
    cut_in, late = [], []
    for played, run in rollouts(one_turn(8)):
        speak, listening, user = run.should[:, Action.SPEAK], run.did != Action.SPEAK, played.user
        start, end = np.flatnonzero(user.in_turn)[[0, -1]]
        np.testing.assert_allclose(run.should.sum(axis=-1), 1, rtol=1e-6)
        assert not speak[listening & user.sounding].any()
        assert not speak[start + 6 : start + 20].any()
        if listening[end : end + 21].all() and not played.held[end + 20]:
            assert speak[end + 20] == 1
        cut_in.append(not listening[start + 21 : end - 11].all())
        late.append(listening[end + 20])
    assert 0.2 < np.mean(cut_in) < 0.8
    assert 0.1 < np.mean(late) < 0.7


@pytest.mark.parametrize(("pause", "most"), [(8, 1), (30, 0.3)])
def test_a_pause_that_was_waited_out_is_held_for_five_seconds(pause, most):
    targets = []
    for played, run in rollouts(one_turn(pause)):
        waiting = np.flatnonzero(played.user.in_turn & ~played.user.sounding)[:62]
        targets += list(run.should[waiting[run.did[waiting] != Action.SPEAK], Action.SPEAK])
    assert max(targets) == pytest.approx(most, abs=0.05)


@pytest.mark.parametrize(("words", "usual"), [(Completion.HOLD, 0.28), (Completion.UNFINISHED, 1)])
def test_only_words_that_ask_for_time_earn_more_than_three_seconds(words, usual):
    user, readings, targets = one_turn(30), np.zeros((161, READING_WIDTH)), []
    readings[29, words] = 1
    for played, run in rollouts(user, readings=readings, count=400):
        late = np.flatnonzero(played.user.sounding)[19] + 45
        if not played.user.sounding[late - 44 : late + 1].any() and not run.did[: late + 1].any():
            targets.append(run.should[late, Action.SPEAK])
    assert np.median(targets) == pytest.approx(usual, abs=0.02)


def test_a_corpus_s_own_words_arrive_some_way_into_their_silence_and_are_sometimes_wrong():
    user, readings = one_turn(8), np.zeros((139, READING_WIDTH))
    readings[29, 1] = readings[49, 0] = 1
    delays, right = [], []
    for seed in range(200):
        played = replay(user, 0, 200, np.random.default_rng(seed), readings)
        assert not played.reading[played.user.sounding].any()
        after = played.reading[np.flatnonzero(played.user.sounding)[-1] + 1 :]
        delays += np.flatnonzero(after.any(axis=1))[:1].tolist()
        right.append(after[20, 0] == 1)
    assert min(delays) == 2 and np.median(delays) <= 5 < max(delays)
    assert 0.8 < np.mean(right) < 0.95


def test_words_that_leave_no_doubt_overrule_what_the_user_did_next():
    user, readings = one_turn(8), np.zeros((139, READING_WIDTH))
    readings[[29, 49], Completion.UNFINISHED] = 1
    targets = {"half a number at the end": [], "a whole answer in the pause": []}
    for played, run in rollouts(user, readings=readings, count=400):
        sounding = np.flatnonzero(played.user.sounding)
        pause, end = sounding[19] + 14, sounding[-1] + 14
        if played.reading[end, Completion.DICTATING] and Action.SPEAK not in run.did[: end + 1]:
            targets["half a number at the end"].append(run.should[end, Action.SPEAK])
        if played.reading[pause, -1] and Action.SPEAK not in run.did[: pause + 1]:
            targets["a whole answer in the pause"].append(run.should[pause, Action.SPEAK])
    assert [set(each) for each in targets.values()] == [{0}, {1}]


def waits(told):
    """The frames of silence that the target asks for after the turn, with the talk before it."""
    for played, run in rollouts(one_turn(8), told):
        end = np.flatnonzero(played.user.sounding)[-1]
        is_due = run.should[end:, Action.SPEAK] > 0.8
        if is_due.any() and not played.held.any():
            start = end + is_due.argmax()
            if Action.SPEAK not in run.did[: start + 1]:
                yield start - end, run.talked[0], run.status[start]


def test_only_a_long_turn_of_one_user_is_answered_later():
    alone, in_group = list(waits(Status.NO_REPLY)), list(waits(Status.IN_GROUP))
    assert {wait for wait, talked, _ in alone if talked < 80} == {2}
    assert {wait for wait, talked, _ in alone if talked > 160} == {15}
    assert {wait for wait, talked, _ in in_group if talked > 160} == {2}


def test_told_to_be_patient_it_waits_four_seconds_unless_it_is_invited():
    rows = list(waits(Status.PATIENT))
    assert {wait for wait, _, status in rows if status == Status.PATIENT} == {55}
    assert max(wait for wait, _, status in rows if status != Status.PATIENT) <= 15


def test_speech_is_an_aside_only_once_a_nearer_user_has_been_answered():
    user = one_turn(8)
    user, did = replace(user, aside=np.arange(139) >= 37), np.zeros(139, int)
    assert np.nanmax(asides_in(user, did, earlier=0)) == 0
    did[30:34] = Action.SPEAK
    for labels in (asides_in(user, did, earlier=0), asides_in(user, 0 * did, earlier=20)):
        assert set(labels[11:29]) == {0} and set(labels[39:49]) == {1}
        assert np.isnan(labels[60:]).all()


def test_whether_the_agent_yields_does_not_give_an_aside_away():
    near = one_turn(0)
    for (_, over_near), (_, over_far) in zip(
        rollouts(near), rollouts(replace(near, aside=near.in_turn)), strict=True
    ):
        np.testing.assert_array_equal(over_near.did[:41], over_far.did[:41])


def test_pauses_and_ends_repeat_the_same_frames():
    for played, _ in rollouts(one_turn(8)):
        frames, counts = np.unique(played.frames, return_counts=True)
        assert set(frames[counts > 1]) <= {55, 56, 57}


def test_some_windows_show_that_a_long_silence_after_a_reply_owes_nothing():
    lulls = []
    for played, run in rollouts(one_turn(8)):
        last = np.flatnonzero(played.user.sounding | (run.did == Action.SPEAK))[-1]
        if run.status[last] == Status.NO_REPLY and run.did[last] and last < len(run.did) - 70:
            lulls.append(run.should[last:, Action.SPEAK].max())
    assert len(lulls) > 10 and max(lulls) == 0


def test_the_words_before_a_pause_stay_into_the_next_speech_as_they_do_live():
    sounding, stays = one_turn(8).sounding, []
    for seed in range(100):
        known = lingering(sounding, np.random.default_rng(seed))
        assert (known[~sounding] == np.flatnonzero(~sounding)).all()
        stays.append(int((known[37:49] == 36).sum()))
    assert min(stays) == 1 and max(stays) == 12
