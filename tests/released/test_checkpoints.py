"""Checkpoints from before the transformer took every decision."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

import duplexlm
from duplexlm.addressee.classifier import ENCODER
from duplexlm.addressee.completion import load_completion_head
from duplexlm.addressee.files import CONFIG_FILE, WEIGHTS_FILE
from duplexlm.codec.vectors import code_vectors
from duplexlm.model import prosody
from duplexlm.model.checkpoint import load_checkpoint
from duplexlm.model.lm import Inputs
from duplexlm.model.policy_config import PolicyConfig
from duplexlm.model.source import find, locate
from duplexlm.model.streams import Action, Status
from duplexlm.released.heads import as_taught, unify
from duplexlm.released.off_axis import load_off_axis_detector
from duplexlm.released.turns import LONG_TURN, UNACKNOWLEDGED_TURN, ReleasedTurns, as_three_endings
from duplexlm.runtime.backend import Observation, Prediction
from tests.dialogue.test_company import stops_near_and_afar
from tests.dialogue.test_control import hear, said

FORMAT_4 = locate("mini") / "format-4"
SEEN = Observation(
    slot=None, user=None, agent=None, agent_codes=None, token=0, action=Action.SILENCE,
    status=Status.NO_REPLY, words=None, ending=[],
)  # fmt: skip


def loaded(folder, *formats):
    for each in ("", *formats):
        shutil.copytree(locate("mini") / each, folder, dirs_exist_ok=True)
    return duplexlm.load(folder, llm="story", device="cpu")


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    with loaded(tmp_path_factory.mktemp("released"), "format-4") as model:
        yield model


def first_sound(model, question, **settings):
    with model.conversation(llm_delay=0.5, **settings) as conversation:
        events = hear(conversation, 6, question)
    return next((event.time for event in events if event.action == "speak"), None)


def test_format_2_still_waits_and_answers(tmp_path, question):
    with loaded(tmp_path, "format-4", "format-2") as old, old.conversation() as conversation:
        events = hear(conversation, 3, question)
    assert 2.7 < next(event.time for event in events if event.action == "speak") < 5
    assert said(events, "llm")


def test_format_4_still_hears_an_aside(released, question):
    assert stops_near_and_afar(released, question) == (True, False)


def test_format_4_still_tells_whom_words_are_for_and_can_be_patient(released, piper):
    statement = piper.render("I went to the market with my brother.").audio
    usual = first_sound(released, statement)
    assert first_sound(released, statement, listening="patient") > usual + 3
    assert first_sound(released, statement, name="Ada") is None


def test_attention_format_1_has_no_completion_head(tmp_path):
    weights = load_file(FORMAT_4 / WEIGHTS_FILE)
    old = {name: w for name, w in weights.items() if not name.startswith("completion.")}
    save_file(old, tmp_path / WEIGHTS_FILE)
    (tmp_path / CONFIG_FILE).write_text(json.dumps({"format_version": 1, "encoder": ENCODER}))
    assert load_completion_head(tmp_path) is None and load_off_axis_detector(tmp_path)
    assert load_completion_head(FORMAT_4) and not load_off_axis_detector(locate("mini"))


def test_it_is_told_of_a_long_turn_which_outlasts_a_false_start_but_not_a_reply():
    config = PolicyConfig(long_turn_s=0.8, backchannel_after_s=1.6)
    turns = ReleasedTurns(find(FORMAT_4).config, config)

    def after(frames, user_sounds, action, backchannels=True):
        for _ in range(frames):
            turns.predicted(replace(SEEN, action=action), Prediction(0, 0, user_sounds, 0))
        told = turns.told(SEEN, backchannels=backchannels)
        may_backchannel = turns.predicted(told, Prediction(0, 1, 0, 0)).backchannel
        assert may_backchannel == (told.status == UNACKNOWLEDGED_TURN)
        return told.status

    assert after(99, False, Action.SILENCE) == Status.NO_REPLY
    assert after(10, True, Action.SILENCE) == LONG_TURN
    assert after(10, True, Action.SILENCE) == UNACKNOWLEDGED_TURN
    assert after(1, True, Action.SILENCE, backchannels=False) == LONG_TURN
    assert after(5, False, Action.BACKCHANNEL) == after(9, False, Action.SPEAK) == LONG_TURN
    assert after(25, False, Action.SPEAK) == Status.NO_REPLY


def test_it_is_trained_with_the_statuses_that_it_knows():
    status = torch.tensor([Status.INTERRUPTED, 0, 0, Status.PATIENT, Status.IN_GROUP])
    overdue = torch.tensor([[0, 0], [1, 0], [1, 1], [1, 1], [1, 1]]).bool()
    told, should, if_patient = as_taught(status, torch.tensor([[0.75, 0.25, 0]] * 5), overdue)
    assert told.tolist() == [Status.INTERRUPTED, LONG_TURN, UNACKNOWLEDGED_TURN, 0, 0]
    assert should.sum(1).tolist() == [1, 1, 1, 0, 1]
    np.testing.assert_equal(if_patient.numpy(), [np.nan, np.nan, np.nan, 0.25, np.nan])


@torch.no_grad()
def test_unifying_it_changes_no_decision_and_it_then_opens_as_format_6(tmp_path):
    old, nothing = load_checkpoint(FORMAT_4, code_vectors), torch.zeros(1, 20).long()
    latent = torch.randn(1, 20, 512 + prosody.WIDTH)
    sounds = {"tokens": torch.randint(99, (1, 20, 17)), "user_latent": latent}
    inputs = Inputs(**sounds, last_action=nothing, status=nothing)
    before, config = old.lm(inputs), replace(old.lm.config, unified=True, patient_head=False)
    unify(old.lm, config)
    old.lm.config = config
    old.save(tmp_path)
    after = load_checkpoint(tmp_path, code_vectors).lm(inputs)
    torch.testing.assert_close(after.action, before.action)
    assert after.aside.max() < 0 and find(tmp_path).saved["format_version"] == 6


def test_half_a_number_asks_for_time_but_not_for_ever():
    half = (0, 0, 0, 1, 1, 0, 0, 0)
    endings = [as_three_endings(half, quiet_s, PolicyConfig()) for quiet_s in (1.5, 1.7)]
    assert endings == [(0, 0.5, 0.5), (1, 0, 0)]
