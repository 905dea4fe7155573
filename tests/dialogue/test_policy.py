import json
import re
from dataclasses import asdict, replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from duplexlm import DuplexError
from duplexlm.dialogue.addressing import Owed
from duplexlm.dialogue.policy import Command, TurnPolicy, TurnState
from duplexlm.dialogue.settings import TurnSettings
from duplexlm.model.config import Thresholds
from duplexlm.model.policy_config import POLICY_FILE, PolicyConfig, read_policy
from duplexlm.model.source import locate
from duplexlm.model.streams import Action
from duplexlm.runtime.backend import Prediction

LISTENING = TurnState(
    settings=TurnSettings(),
    action=Action.SILENCE,
    has_more_to_say=False,
    was_interrupted=False,
    insists=False,
    has_user_words=False,
    owed=Owed.UNKNOWN,
    user_is_busy=False,
    utterance_is_far=False,
)
SPEAKING = replace(LISTENING, action=Action.SPEAK, has_more_to_say=True)
HOLDING = replace(LISTENING, settings=TurnSettings(listening="hold"))


def decide(state, prediction, words=None):
    policy = TurnPolicy(PolicyConfig(), 0.5, steers=True)
    return policy.decide(SimpleNamespace(action=state.action, words=words), prediction, state)


@pytest.mark.parametrize(
    ("state", "speak", "delegate", "command"),
    [
        (LISTENING, 0.79, None, Command.GO_ON),
        (LISTENING, 0.81, None, Command.START),
        (replace(LISTENING, awaits_words=True), 1.0, None, Command.GO_ON),
        (HOLDING, 1.0, None, Command.GO_ON),
        (SPEAKING, 0.08, None, Command.GO_ON),
        (SPEAKING, 0.06, None, Command.YIELD),
        (replace(SPEAKING, insists=True), 0.0, None, Command.GO_ON),
        (replace(SPEAKING, has_more_to_say=False), 1.0, None, Command.YIELD),
        (SPEAKING, 1.0, 0.49, Command.RESPOND),
        (SPEAKING, 1.0, 0.51, Command.DELEGATE),
    ],
)
def test_the_heads_decide_within_the_settings(state, speak, delegate, command):
    assert decide(state, Prediction(speak, 0, 0, delegate or 0), delegate and [1]) == command


def test_it_does_not_yield_to_an_aside_but_in_a_group():
    in_group = replace(SPEAKING, settings=TurnSettings(name="Ada"))
    commands = [decide(state, Prediction(0, 0, 1, 0, aside=0.99)) for state in (SPEAKING, in_group)]
    assert commands == [Command.GO_ON, Command.YIELD]


@pytest.mark.parametrize("settings", [{}, {"backchannels": False}, {"listening": "patient"}])
def test_it_backchannels_when_the_model_would_unless_it_was_told_otherwise(settings):
    state = replace(LISTENING, settings=TurnSettings(**settings))
    assert (decide(state, Prediction(0, 0.9, 0, 0)) == Command.BACKCHANNEL) == (not settings)


def test_a_checkpoint_sets_its_own_numbers_and_one_without_the_file_opens(tmp_path):
    assert read_policy(tmp_path, Thresholds()) == PolicyConfig()
    (tmp_path / POLICY_FILE).write_text('{"sure_end_s": 2}', encoding="utf-8-sig")
    assert read_policy(tmp_path, Thresholds()) == PolicyConfig(sure_end_s=2)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"format_version": 2}', "Upgrade"),
        ('{"sure_end": 2}', "sure_end"),
        ("[1]", "Correct it"),
        ('{"insist_s": Infinity}', "insist_s"),
    ],
)
def test_a_bad_policy_file_is_named(tmp_path, content, message):
    (tmp_path / POLICY_FILE).write_text(content)
    with pytest.raises(DuplexError, match=f"{POLICY_FILE}.*{message}"):
        read_policy(tmp_path, Thresholds())


def test_the_docs_give_the_numbers_that_mini_has():
    page = (Path(__file__).parents[2] / "docs/policy.md").read_text()
    documented = {k: float(v) for k, v in re.findall(r"^\| `(\w+)` \| ([\d.]+) \|", page, re.M)}
    thresholds = json.loads((locate("mini") / "config.json").read_text())["model"]["thresholds"]
    numbers = asdict(read_policy(locate("mini"), Thresholds(**thresholds)))
    assert documented == numbers.pop("thresholds") | numbers
