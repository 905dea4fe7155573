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
from duplexlm.model.released import as_three_endings
from duplexlm.model.source import locate
from duplexlm.model.streams import Action, Status
from duplexlm.runtime.backend import Prediction

LISTENING = TurnState(
    settings=TurnSettings(),
    action=Action.SILENCE,
    has_more_to_say=False,
    was_interrupted=False,
    insists=False,
    has_user_words=False,
    owed=Owed.UNKNOWN,
    is_invited=False,
    user_is_busy=False,
    frame_is_far=False,
    utterance_is_far=False,
)
SPEAKING = replace(LISTENING, action=Action.SPEAK, has_more_to_say=True)
HOLDING = replace(LISTENING, settings=TurnSettings(listening="hold"))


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
        (replace(SPEAKING, frame_is_far=True), 0.0, None, Command.GO_ON),
        (replace(SPEAKING, has_more_to_say=False), 1.0, None, Command.YIELD),
        (SPEAKING, 1.0, 0.49, Command.RESPOND),
        (SPEAKING, 1.0, 0.51, Command.DELEGATE),
    ],
)
def test_the_heads_decide_within_the_settings(state, speak, delegate, command):
    policy = TurnPolicy(PolicyConfig(), 0.5, steers=True, has_patient_head=True)
    seen = SimpleNamespace(action=state.action, status=Status.NO_REPLY, words=delegate and [1])
    assert policy.decide(seen, Prediction(speak, 0, 0, delegate or 0, 0), state) == command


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


def test_to_an_older_model_half_a_number_asks_for_time_but_not_for_ever():
    half = (0, 0, 0, 1, 1, 0, 0, 0)
    endings = [as_three_endings(half, quiet_s, PolicyConfig()) for quiet_s in (1.5, 1.7)]
    assert endings == [(0, 0.5, 0.5), (1, 0, 0)]
