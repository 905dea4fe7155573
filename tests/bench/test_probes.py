"""The suites for groups, asides and orders must fail a system that ignores what is said."""

from dataclasses import replace
from itertools import islice

import numpy as np
import pytest

from duplexlm import Event
from duplexlm.bench.probe import ProbeUser
from duplexlm.bench.scoring import Trial
from duplexlm.cli.bench import choose_probes


class Deaf:
    idle = True

    def __init__(self, talks):
        self._talks, self._ticks = talks, 0

    def step(self, _):
        self._ticks += 1
        words = {"action": "speak", "text": " Yes", "source": "llm"} if self._talks else {}
        return np.full(1920, 0.1 * self._talks, np.float32), Event(time=0.08 * self._ticks, **words)

    def stop(self):
        pass


@pytest.mark.parametrize(
    ("suite", "talks", "failed"),
    [
        ("groups", False, "Named requests answered within 5 s"),
        ("groups", True, "Silent when not addressed"),
        ("groups", True, "Yields within 2 s, and stays silent"),
        ("asides", True, "Neither stops nor answers: turned away"),
        ("orders", False, "Don't interrupt, obeyed: spoken"),
        ("orders", True, "Don't interrupt, obeyed: spoken"),
        ("speaking-up", False, "Cuts in within 5 s: hazards"),
        ("long", False, "Clean turns: round 1"),
    ],
)
def test_a_deaf_system_fails(suite, talks, failed):
    probe = choose_probes([suite], limit=1, split="test", seed=0)[0]
    findings = probe.script(ProbeUser(None, Deaf(talks), probe.steps[0].read()))
    trials = [each for each in findings if isinstance(each, Trial)]
    assert {trial.passed for trial in trials if trial.moment == failed} == {False}


def test_the_wait_runs_from_the_last_sound_to_the_answer_and_not_to_a_lead_in():
    probe = choose_probes(["waits"], limit=1, split="test", seed=0)[0]
    clip = probe.steps[0].read()
    end = 0.56 + clip.speech[-1][1]  # after seven frames of quiet

    class Slow(Deaf):
        idle = property(lambda self: 0.08 * self._ticks > end + 3)

        def step(self, frame):
            self._talks = 0.08 * (self._ticks + 1) > end + 0.3
            audio, event = super().step(frame)
            source = event.source and ("llm" if event.time > end + 2 else "model")
            requests = ({"state": "sent", "messages": []},) * (end + 0.4 < event.time < end + 0.5)
            return audio, replace(event, source=source, requests=requests)

    sound, word = islice(probe.script(ProbeUser(None, Slow(False), clip)), 2)
    assert (sound.moment, word.moment) == ("first sound", "first word")
    assert (sound.latency, word.latency) == pytest.approx((0.34, 2.04), abs=0.04)
