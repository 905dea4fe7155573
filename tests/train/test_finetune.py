import json
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
import soundfile
import torch
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from duplexlm._language import fixed_phrase, language_of
from duplexlm.cli.finetune import _english_speech
from duplexlm.codec.vectors import code_vectors, no_code_vectors
from duplexlm.model.checkpoint import load_checkpoint
from duplexlm.model.drafts import draft, listener_of
from duplexlm.model.features import word_features
from duplexlm.model.moves import Move, stock_prompt
from duplexlm.model.source import locate
from duplexlm.train import conversation
from duplexlm.train.exchanges import read_exchanges
from duplexlm.train.new_language import MULTILINGUAL
from tests.train.conftest import TINY, killed_at, write_call
from tests.train.test_voice import SmallVoice


def weights(folder, name="model.safetensors"):
    return load_file(folder / name)


def test_every_loss_falls_and_bad_files_are_skipped(finetune, corpus, tmp_path):
    source = shutil.copytree(corpus, tmp_path / "corpus")
    write_call(source / "mono.wav", np.ones(48_000) / 9)
    # The text loss weighs little, and rises at first while the drafts pull on its layer.
    status, printed = finetune(
        "out", "--config", source / "tiny.toml", steps=100, source=source, tiny=False
    )
    assert status == 0
    assert "mono.wav: has 1 channel" in printed and "skipped 1 bad" in printed
    assert "1 held out" in printed and re.search(
        r"Clean turns \d+% \(\d/1\) \d+% \(\d/1\)", printed
    )
    logs = EventAccumulator(str(tmp_path / "out/logs")).Reload()
    for name in ("action", "activity", "text", "draft", "draft_delegate", "ending"):
        first, *_, last = logs.Scalars(f"Conversation/{name}")
        assert last.value < 0.95 * first.value, name
    assert logs.Tags()["audio"] == ["samples/after-1"]
    assert np.abs(soundfile.read(tmp_path / "out/samples/after-1.wav")[0]).max() > 0.05


def test_by_default_mini_keeps_its_voice_and_its_words_and_learns_a_lead_in(finetune, tmp_path):
    status, printed = finetune("out", steps=20, tiny=False)
    assert (status, "lead-ins: One moment. " in printed) == (0, True)
    assert re.search(r"On real English.* Clean turns 100% \(1/1\) 100% \(1/1\)", printed)
    for name in ("voice.safetensors", "tokenizer.model"):
        assert (tmp_path / "out" / name).read_bytes() == (locate("mini") / name).read_bytes()
    old, new = (
        load_checkpoint(path, no_code_vectors) for path in (locate("mini"), tmp_path / "out")
    )
    torch.testing.assert_close(old.lm.audio.state_dict(), new.lm.audio.state_dict(), atol=0, rtol=0)
    assert not torch.equal(old.lm.heads.action.weight, new.lm.heads.action.weight)
    listener = listener_of(new.lm, new.tokenizer)
    assert listener.would_delegate(word_features("Why is the sky blue?"))
    assert listener.choose_move(word_features("Say that again.")) == Move.REPEAT
    passed_on = read_exchanges(tmp_path / "out/exchanges.jsonl.gz")
    assert not any("no money" in each.user for each in passed_on)


def test_a_new_language_gets_new_text_layers_and_its_words(finetune, tmp_path, monkeypatch):
    monkeypatch.setattr("duplexlm.train.finetune._COMPLETION_TEXTS", 40)
    (tmp_path / "x.jsonl").write_text(json.dumps({"kind": "opener", "agent": "はい。"}))
    words = 'openers = ["ええ。"]\nlead_ins = ["少々。"]\n[fixed]\nno_answer = "すみません。"'
    (tmp_path / "x.toml").write_text(words, "utf-8")
    flags = "--language=ja-JP", "--exchanges", tmp_path / "x.jsonl", "--words", tmp_path / "x.toml"
    status, printed = finetune("ja", *flags, steps=300)
    assert status == 0 and "lacks Japanese" in printed and "text layers are rebuilt" in printed
    model = load_checkpoint(tmp_path / "ja", no_code_vectors)
    assert (model.lm.config.language, model.lm.config.text_card) == ("ja", len(model.tokenizer))
    for kind, phrase in {"opener": "はい。", "lead-in": "少々。"}.items():
        drafts = {draft(model.lm, model.tokenizer, *stock_prompt(kind), seed) for seed in range(9)}
        assert drafts == {phrase}
    assert fixed_phrase("no_answer", language_of("ja", tmp_path / "ja")) == "すみません。"
    assert model.lm.heads.words.meaning[-1].weight.any()
    taught, known = (weights(f, "attention.safetensors") for f in (tmp_path / "ja", MULTILINGUAL))
    assert not torch.equal(taught["completion.narrow.weight"], known["completion.narrow.weight"])


