"""`stored-0.1` holds a corpus, its cache, and a LoRA run that 0.1.0 left half done."""

import json
import shutil
from pathlib import Path

import pytest
import torch

from duplexlm.cli.main import main
from duplexlm.model.checkpoint import save_checkpoint
from duplexlm.model.config import ModelConfig
from duplexlm.model.lm import DuplexLM
from duplexlm.train.initialization import fit_tokenizer
from duplexlm.train.trainer import Trainer


def write_parent(folder):
    """A Moshi-shaped model whose bytes are always the same, since the run is tied to their hash."""
    shape = {"dim": 4, "layers": 1, "heads": 2, "hidden": 4, "context": 8}
    tokenizer = fit_tokenizer(["Hi", "Yes"], 300, "en")
    model = {"temporal": shape, "depth": shape | {"rotary": False}, "duplex_heads": False}
    config = ModelConfig.from_dict(model | {"text_card": len(tokenizer)})
    weights = {
        name: (torch.arange(weight.numel()) * 37 % 101 / 101 - 0.5).view_as(weight)
        for name, weight in DuplexLM(config).state_dict().items()
    }
    save_checkpoint(folder, config, weights, tokenizer)


@pytest.fixture
def resume(tmp_path, monkeypatch):
    shutil.copytree(Path(__file__).with_name("stored-0.1"), tmp_path, dirs_exist_ok=True)
    write_parent(tmp_path / "parent")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DUPLEXLM_CACHE", "cache")
    for name in ("inspect", "load_encoder"):  # All that it needs is in the cache.
        monkeypatch.setattr(f"duplexlm.train.preparation.{name}", None)
    monkeypatch.setattr("duplexlm.train.finetune.samples", lambda *_: [])
    flags = "-o out --model parent --config config.toml --exchanges exchanges.jsonl --device cpu"
    return lambda *more: main(["finetune", "corpus", *flags.split(), "--precision=exact", *more])


def test_it_resumes_to_the_figures_of_an_unbroken_run(resume, monkeypatch):
    train, begun_at = Trainer.train, []
    monkeypatch.setattr(Trainer, "train", lambda t, n: begun_at.append(t.step) or train(t, n))
    assert (resume(), begun_at) == (0, [2])
    figures = json.loads(Path("out/training/run.json").read_text())["figures"]["Conversation"]
    unbroken = {"monologue loss": 5.766406, "codes loss": 7.630502}
    assert figures["after"] == pytest.approx(unbroken, abs=1e-4)


def test_other_settings_are_still_refused(resume, capsys):
    assert resume("--seed=1") == 1
    assert "another corpus, model or settings" in " ".join(capsys.readouterr().err.split())
