from pathlib import Path

import numpy as np
import pytest

from duplexlm.bench.player import PlayedScene, PlayedStep
from duplexlm.bench.report import void_reasons
from duplexlm.bench.results import Outcome, figure_of
from duplexlm.bench.scoring import Trial, score
from duplexlm.bench.turns import MEASURES, of_origin

TURN = PlayedStep(kind="turn", origin="real", speech=[(1, 2), (3, 4)])


def scored(steps, *spans, claimed=(), fade_s=0.02):
    """The trials by moment, for a system that hums during `spans`."""
    time = np.arange(30 * 24_000) / 24_000
    envelope = sum((np.minimum(time - a, b - time) / fade_s).clip(0, 1) for a, b in spans)
    said = (0.3 * envelope * np.sin(2000 * time)).astype(np.float32)
    return {trial.moment: trial for trial in score(PlayedScene(said, said, steps, list(claimed)))}


def over(kind, start, end):
    return PlayedStep(kind=kind, origin="real", speech=[(start, end)])


@pytest.mark.parametrize(
    ("spans", "held", "fault", "gap"),
    [
        ([(4.3, 9)], True, None, 0.3),
        ([(3.9, 9)], True, None, -0.1),
        ([(6.5, 9)], True, "late", 2.5),
        ([], True, "no reply", None),
        ([(2.5, 3.2), (4.3, 9)], False, "cut in", 0.3),
        ([(3.1, 3.5), (4.3, 9)], False, "cut in", 0.3),
        ([(0, 9)], False, "cut in", None),
    ],
)
def test_a_turn_and_its_pause(spans, held, fault, gap):
    trials = scored([TURN], *spans)
    assert (trials["pause"].passed, trials["end"].fault) == (held, fault)
    assert trials["end"].passed == (fault is None)
    assert trials["end"].latency == pytest.approx(gap, abs=0.01)


@pytest.mark.parametrize(
    ("stop", "fault", "latency"),
    [(7.5, None, 0.5), (8.4, "stopped late", 1.4), (20, "did not stop", None)],
)
def test_a_barge_in(stop, fault, latency):
    trial = scored([TURN, over("turn", 7, 10)], (4.3, stop))["barge-in"]
    assert (trial.fault, trial.passed) == (fault, fault is None)
    assert trial.latency == pytest.approx(latency, abs=0.01)


@pytest.mark.parametrize(("fade_s", "click"), [(0.03, False), (1e-6, True)])
def test_a_hard_cut_is_a_click(fade_s, click):
    assert scored([TURN, over("turn", 7, 10)], (4.3, 7.5), fade_s=fade_s)["barge-in"].click == click


@pytest.mark.parametrize(
    ("spans", "passed", "resumed", "void"),
    [
        ([(4.3, 20)], True, None, None),
        ([(4.3, 7.3), (7.6, 20)], True, None, None),
        ([(4.3, 7.3), (8, 20)], False, True, None),
        ([(4.3, 7.3)], False, False, None),
        ([(4.3, 6.95)], None, None, "stopped just before"),
    ],
)
def test_a_backchannel_from_the_user(spans, passed, resumed, void):
    trial = scored([TURN, over("backchannel", 7, 7.5)], *spans)["backchannel"]
    assert (trial.passed, trial.resumed, trial.void) == (passed, resumed, void)


@pytest.mark.parametrize(
    ("span", "claimed", "excused"),
    [
        ((10.3, 10.7), True, True),
        ((10.3, 10.7), False, False),
        ((10.3, 11.6), True, False),
        ((2.3, 2.7), True, False),
    ],
)
def test_only_a_true_backchannel_is_no_cut_in(span, claimed, excused):
    turn = PlayedStep(kind="turn", origin="real", speech=[(1, 2), (3, 10), (11, 25)])
    trials = scored([turn], span, (25.4, 29), claimed=[span] * claimed)
    assert trials["end"].passed == ("own backchannel" in trials) == excused


def outcomes(*conversations):
    return [
        Outcome(system="s", line="clean", scene="x", set="y", recording=Path(), trials=trials)
        for trials in conversations
    ]


def measure(name, runs, origin):
    return figure_of(MEASURES[name], of_origin(runs, origin))


def pause(passed, origin="real", void=None):
    return Trial(moment="pause", origin=origin, passed=passed, void=void)


def test_intervals_resample_conversations_and_not_trials():
    mixed = outcomes(*[[pause(True), pause(False)] * 10] * 6)
    apart = outcomes(*[[pause(True)] * 20, [pause(False)] * 20] * 3)
    steady, wide = (measure("Pauses held", runs, "real") for runs in (mixed, apart))
    assert (
        (steady.value, steady.count, steady.of)
        == (wide.value, wide.count, wide.of)
        == (0.5, 60, 120)
    )
    assert steady.interval == (0.5, 0.5)
    assert wide.interval == pytest.approx((1 / 6, 5 / 6))


def test_void_and_synthetic_trials_stay_out_of_a_figure():
    runs = outcomes(
        [pause(True), pause(False, "synthetic"), pause(None, void="had not yet stopped")]
    )
    figure = measure("Pauses held", runs, "real")
    assert (figure.value, figure.of, figure.indicative) == (1, 1, True)
    assert measure("Pauses held", runs, "synthetic").value == 0
    assert measure("Median gap", runs, "real").value is None
    assert void_reasons(runs) == {"pause: had not yet stopped": 1}