def test_a_german_model_goes_on_with_its_own_encoder_and_head(finetune, tmp_path, monkeypatch):
    monkeypatch.setattr("duplexlm.train.finetune.samples", lambda *_: [])
    assert finetune("out", "--language", "de", steps=1, tiny=False)[0] == 0
    folders, meaning = (locate("mini-de"), tmp_path / "out"), "heads.words.meaning.2.weight"
    assert len({(folder / "attention.safetensors").read_bytes() for folder in folders}) == 1
    assert 0 < torch.dist(*(weights(folder)[meaning] for folder in folders), torch.inf) < 0.01


def test_the_english_that_it_is_compared_on_is_real_and_plenty():
    kinds = [said.is_turn for said in _english_speech()]
    assert (kinds.count(True), kinds.count(False)) == (88, 40)


def test_it_asks_for_the_words_of_a_language_that_it_lacks(finetune, tmp_path):
    status, printed = finetune("cy", "--language", "cy")
    assert (status, (tmp_path / "cy").exists()) == (1, False)
    assert "LLM lacks Welsh" in printed and "no Welsh opener recurs" in printed
    assert "unknown language 'qq'" in finetune("qq", "--language", "qq")[1]


def test_a_small_corpus_stays_nearer_to_the_base_model(finetune, tmp_path, monkeypatch):
    seen, losses = [], conversation.conversation_losses
    monkeypatch.setattr("duplexlm.train.finetune.samples", lambda *_: [])
    monkeypatch.setattr(
        conversation, "conversation_losses", lambda *x: seen.append(x[1]) or losses(*x)
    )
    for minutes in (0, 60):
        settings = f"batch = 2\nexchanges_per_step = 8\nbase_minutes = {minutes}"
        (tmp_path / "x.toml").write_text(f"[training]\n{settings}\nlearning_rate = 0.002")
        finetune(str(minutes), "--config", tmp_path / "x.toml", steps=15, tiny=False)
    base, free, held = (
        load_checkpoint(path, code_vectors).lm(seen[0].inputs).action.softmax(-1)
        for path in (locate("mini"), tmp_path / "0", tmp_path / "60")
    )
    assert (held - base).abs().mean() < (free - base).abs().mean()


def test_a_given_tokenizer_keeps_the_rows_of_the_pieces_that_it_shares(finetune, tmp_path):
    finetune("first", steps=1)
    flags = "--tokenizer", tmp_path / "first/tokenizer.model", "--lora", 2
    assert finetune("second", *flags, steps=1, tiny=False)[0] == 0
    old, new = (
        load_checkpoint(path, no_code_vectors) for path in (locate("mini"), tmp_path / "second")
    )
    was, now = (model.tokenizer.piece_to_id("O") for model in (old, new))
    assert was != now
    assert (new.lm.text_emb.weight[now] - old.lm.text_emb.weight[was]).abs().max() < 1e-3
    changes = [a.transformer.layers[0] for a in (old.lm, new.lm)]
    assert torch.equal(*(layer.norm1.alpha for layer in changes))
    change = torch.sub(*(layer.gating.linear_in.weight for layer in changes))
    assert torch.linalg.matrix_rank(change, rtol=0.02) == 2


