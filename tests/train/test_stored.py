"""`stored-0.1` holds a corpus, its cache, and a LoRA run that 0.1.0 left half done."""

import json
import shutil
from dataclasses import fields, replace
from functools import partial
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

from duplexlm._files import shipped
from duplexlm.cli.main import main
from duplexlm.model.checkpoint import save_checkpoint
from duplexlm.model.config import ModelConfig
from duplexlm.model.lm import DuplexLM
from duplexlm.model.source import find, locate
from duplexlm.train.initialization import fit_tokenizer
from duplexlm.train.plan import Options, make_plan
from duplexlm.train.prepared import Prepared
from duplexlm.train.trainer import Trainer
from tests.train.conftest import killed_at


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


def test_its_prepared_corpus_opens_with_no_asides(resume):
    (path, *_) = sorted(Path("cache").glob("prepared-v1/*.json"))
    facts = json.loads(path.read_bytes())["facts"]
    recording = Prepared(Path(), "", path.stem, 0, **facts)
    side = recording.user_side()
    assert side.in_turn.any() and side.aside.shape == side.in_turn.shape and not side.aside.any()
    assert recording.labels().floor.asides == []


def test_other_settings_are_still_refused(resume, capsys):
    assert resume("--seed=1") == 1
    assert "another corpus, model or settings" in " ".join(capsys.readouterr().err.split())


@pytest.mark.parametrize("in_bfloat16", [False, True])
def test_a_lora_run_resumes_to_the_same_model(resume, monkeypatch, in_bfloat16):
    """With a moving average and new text layers. A 7B model's frozen weights are bfloat16."""
    monkeypatch.setattr("duplexlm.train.finetune.has_bfloat16", lambda _: in_bfloat16)
    monkeypatch.setattr("duplexlm.train.initialization._LARGE", 1)
    monkeypatch.setattr("duplexlm.train.conversation._AUTOCAST_DIM", 1)
    config = Path("config.toml")
    config.write_text(config.read_text().replace("over_steps = 1", "over_steps = 3"))
    flags = "--steps=7", "--tokenizer=new", "--precision=fast"
    assert resume(*flags, "-o", "whole") == 0
    for step in (1, 3, 3):  # Before the first save, after it, and after the second.
        with killed_at(step):
            resume(*flags, "-o", "killed")
    assert Path("killed/training/Conversation-4-0-of-1.safetensors").exists()
    assert resume(*flags, "-o", "killed") == 0
    for name in ("model.safetensors", "tokenizer.model", "training/run.json"):
        assert Path("killed", name).read_bytes() == Path("whole", name).read_bytes(), name


@pytest.mark.parametrize("damage", ["cut", "lacking", "reshaped"])
def test_a_damaged_state_is_named(resume, capsys, damage):
    path = Path("out/training/Conversation-2-0-of-1.safetensors")
    state = {name: tensor.clone() for name, tensor in load_file(path).items()}
    weight = state.pop("3/weight")
    save_file(state | ({} if damage == "lacking" else {"3/weight": weight[:1, :1].clone()}), path)
    if damage == "cut":
        path.write_bytes(path.read_bytes()[:1000])
    assert resume() == 1
    assert f"{path}: damaged" in " ".join(capsys.readouterr().err.split())


@pytest.mark.parametrize(
    ("flags", "identity"),
    [
        ({}, "62f8a719b0a17df3b9a653cc4fe0f5f0"),
        ({"config": "mini", "from_scratch": True}, "1ddefa8b0f9b1716ef3aa65b20ac0e0d"),
        ({"language": "fr"}, "d8772f118316a72e4b5607c37cf28fb2"),
        ({"model": "mini-de", "language": "en"}, "cddeaf443871ab8767e9941a233403a2"),
    ],
)
def test_it_knows_the_runs_that_0_2_began(flags, identity):
    """The identities are those that 0.2.0 gave."""
    unset = dict.fromkeys(field.name for field in fields(Options))
    options = Options(**unset | {"precision": "fast"} | flags)
    assert make_plan(options, release=2).identity(options, ["call"]) == identity


