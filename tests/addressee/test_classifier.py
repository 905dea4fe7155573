import json
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from duplexlm import DuplexError
from duplexlm.addressee.classifier import ENCODER, load_classifier
from duplexlm.addressee.completion import load_completion_head, turn_text
from duplexlm.addressee.files import CONFIG_FILE, FILES, WEIGHTS_FILE, read_part
from duplexlm.addressee.names import marked
from duplexlm.addressee.off_axis import levels_of, load_off_axis_detector, profile_of
from duplexlm.addressee.sentence import Name, Order
from duplexlm.bench.answers.prompts import read_prompts
from duplexlm.model.source import locate
from training.mini.off_axis import Detector


@pytest.fixture(scope="module")
def reader():
    return load_classifier(locate("mini"))


def texts(*kinds):
    return [p for p in read_prompts().values() if p.id.rpartition("-")[0] in kinds]


def test_the_adapted_encoder_finds_most_orders_and_takes_few_requests_for_one(reader):
    def orders(prompt):
        return {order for each in reader.classify(prompt.text) for order in each.orders}

    kinds = ("patient", "hold", "hush", "watch")
    found = [Order[kind.upper()] in orders(p) for kind in kinds for p in texts(kind)]
    mistaken = [bool(orders(p)) for p in texts("action", "booking", "fact")]
    assert np.mean(found) > 0.75 and np.mean(mistaken) < 0.1


def test_the_name_itself_makes_no_difference(reader):
    labels = {
        reader.classify(f"{name}, when does the ferry leave?", Name(name))[0].addressed
        for name in ("Ada", "Zephyrine", "R2-D2", "Mister Biscuit")
    }
    assert len(labels) == 1


@pytest.mark.parametrize(
    ("user", "read_as"),
    [
        ("It's 415-555.", "it's # 6"),
        ("Four, one, five. 5 55", "# 6"),
        ("Fifty-one oh seven", "# 4"),
        ("N-G-U, y. That one, I think", "* 4 that one i think"),
    ],
)
def test_dictation_is_read_alike_however_it_was_written(user, read_as):
    assert turn_text("Which?", user) == ("Which?", read_as)


def test_version_1_has_no_completion_head_and_still_opens(tmp_path):
    weights = load_file(locate("mini") / WEIGHTS_FILE)
    old = {name: w for name, w in weights.items() if not name.startswith("completion.")}
    save_file(old, tmp_path / WEIGHTS_FILE)
    (tmp_path / CONFIG_FILE).write_text(json.dumps({"format_version": 1, "encoder": ENCODER}))
    assert load_completion_head(tmp_path) is None and load_off_axis_detector(tmp_path)
    assert load_completion_head(locate("mini"))


def test_a_name_is_found_by_its_sound():
    assert marked("Aida, ask Adam to add a line.", Name("Ada"), "#") == "#, ask Adam to add a line."
    assert marked("Thanks, Cog Sleigh.", Name("Cogsley"), "#") == "Thanks, #."
    heard = [
        marked("Yasmin, ask Martin.", Name("Osming", is_unsure), "#") for is_unsure in (False, True)
    ]
    assert heard == ["Yasmin, ask Martin.", "#, ask Martin."]


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [(WEIGHTS_FILE, "", "not whole"), (CONFIG_FILE, '{"format_version": 9}', "Upgrade")],
)
def test_a_bad_file_is_named(tmp_path, file, content, message):
    for name in FILES:
        shutil.copy(locate("mini") / name, tmp_path)
    (tmp_path / file).write_text(content)
    with pytest.raises(DuplexError, match=message):
        load_off_axis_detector(tmp_path)


def test_the_off_axis_detector_steps_as_it_was_trained(question):
    frames, profile = question[: 30 * 1920].reshape(30, 1920), profile_of(question)
    detector, trained = load_off_axis_detector(locate("mini")), Detector()
    trained.load_state_dict(read_part(locate("mini"), "bearing"))
    logits = trained(torch.tensor(levels_of(frames.ravel()))[None], torch.tensor(profile)[None])
    state, chances = np.zeros(64), []
    for frame in frames:
        chance, state = detector.step(frame, profile, state)
        chances.append(chance)
    np.testing.assert_allclose(chances, logits[0].detach().sigmoid(), atol=1e-4)
    assert min(chances) < 0.3 and max(chances) > 0.7