@pytest.mark.parametrize(
    ("step", "flags"),
    [(4, []), (8, ["--speaker", "ann", "--from-scratch"]), (10, ["--language", "fr"])],
    ids=["lm", "voice", "language"],
)
def test_a_killed_run_resumes_to_the_same_weights(finetune, tmp_path, monkeypatch, step, flags):
    monkeypatch.setattr("duplexlm.train.finetune.VoiceConfig", SmallVoice)
    monkeypatch.setattr("duplexlm.train.preparation.Preparer.transcribe", lambda *_: "")
    finetune("whole", *flags, steps=5)
    with killed_at(step):
        finetune("killed", *flags, steps=5)
    assert list(tmp_path.glob("killed/training/*.safetensors"))
    assert finetune("killed", *flags, steps=5)[0] == 0
    for file in ("model.safetensors", "voice.safetensors"):
        torch.testing.assert_close(
            *(weights(tmp_path / run, file) for run in ("whole", "killed")), atol=0, rtol=0
        )


def test_muon_takes_other_steps_and_resumes_exactly(finetune, corpus, tmp_path):
    config = tmp_path / "muon.toml"
    config.write_text((corpus / "tiny.toml").read_text().replace("[voice]", "muon = true\n[voice]"))
    finetune("adam", steps=5)
    finetune("whole", "--config", config, steps=5)
    with killed_at(4):
        finetune("killed", "--config", config, steps=5)
    finetune("killed", "--config", config, steps=5)
    adam, whole, killed = (weights(tmp_path / run) for run in ("adam", "whole", "killed"))
    torch.testing.assert_close(killed, whole, atol=0, rtol=0)
    assert (adam["audio.user.0.weight"] - whole["audio.user.0.weight"]).abs().max() > 1e-4


def test_a_batch_that_is_not_finite_changes_nothing(finetune, monkeypatch):
    losses, seen = conversation.conversation_losses, []

    def poisoned(lm, *batch):
        if not torch.is_grad_enabled():
            return losses(lm, *batch)
        seen.append(lm.heads.action.weight.detach().clone())
        return {k: v * (torch.nan if len(seen) == 2 else 1) for k, v in losses(lm, *batch).items()}

    monkeypatch.setattr(conversation, "conversation_losses", poisoned)
    assert "1 batches had losses that were not finite" in finetune("out", steps=4)[1]
    assert [torch.equal(*seen[n : n + 2]) for n in range(3)] == [False, True, False]


def test_nothing_is_overwritten(finetune, tmp_path):
    finetune("out", steps=1)
    saved = (tmp_path / "out/model.safetensors").stat().st_mtime_ns
    assert finetune("out", steps=1)[0] == 0
    status, printed = finetune("out", "--seed", 1, steps=1)
    assert (status, "another corpus, model or settings" in printed) == (1, True)
    assert (tmp_path / "out/model.safetensors").stat().st_mtime_ns == saved
    shutil.rmtree(tmp_path / "out/training")
    assert "already holds other files" in finetune("out", steps=1)[1]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--speaker", "cy"], "no speech of a speaker 'cy'. Give `all`"),
        (["--agent-channel", "right"], "no recording that can be used"),
        (["--model", "mini"], "another shape"),
        (["--lora", "4"], "starts from scratch"),
    ],
)
def test_a_refusal_leaves_nothing_behind(finetune, tmp_path, flags, message):
    status, printed = finetune("out", *flags)
    assert (status, message in printed, (tmp_path / "out").exists()) == (1, True, False)


@pytest.mark.parametrize("flags", [[], ["--fsdp"]], ids=["ddp", "fsdp"])
def test_two_processes_equal_one(finetune, corpus, tmp_path, flags):
    (tmp_path / "x.toml").write_text(
        TINY.replace("[voice]", "activation_checkpointing = true\n[voice]")
    )
    finetune("one", "--config", tmp_path / "x.toml", tiny=False)
    launch = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    ]
    arguments = [
        corpus,
        "-o",
        tmp_path / "two",
        "--steps=6",
        "--device=cpu",
        "--config",
        tmp_path / "x.toml",
    ]
    run = subprocess.run(
        [*launch, "-m", "duplexlm", "finetune", *arguments, *flags], capture_output=True, text=True
    )
    assert (run.returncode, run.stdout.count("Wrote")) == (0, 1), run.stderr
    torch.testing.assert_close(
        weights(tmp_path / "one"), weights(tmp_path / "two"), atol=3e-4, rtol=0
    )
