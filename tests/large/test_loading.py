import json
import os

import pytest
import torch
from safetensors.torch import save_file

import duplexlm
from duplexlm import DuplexError
from duplexlm.model import kyutai, source
from duplexlm.model.checkpoint import load_moshi
from duplexlm.model.int8 import Int8Linear
from duplexlm.model.weights import empty_lm
from duplexlm.runtime import large
from duplexlm.train.settings import read_shape
from tests.large import oracle

CPU = torch.device("cpu")


def load(folder, **options):
    return load_moshi(source.find(folder), CPU, torch.float32, **options).lm


@pytest.mark.parametrize("naming", [dict, oracle.older_names])
@pytest.mark.parametrize("dep_q", [8, 16])
def test_each_layout_gives_the_oracles_logits(tmp_path, naming, dep_q):
    theirs, config = oracle.new_lm(dep_q=dep_q)
    oracle.assert_same_logits(
        load(oracle.write(tmp_path, naming(theirs.state_dict()), config)), theirs
    )


def test_an_adapter_is_merged(tmp_path):
    base, config = oracle.new_lm()
    oracle.write(
        tmp_path, base.state_dict(), config | {"lora": True, "lora_rank": 4, "lora_scaling": 3}
    )
    theirs = oracle.loaders.get_lora_moshi(base, None, 4, 3, torch.float32).requires_grad_(False)
    adapter = {
        name: w.normal_(std=0.05) for name, w in theirs.state_dict().items() if "lora" in name
    }
    save_file(adapter, tmp_path / kyutai.LORA)
    oracle.assert_same_logits(load(tmp_path), theirs)
    save_file(adapter | {"nowhere.lora_A.weight": torch.zeros(4, 32)}, tmp_path / kyutai.LORA)
    with pytest.raises(DuplexError, match=r"lora.safetensors: has an extra tensor nowhere.lora_A"):
        load(tmp_path)


def test_q8_weights_are_widened_or_stay_as_they_are(tmp_path):
    """The oracle needs CUDA for these, so they are rounded here as bitsandbytes does."""
    theirs, config = oracle.new_lm()
    weights = theirs.state_dict()
    for name, linear in theirs.named_modules():
        if isinstance(linear, torch.nn.Linear):
            peaks = linear.weight.abs().amax(dim=1)
            steps = (linear.weight / peaks[:, None] * 127).round()
            weights |= {f"{name}.weight": steps.to(torch.int8), f"{name}.weight_scb": peaks}
            linear.weight.copy_(steps * peaks[:, None] / 127)
    oracle.write(
        tmp_path, oracle.older_names(weights), config | {"quantize": True}, kyutai.Q8_WEIGHTS
    )
    oracle.assert_same_logits(load(tmp_path), theirs)
    rounded = load(tmp_path, eight_bits=True)
    assert isinstance(rounded.text_linear, Int8Linear)
    oracle.assert_same_logits(rounded, theirs, tolerance=0.15)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"linears.3.weight": None}, "lacks the tensor linears.3.weight"),
        ({"spare.weight": torch.zeros(1)}, "extra tensor spare.weight"),
        (
            {"emb.2.weight": torch.zeros(9, 32)},
            r"emb.2.weight gives the shape \[9, 32\], not \[2049",
        ),
        ({"depformer.layers.0.self_attn.in_proj_weight": torch.zeros(7, 16)}, "self_attn.in_proj"),
    ],
)
def test_a_wrong_tensor_is_named(tmp_path, change, message):
    theirs, config = oracle.new_lm()
    weights = oracle.older_names(theirs.state_dict()) | change
    with pytest.raises(DuplexError, match=message):
        load(oracle.write(tmp_path, {k: w for k, w in weights.items() if w is not None}, config))


def test_another_architecture_is_refused(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"n_q": 32, "model_type": "stt"}))
    with pytest.raises(DuplexError, match="`n_q` is 32"):
        load(tmp_path)


def test_with_no_config_every_name_and_shape_is_that_of_7b(tmp_path):
    (tmp_path / kyutai.WEIGHTS).touch()
    config = source.find(tmp_path).config
    theirs = oracle.loaders.get_moshi_lm(None, device="meta")
    shapes = [
        {k: w.shape for k, w in lm.state_dict().items()}
        for lm in (empty_lm(config, torch.bfloat16), theirs)
    ]
    assert shapes[0] == shapes[1]
    assert (
        config
        == read_shape("moshi-7b")
        == kyutai.config_from(kyutai.config_for(config), False, "en")
    )


def test_a_model_that_will_not_fit_or_keep_up_says_so_before_any_download(monkeypatch, caplog):
    monkeypatch.setattr(source, "hub_has", lambda *_: False)
    monkeypatch.setattr(source, "hub_file", lambda *_: pytest.fail("it downloaded"))
    monkeypatch.setattr(large, "free_bytes", lambda _: 14e9)
    monkeypatch.setattr(large, "memory_bandwidth", lambda _: 40e9)
    with pytest.raises(DuplexError, match=r"needs 18.\d GB, and cpu has 14.0 GB free.*int8.*mini"):
        duplexlm.load("j-moshi", device="cpu")
    assert "forbids commercial use" in caplog.text
    assert large.room_for(source.find("moshika"), CPU, "int8") == 1
    assert "will not keep up" in caplog.text


@pytest.mark.skipif("DUPLEXLM_REAL_MOSHI" not in os.environ, reason="set it to a name or a folder")
@torch.no_grad()
def test_real_weights_choose_the_oracles_tokens():
    """It needs the memory of the model in bfloat16, once for each side in turn."""
    from duplexlm.model.lm import Inputs

    found, device = (
        source.find(os.environ["DUPLEXLM_REAL_MOSHI"]),
        "cuda" if torch.cuda.is_available() else "cpu",
    )
    config = oracle.loaders._lm_kwargs | kyutai.config_for(found.config)
    theirs = oracle.loaders.get_moshi_lm(
        found.weights, {k: config[k] for k in oracle.loaders._lm_kwargs}, device
    )
    tokens = torch.randint(2048, (1, 100, 17), generator=torch.Generator().manual_seed(0)).to(
        device
    )
    expected = theirs(tokens.mT).text_logits[:, 0].float().log_softmax(-1)
    del theirs
    ours = load_moshi(found, torch.device(device), torch.bfloat16).lm
    hidden = ours(Inputs(tokens=torch.cat([ours.initial_tokens(1), tokens[:, :-1]], dim=1))).hidden
    got = ours.text_linear(hidden).float().log_softmax(-1)
    assert (expected.exp() * (expected - got)).sum(-1).mean() < 0.01