@pytest.mark.parametrize(
    ("flags", "identity"),
    [
        ({}, "e84dea24f47fc75948852f14645b1ffb"),
        ({"config": "mini", "from_scratch": True}, "dadb0b6ed0357f840a875f1e1e5f0261"),
        ({"language": "fr"}, "a32ea62e1294401e066c0ce8a67db786"),
        ({"model": "mini-de", "language": "en"}, "26dc25af7cd5879a08c10f28e4148c21"),
        ({"speaker": ["anna"]}, "1d8f961e3fee617aabb929afdd841602"),
    ],
)
def test_it_knows_the_runs_that_were_begun_on_format_3(flags, identity):
    unset = dict.fromkeys(field.name for field in fields(Options))
    options = Options(**unset | {"precision": "fast"} | flags)
    assert make_plan(options, release=3).identity(options, ["call"]) == identity


@pytest.mark.parametrize(
    ("flags", "identity"),
    [
        ({}, "53915e0057b841c388b7fc742ce80a98"),
        ({"language": "fr"}, "1fdb9cd8376c8b07c4fe13402195c8da"),
        ({"language": "de"}, "185fcfc0ed875c315b06cbe21af62181"),
        ({"model": "mini-de", "language": "en"}, "26dc25af7cd5879a08c10f28e4148c21"),
        (
            {"config": "mini", "from_scratch": True, "language": "es"},
            "8ec49793d0be4b2c507b7eba3bedbedf",
        ),
    ],
)
def test_it_knows_the_runs_that_were_begun_on_format_4(flags, identity):
    unset = dict.fromkeys(field.name for field in fields(Options))
    options = Options(**unset | {"precision": "fast"} | flags)
    assert make_plan(options, release=4).identity(options, ["call"]) == identity


def test_a_new_language_begun_without_the_encoder_ends_without_it(finetune, tmp_path, monkeypatch):
    monkeypatch.setattr("duplexlm.train.finetune.samples", lambda *_: [])
    with monkeypatch.context() as released, killed_at(4):
        released.setattr("duplexlm.train.finetune.make_plan", partial(make_plan, release=4))
        finetune("out", "--language", "fr")
    assert finetune("out", "--language", "fr")[0] == 0
    assert "meaning_width" not in (tmp_path / "out/config.json").read_text()
    assert not (tmp_path / "out/attention.json").exists()


@pytest.mark.parametrize("release", [2, 3, 4])
def test_a_run_begun_on_an_earlier_mini_ends_on_it(finetune, tmp_path, monkeypatch, release):
    monkeypatch.setattr("duplexlm.train.finetune.samples", lambda *_: [])
    (tmp_path / "x.toml").write_text(
        "[training]\nbatch = 2\nexchanges_per_step = 8\nsave_every = 2"
    )
    run = partial(finetune, "out", "--config", tmp_path / "x.toml", steps=4, tiny=False)
    with monkeypatch.context() as released, killed_at(3):
        released.setattr("duplexlm.train.finetune.make_plan", partial(make_plan, release=release))
        run()
    assert run()[0] == 0
    earlier, out = locate("mini") / f"format-{release}", tmp_path / "out"
    assert find(out).config == replace(find(earlier).config, fits_lead_ins=False)
    # The corpus's own lead-ins replace format 4's fitted ones, which changes its config.
    for name in ["tokenizer.model"] + ["config.json"] * (release < 4):
        assert (out / name).read_bytes() == (earlier / name).read_bytes()
    assert (out / "voice.safetensors").exists()


@pytest.mark.parametrize("trains_audio", [False, True])
def test_a_config_teaches_an_earlier_checkpoint_to_read_completion(
    finetune, tmp_path, monkeypatch, trains_audio
):
    monkeypatch.setattr("duplexlm.train.finetune.samples", lambda *_: [])
    parent = shutil.copytree(locate("mini"), tmp_path / "parent")
    for earlier in ("format-4", "format-2"):
        shutil.copytree(parent / earlier, parent, dirs_exist_ok=True)
    shape = shipped("configs").joinpath("mini.toml").read_text().partition("[training]")[0]
    settings = f"batch = 2\nexchanges_per_step = 8\ntrains_audio_input = {json.dumps(trains_audio)}"
    (tmp_path / "x.toml").write_text(f"{shape}[training]\n{settings}")
    flags = "--model", parent, "--config", tmp_path / "x.toml"
    assert finetune("out", *flags, steps=3, tiny=False)[0] == 0
    old, new = (load_file(folder / "model.safetensors") for folder in (parent, tmp_path / "out"))
    was, now = old["heads.ending.vectors"], new["heads.ending.vectors"]
    assert (len(was), len(now)) == (3, 9) and now[3:].any()
    torch.testing.assert_close(now[:3], was, atol=0.01, rtol=0)
    assert torch.equal(old["audio.agent.weight"], new["audio.agent.weight"]) != trains_audio
