import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper

import duplexlm
from duplexlm import DuplexError
from duplexlm.codec.weights import load_quantizer
from duplexlm.model import prosody
from duplexlm.model.features import word_features
from duplexlm.model.int8 import Int8Product
from duplexlm.model.lm import Inputs
from duplexlm.model.onnx_int8 import quantize
from duplexlm.model.products import largest_weight
from duplexlm.model.source import locate
from duplexlm.runtime.exported import Exported, _code_of, exported_listener
from duplexlm.runtime.networks import load_listener, load_part
from duplexlm.tts.native.phrasing import NativeVoice
from duplexlm.tts.native.voice import load_voice
from tests.runtime.streaming import streamed


def decibels(exact, rounded):
    return 20 * np.log10(np.linalg.norm(exact) / np.linalg.norm(exact - rounded))


def test_the_8_bit_codec_is_close_and_ignores_a_loud_neighbour(question):
    audio = torch.tensor(question[: 30 * 1920])[None]
    codes, latents = streamed(Exported("encoder"), audio, 1920)
    fast = Exported("encoder", fast=True)
    alone = streamed(fast, audio, 1920)
    assert decibels(latents, alone[1]) > 24
    together = streamed(fast, torch.cat([torch.ones_like(audio), audio]), 1920)
    torch.testing.assert_close([y[1:] for y in together], alone, atol=0, rtol=0)
    decoded = load_quantizer().decode(codes)
    sounds = [
        streamed(Exported("decoder", eight_bits), decoded, 1)[0] for eight_bits in (False, True)
    ]
    assert decibels(*sounds) > 24


def test_the_exported_depth_step_picks_the_codes_of_its_definition():
    voice = load_voice(locate("mini"))
    plan = torch.tensor(NativeVoice(voice.planner).render("Good morning.").plan)[None]
    exported = Exported("depth", checkpoint=locate("mini"))
    outputs = (streamed(network, plan, 1) for network in (exported, voice.depth))
    torch.testing.assert_close(*outputs, atol=1e-4, rtol=0)


@pytest.mark.parametrize("text", ["", "Say that again.", "Why is the sky blue? " * 12])
def test_the_exported_listener_equals_its_definition_at_any_length(text):
    features = word_features(text)
    exported, defined = (load(locate("mini")) for load in (exported_listener, load_listener))
    for one, other in zip(exported.outputs(features), defined.outputs(features), strict=True):
        np.testing.assert_allclose(one, other, atol=1e-4)


def test_the_ticks_process_does_without_pytorch(tmp_path):
    code = (
        "import sys, duplexlm.serve.app, duplexlm.cli.talk; from duplexlm.cli.main import main; "
        "sys.exit(main(sys.argv[1:]) or 'torch' in sys.modules)"
    )
    flags = "run", "sample", "-o", tmp_path / "out.wav", "--llm=none", "--device=cpu"
    assert not subprocess.run([sys.executable, "-c", code, *flags], check=False).returncode


@torch.inference_mode()
def test_the_exported_temporal_step_equals_the_training_forward_past_its_context():
    torch.manual_seed(0)
    temporal, _ = load_part("temporal", locate("mini"))
    latent = torch.randn(2, 80, 512) * temporal.lm.audio.scale + temporal.lm.audio.mean
    whole = Inputs(
        tokens=torch.randint(700, (2, 80, 17)),
        user_latent=torch.cat([latent, torch.randn(2, 80, prosody.WIDTH)], -1),
        last_action=torch.randint(3, (2, 80)),
        status=torch.randint(3, (2, 80)),
        word_vectors=torch.randn(2, 80, 128) * (torch.rand(2, 80, 1) < 0.1),
        ending=torch.randint(99, (2, 80, 12)),
        reading=torch.rand(2, 80, 9),
    )
    known = [whole.tokens[..., :9], whole.last_action[..., None], whole.status[..., None]]
    heard = [
        whole.ending,
        whole.reading,
        whole.word_vectors,
        whole.tokens[..., 9:],
        whole.user_latent,
    ]
    (chances,) = streamed(
        Exported("temporal", checkpoint=locate("mini")), torch.cat(known + heard, -1), 1
    )
    outputs = temporal.lm(whole)
    expected = [*outputs.action.softmax(-1).unbind(-1)[1:], outputs.activity[..., 0].sigmoid()]
    expected += [outputs.delegate.sigmoid(), outputs.aside.sigmoid(), torch.zeros(2, 80)]
    torch.testing.assert_close(chances, torch.stack(expected, -1), atol=1e-4, rtol=0)


@pytest.mark.parametrize("length", [512, 2048])
def test_a_rounded_product_survives_zeros_and_an_outlier(length):
    rng = np.random.default_rng(0)
    weight, x = (rng.standard_normal(shape, "f") for shape in ((length, 64), (1, 3, length)))
    x[0, 0], x[0, 1, 5] = 0, 40 if length > 1024 else 4
    ends = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, None)] for name in "xy"]
    nodes = [helper.make_node("MatMul", ["x", "w"], ["y"])]
    graph = helper.make_graph(nodes, "g", *ends, [numpy_helper.from_array(weight, "w")])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)
    quantize(model, largest_weight())
    assert "MatMulIntegerToFloat" in [node.op_type for node in model.graph.node]
    (y,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x})
    assert not y[0, 0].any()
    assert min(decibels((x @ weight)[0, row], y[0, row]) for row in (1, 2)) > 31
    layer = Int8Product(torch.tensor(weight.T), torch.ones(64))
    np.testing.assert_allclose(layer(torch.tensor(x)), y + 1, atol=0.05)


def test_if_the_export_fails_it_goes_on_in_pytorch_with_one_notice(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("DUPLEXLM_CACHE", str(tmp_path))
    monkeypatch.setattr("duplexlm.runtime.exported.python_command", lambda *_: ["false"])
    with duplexlm.load(llm="none", device="cpu") as model, model.conversation(say="Hi.") as talk:
        assert np.abs([talk.step(np.zeros(1920))[0] for _ in range(4)]).max() > 0.1
    assert ["plain PyTorch" in r.message for r in caplog.records if r.levelname == "WARNING"] == [1]


def test_a_damaged_export_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("DUPLEXLM_CACHE", str(tmp_path))
    monkeypatch.setattr("duplexlm.runtime.exported.fingerprint", lambda *_: "0")
    (tmp_path / "encoder-0-3.onnx").write_bytes(b"half a file")
    with pytest.raises(DuplexError, match=r"encoder-0-3\.onnx: damaged"):
        Exported("encoder")


def test_only_a_change_of_code_calls_for_a_new_export(tmp_path):
    texts = [
        "def f(x):\n    return x + 1\n",
        '"""Doc.\n\nMore."""\nfrom a import (\n b,\n)\ndef f(x):\n  """Doc."""\n  return (x+1) # c',
        "def f(x):\n    return x + 2\n",
    ]
    for n, text in enumerate(texts):
        (tmp_path / str(n)).write_text(text)
    plain, commented, changed = (_code_of(tmp_path / str(n)) for n in range(3))
    assert plain == commented != changed
