"""Small random checkpoints, written and run by Kyutai's own `moshi` package."""

import json
import os
import re
import shutil

import pytest
import torch
from safetensors.torch import save_file

from duplexlm.model import kyutai
from duplexlm.model.source import locate

os.environ["NO_TORCH_COMPILE"] = "1"
if not os.environ.get("CI"):
    pytest.importorskip("moshi", reason="pip install --no-deps moshi")

from moshi.models import loaders

SMALL = {
    "dim": 32, "num_heads": 2, "num_layers": 2, "context": 12, "text_card": 800,
    "depformer_dim": 16, "depformer_dim_feedforward": 64, "depformer_num_heads": 2,
    "depformer_num_layers": 2,
}  # fmt: skip


def new_lm(**changes):
    """And its config."""
    torch.manual_seed(0)
    config = loaders._lm_kwargs | SMALL | changes
    lm = loaders.get_moshi_lm(None, config, dtype=torch.float32)
    with torch.no_grad():
        for name, weight in lm.named_parameters():
            if name.endswith("alpha"):
                weight.uniform_(0.5, 1.5)
    return lm.requires_grad_(False), config


def write(folder, weights, config, name=kyutai.WEIGHTS):
    folder.mkdir(exist_ok=True)
    save_file({key: weight.contiguous() for key, weight in weights.items()}, folder / name)
    (folder / "config.json").write_text(json.dumps(config))
    shutil.copyfile(locate("mini") / "tokenizer.model", folder / kyutai.TOKENIZER)
    return folder


def read(folder):
    """Its LM, and the rest of what it needs."""
    files = [
        folder / name for name in (kyutai.WEIGHTS, kyutai.MIMI, kyutai.TOKENIZER, "config.json")
    ]
    info = loaders.CheckpointInfo.from_hf_repo(None, *files)
    return info.get_moshi(dtype=torch.float32), info


def older_names(weights):
    older = {}
    for name, weight in weights.items():
        name = re.sub(r"in_projs\.\d+\.weight", "in_proj_weight", name)
        older.setdefault(re.sub(r"out_projs\.\d+", "out_proj", name), []).append(weight)
    return {name: torch.cat(steps) for name, steps in older.items()}


@torch.no_grad()
def assert_same_logits(ours, theirs, tolerance=1e-4):
    """Over more frames than the context holds."""
    from duplexlm.model.lm import Inputs

    tokens = torch.randint(256, (2, 30, 17), generator=torch.Generator().manual_seed(1))
    expected = theirs(tokens.mT)
    framed = torch.cat([ours.initial_tokens(2), tokens], dim=1)
    hidden = ours(Inputs(tokens=framed[:, :-1])).hidden
    upcoming = ours.delayed(framed)[:, 1:, :9].flatten(0, 1)
    codes = ours.depth_logits(hidden.flatten(0, 1), upcoming).unflatten(0, (2, 30)).transpose(1, 2)
    pairs = [
        (ours.text_linear(hidden), expected.text_logits[:, 0]),
        (codes[:, 0], expected.logits[:, 0]),
        (codes[:, 1:, 1:], expected.logits[:, 1:8, :-1]),
    ]
    for got, wanted in pairs:
        torch.testing.assert_close(got.float(), wanted, atol=tolerance, rtol=0)
