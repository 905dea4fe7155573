import json
from dataclasses import replace

import numpy as np
import pytest
import soundfile
import torch
from safetensors.torch import load_file

from duplexlm import DuplexError
from duplexlm.codec.vectors import code_vectors
from duplexlm.model.checkpoint import load_checkpoint
from duplexlm.model.config import ModelConfig, TransformerConfig
from duplexlm.train import trainer
from duplexlm.train.exchanges import Exchange
from duplexlm.train.settings import Settings

SMALL = TransformerConfig(dim=16, layers=1, heads=2, hidden=32, context=8)
CONFIG = ModelConfig(temporal=SMALL, depth=SMALL, text_card=300, audio_input="vectors")
SETTINGS = Settings(steps=6, batch=2, window_frames=90, exchanges_per_step=8, save_every=3)
EXCHANGES = [Exchange(user="why", agent="Hmm.", delegate=True), Exchange(user="hi", agent="Hello.")]
EXCHANGES += [Exchange(user="to the", kind="unfinished"), Exchange(user="hold on", kind="hold")]


@pytest.fixture(scope="module")
def corpus(tmp_path_factory, question, piper):
    """As moshi-finetune writes it: only the agent is transcribed."""
    folder, reply = tmp_path_factory.mktemp("corpus"), piper.render("Rice and beans are cheap.")
    audio = np.zeros((6 * 24_000, 2), np.float32)
    audio[: len(question), 1] = question
    audio[80_000 : 80_000 + len(reply.audio), 0] = reply.audio
    soundfile.write(folder / "call.wav", audio, 24_000)
    words = [[word, [at + 3.34, at + 3.6], "SPEAKER_MAIN"] for word, at in reply.words]
    (folder / "call.json").write_text(json.dumps({"alignments": words}))
    (folder / "all.jsonl").write_text('{"path": "call.wav", "duration": 6}\n')
    return folder


def train(corpus, out, settings=SETTINGS, config=CONFIG, exchanges=EXCHANGES, parent=None):
    trainer.train(corpus, exchanges, out, config, settings, torch.device("cpu"), parent=parent)
    return load_checkpoint(out, code_vectors)


@pytest.mark.parametrize("audio_input", ["tables", "vectors"])
def test_every_loss_falls_and_the_result_loads(corpus, tmp_path, monkeypatch, audio_input):
    losses, take_step = [], trainer.Run.take_step
    monkeypatch.setattr(trainer.Run, "take_step", lambda run: losses.append(take_step(run)) or {})
    settings = replace(SETTINGS, steps=90, save_every=90, learning_rate=0.01)
    train(corpus / "all.jsonl", tmp_path, settings, replace(CONFIG, audio_input=audio_input))
    for name in ("action", "activity", "text", "audio", "draft", "draft_delegate", "ending"):
        first, last = (np.mean([step[name] for step in part]) for part in (losses[:9], losses[-9:]))
        assert last < 0.9 * first, name
    assert load_checkpoint(tmp_path, code_vectors).lm.config.depth == SMALL


def test_a_resumed_run_equals_an_unbroken_one(corpus, tmp_path, monkeypatch):
    train(corpus, tmp_path / "whole")
    take_step = trainer.Run.take_step
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(
            trainer.Run, "take_step", lambda run: take_step(run) if run.progress.step < 4 else 1 / 0
        )
        train(corpus, tmp_path / "broken")
    train(corpus, tmp_path / "broken")
    whole, resumed = (
        load_file(tmp_path / name / "model.safetensors") for name in ("whole", "broken")
    )
    torch.testing.assert_close(resumed, whole, atol=0, rtol=0)


def test_a_child_keeps_the_hearing_and_the_pieces_of_its_parent(corpus, tmp_path):
    parent = train(corpus, tmp_path / "parent")
    settings = replace(SETTINGS, seed=1, learning_rate=1e-4)
    exchanges = [*EXCHANGES, Exchange(user="bye", agent="Quizzically so.")]
    child = train(corpus, tmp_path / "child", settings, exchanges=exchanges, parent=parent)
    hearing = [model.lm.audio.state_dict() for model in (parent, child)]
    torch.testing.assert_close(*hearing, atol=0, rtol=0)
    old, new = (model.tokenizer.piece_to_id("H") for model in (parent, child))
    assert old != new
    change = child.lm.text_emb.weight[new] - parent.lm.text_emb.weight[old]
    assert 0 < change.abs().max() < 1e-3
    with pytest.raises(DuplexError, match="another shape"):
        train(corpus, tmp_path / "other", config=replace(CONFIG, depth=None), parent=parent)


def test_another_run_is_never_overwritten(corpus, tmp_path):
    train(corpus, tmp_path)
    with pytest.raises(DuplexError, match="another config"):
        train(corpus, tmp_path, replace(SETTINGS, seed=1))


def test_too_small_a_vocabulary_is_named(corpus, tmp_path):
    with pytest.raises(DuplexError, match="Raise text_card"):
        train(corpus, tmp_path, config=replace(CONFIG, text_card=270))
