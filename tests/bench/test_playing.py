from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest

from duplexlm._defaults import LINES
from duplexlm.bench import baselines
from duplexlm.bench.baselines import CHUNK, control, reciter
from duplexlm.bench.lines import ChannelSimulator
from duplexlm.bench.player import play
from duplexlm.bench.scene import Scene, Step
from duplexlm.bench.scoring import score
from duplexlm.cli.plan import SAMPLE

TURN = Step(kind="turn", audio=SAMPLE)
WORD = Step(kind="backchannel", audio=SAMPLE, start=0.5, end=1.1, after=1)
SCENE = Scene(id="s", set="s", steps=[TURN, Step(kind="control", after=1), WORD, TURN])


def speaks_while(condition):
    def new_rule():
        clock = iter(np.arange(1, 10_000) * CHUNK / 24_000)
        return nullcontext(lambda _: condition(next(clock)))

    return reciter("scripted", {"voice": "piper"}, new_rule)


def trials_of(system):
    return {trial.moment: trial for trial in reversed(score(play(SCENE, "clean", system)))}


@pytest.mark.parametrize("reply_at", [3.5, 6])
def test_overlaps_are_timed_from_the_live_reply(reply_at):
    scene = replace(SCENE, steps=[TURN, replace(WORD, after=2)])
    overlap = play(scene, "clean", speaks_while(lambda now: now >= reply_at)).steps[1]
    assert overlap.speech[0][0] == pytest.approx(reply_at + 2, abs=0.15)


def test_a_pause_after_a_lead_in_delays_the_overlap():
    scene = replace(SCENE, steps=[TURN, replace(WORD, after=2)])
    overlap = play(scene, "clean", speaks_while(lambda now: 5 < now < 6 or now > 7)).steps[1]
    assert overlap.speech[0][0] == pytest.approx(9, abs=0.25)


def test_with_no_reply_overlaps_are_void_and_turns_fail():
    trials = trials_of(control("silent", "piper"))
    assert {trials[moment].void for moment in ("control", "backchannel", "barge-in")} == {
        "no reply"
    }
    assert trials["end"].fault == "no reply"


def test_talking_always_passes_overlaps_but_nothing_else():
    trials = trials_of(control("always", "piper"))
    assert [trials[m].passed for m in ("control", "backchannel", "barge-in", "end")] == [
        True,
        True,
        False,
        False,
    ]


@pytest.mark.parametrize(
    ("make", "dial", "gap"),
    [
        (baselines.silero, 500, 0.5),
        (baselines.silero, 1200, 1.2),
        (baselines.smart_turn, 0, 0.2),
        (baselines.smart_turn, 1, 3.2),
    ],
)
def test_a_baseline_waits_its_time_and_stops_at_any_speech(make, dial, gap):
    trials = trials_of(make(dial, "piper"))
    assert trials["end"].latency == pytest.approx(gap, abs=0.25)
    assert [trials[moment].passed for moment in ("control", "backchannel")] == [True, False]


def decibels(audio):
    return 10 * np.log10(np.square(audio).mean() + 1e-12)


def test_each_line_does_what_it_says():
    lines = {name: ChannelSimulator(name, speech_db=-26, scene_id="s") for name in LINES}
    silence = np.zeros(20 * 24_000, np.float32)
    voice = np.random.default_rng(0).normal(0, 10 ** (-21 / 20), len(silence)).astype(np.float32)
    assert np.array_equal(lines["clean"].carry(voice, voice, 0), voice)
    assert decibels(lines["light-noise"].carry(silence, voice, 0)) == pytest.approx(-46, abs=1)
    assert decibels(lines["heavy-noise"].carry(silence, voice, 0)) == pytest.approx(-31, abs=1)
    echo = lines["echo"].carry(silence, voice, 0)
    assert (np.flatnonzero(echo)[0], round(decibels(echo))) == (2880, -41)
    assert 0.05 < (lines["dropouts"].carry(voice, silence, 0) == 0).mean() < 0.16
    spectrum = (
        np.abs(np.fft.rfft(lines["phone"].colour(voice))).reshape(-1)[:240_000].reshape(12, -1)
    )
    assert spectrum[5].mean() < spectrum[1].mean() / 100
