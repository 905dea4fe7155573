import json
import shutil

import pytest
import torch

from duplexlm import DuplexError
from duplexlm._files import shipped
from duplexlm.codec.vectors import code_vectors
from duplexlm.model.checkpoint import load_checkpoint
from duplexlm.model.monologue import EPAD, PAD, lay_out
from duplexlm.model.source import locate


@pytest.mark.parametrize(
    ("name", "version"),
    [("mini", 6), ("mini-de", 5), ("mini/format-4", 4), ("mini-de/format-1", 1)],
)
def test_saving_and_loading_changes_nothing(tmp_path, name, version):
    first = load_checkpoint(shipped("checkpoints") / name, code_vectors)
    first.save(tmp_path)
    assert json.loads((tmp_path / "config.json").read_bytes())["format_version"] == version
    second = load_checkpoint(locate(tmp_path), code_vectors)
    assert second.lm.config == first.lm.config
    assert second.tokenizer.decode(first.tokenizer.encode("Grüße, 世界")) == "Grüße, 世界"
    torch.testing.assert_close(second.lm.state_dict(), first.lm.state_dict())


@pytest.mark.parametrize("name", ["config.json", "model.safetensors", "tokenizer.model"])
def test_a_damaged_file_is_a_short_error(tmp_path, name):
    folder = shutil.copytree(locate("mini"), tmp_path / "copy")
    (folder / name).write_bytes((folder / name).read_bytes()[:99])
    with pytest.raises(DuplexError, match="copy: not a whole duplexlm checkpoint"):
        load_checkpoint(folder, code_vectors)


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(DuplexError, match="Upgrade"):
        load_checkpoint(tmp_path, code_vectors)


def test_an_unknown_name_lists_the_shipped_ones():
    with pytest.raises(DuplexError, match=r"maxi: no such model.*mini"):
        locate("maxi")


def test_words_start_on_their_frame_and_lose_no_tokens(tokenizer):
    long, short = tokenizer.encode("Zyzzyva"), tokenizer.encode("is")
    tokens = lay_out([("Zyzzyva", 0.24), ("is", 0.32)], 20, tokenizer)
    assert tokens == [PAD, PAD, EPAD, *long, *short, *[PAD] * (17 - len(long) - len(short))]
