import json

import numpy as np
import pytest
import torch

import duplexlm
from duplexlm.cli.main import main
from duplexlm.model.checkpoint import load_moshi
from duplexlm.model.source import find
from tests.large import oracle
from tests.train.conftest import calls, corpus, finetune  # noqa: F401

CONFIG = "[training]\nbatch = 4\nwindow_frames = 50\nlearning_rate = 0.01\naverage_over_steps = 1"


@pytest.fixture
def train(finetune, folder, tmp_path):  # noqa: F811
    (tmp_path / "x.toml").write_text(CONFIG)

    def run(*flags, steps):
        status, printed = finetune(
            "out",
            "--model",
            folder,
            "--config",
            tmp_path / "x.toml",
            *flags,
            steps=steps,
            tiny=False,
        )
        assert status == 0, printed
        return json.loads((tmp_path / "out/training/run.json").read_text())["figures"][
            "Conversation"
        ]

    return run


def assert_exports(tmp_path):
    assert not main(["export", str(tmp_path / "out"), "-o", str(tmp_path / "exported")])
    theirs, info = oracle.read(tmp_path / "exported")
    for name in ("out", "exported"):
        oracle.assert_same_logits(
            load_moshi(find(tmp_path / name), torch.device("cpu"), torch.float32).lm, theirs
        )
    assert main(["export", str(tmp_path / "out"), "-o", str(tmp_path / "exported")]) == 1
    return info


def test_in_a_new_language_it_exports_with_equal_logits(train, tmp_path):
    figures = train("--language", "de", "--speaker", "all", steps=8)
    for name in ("monologue loss", "codes loss"):
        assert figures["after"][name] < figures["before"][name]
    info = assert_exports(tmp_path)
    assert len(info.get_text_tokenizer()) == info.lm_config["text_card"] != 800
    assert find(tmp_path / "exported").config.language == "de"


def test_heads_trained_beside_lora_take_the_turns_and_delegate(train, tmp_path, server, question):
    train("--heads", "--lora", 4, steps=60)
    assert_exports(tmp_path)
    with duplexlm.load(tmp_path / "out", llm=server.url, llm_model="test", device="cpu") as model:
        assert set(model._backend.stages) == {"generator"}
        with model.conversation(llm_delay=0.3, patience=0.1) as conversation:
            frames = np.pad(question, (0, 90 * 1920 - len(question))).reshape(-1, 1920)
            events = [conversation.step(frame)[1] for frame in frames]
    assert any(event.delegate for event in events)
    assert "".join(event.text for event in events if event.source == "llm").count("Rice and beans")
