"""Against a cache in a temporary folder, and a stand-in for the hub's two download calls."""

import json
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatch
from types import SimpleNamespace

import huggingface_hub
import pytest

from duplexlm import _files
from duplexlm._files import download, hub_file, hub_folder
from duplexlm.model import kyutai
from duplexlm.model.source import find

SHARDS = {"a": "model-1-of-2.safetensors", "b": "model-2-of-2.safetensors"}
LLM = {
    **dict.fromkeys([*SHARDS.values(), "pytorch_model.bin", "tokenizer.json", "config.json"], "{}"),
    "model.safetensors.index.json": json.dumps({"weight_map": SHARDS}),
}


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """`asked` has each request, and `put` fills the cache as another program would."""
    asked = []

    def put(model, file, revision=None):
        root = tmp_path / f"models--{model.replace('/', '--')}"
        (folder := root / "snapshots" / (revision or "f" * 40)).mkdir(parents=True, exist_ok=True)
        (root / "refs").mkdir(exist_ok=True)
        (root / "refs/main").write_text("f" * 40)
        (folder / file).write_text(LLM.get(file, "{}"))

    def one(model, file, revision=None, dry_run=False, **_):
        asked.append((file, revision))
        is_new = not _files.cached_file(model, file)
        if not dry_run:
            put(model, file, revision)
        return SimpleNamespace(filename=file, file_size=5_000_000, will_download=is_new)

    def every(model, allow_patterns, revision, dry_run, **_):
        files = [file for file in LLM if any(fnmatch(file, each) for each in allow_patterns)]
        return [one(model, file, revision, dry_run) for file in files]

    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", one)
    monkeypatch.setattr(huggingface_hub, "snapshot_download", every)
    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", asked.append)
    return SimpleNamespace(asked=asked, put=put)


def test_our_models_come_from_their_pinned_commit_and_are_named_once(hub, capsys):
    hub.put("kyutai/mimi", "model.safetensors")  # a later commit
    with ThreadPoolExecutor(4) as pool:
        (path,) = set(pool.map(hub_file, ["kyutai/mimi"] * 4, ["model.safetensors"] * 4))
    assert {path.parent.name} == {r for _, r in hub.asked} == {_files.REVISIONS["kyutai/mimi"]}
    assert capsys.readouterr().err == "Downloading kyutai/mimi (5 MB) ...\n"


def test_a_sharded_model_is_fetched_without_its_pickles_and_then_never_asked_for(hub, capsys):
    download([("some/llm", None), ("some/voice", "voice.onnx")])
    assert capsys.readouterr().err == "Downloading some/llm (25 MB), some/voice (5 MB) ...\n"
    hub.asked.clear()
    folder = hub_folder("some/llm")
    assert {path.name for path in folder.iterdir()} == LLM.keys() - {"pytorch_model.bin"}
    assert not hub.asked

    (folder / SHARDS["b"]).unlink()
    assert (hub_folder("some/llm") / SHARDS["b"]).exists()
    assert capsys.readouterr().err == "Downloading some/llm (5 MB) ...\n"


def test_a_moshi_that_another_program_fetched_needs_no_network(hub):
    for file in (kyutai.WEIGHTS, kyutai.TOKENIZER, kyutai.MIMI):
        hub.put("kyutai/moshiko-pytorch-bf16", file)
    source = find("moshiko")
    assert source.config.is_moshi
    assert all(path.is_file() for path in (source.weights, source.tokenizer, source.mimi))
    assert (source.lora, hub.asked) == (None, [])
