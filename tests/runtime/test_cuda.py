"""These need a GPU, and no network."""

import numpy as np
import pytest
import torch

from duplexlm.bench.speed import shapes
from duplexlm.model.lm import DuplexLM
from duplexlm.runtime.generator import Generator, Talker
from duplexlm.runtime.pool import Stream
from duplexlm.runtime.stage import Stage, accelerator_for, streaming_step
from duplexlm.runtime.temporal import Temporal
from duplexlm.train.settings import read_shape
from duplexlm.tts.native.config import VoiceConfig
from duplexlm.tts.native.depth import Depth
from tests.runtime.tiny import TINY_MOSHI

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA")
CUDA = torch.device("cuda")
SIZES = [1, 1, 3, 2, 3, 1]


@pytest.fixture(autouse=True)
def nothing_falls_back():
    torch.manual_seed(0)
    with torch.inference_mode():
        yield
    assert not accelerator_for(CUDA).failed


def assert_same(stage, other, make_inputs):
    streams = [Stream() for _ in range(3)]
    for size in SIZES:
        inputs = make_inputs(size)
        outputs = [[y.cpu() for y in each(streams[-size:], *inputs)] for each in (stage, other)]
        torch.testing.assert_close(*outputs, atol=2e-3, rtol=1e-3)


@pytest.mark.parametrize("part", ["encoder", "temporal", "depth", "decoder"])
def test_graphs_equal_plain_steps(part):
    depth = Depth(VoiceConfig()).eval()
    depth.use_codebooks(torch.randn(8, 2048, 256))
    encoder, decoder = shapes.random_codec(CUDA, bfloat16=False)
    temporal = Temporal(DuplexLM(read_shape("mini"), torch.randn(8, 2048, 512))).eval()
    module, make = {
        "temporal": (temporal.to(CUDA), lambda n: [3 * torch.rand(n, 1, sum(temporal.widths))]),
        "encoder": (encoder, lambda n: [torch.randn(n, 1920)]),
        "decoder": (decoder, lambda n: [torch.randint(2048, (n, 1, 8))]),
        "depth": (depth.to(CUDA), lambda n: [torch.randn(n, 1, 384)]),
    }[part]
    step = streaming_step(module, make(1)[0].to(CUDA))
    assert_same(Stage(*step, accelerator_for(CUDA)), Stage(*step), make)


@pytest.mark.parametrize("eight_bits", [False, True])
def test_a_whole_tick_is_one_graph_with_one_synchronisation(eight_bits):
    lm = shapes.random_lm(TINY_MOSHI, CUDA, torch.bfloat16, eight_bits)
    batch = Generator(lm, *shapes.random_codec(CUDA, bfloat16=True), 2, accelerator_for(CUDA))
    talkers, frames = [Talker(0), Talker(1)], np.full((2, 1920), 0.1, np.float32)
    batch.step(talkers, frames)
    torch.cuda.set_sync_debug_mode("warn")
    with pytest.warns(UserWarning, match="synchronizing") as waits:
        audio = batch.step(talkers, frames)[0].audio
    torch.cuda.set_sync_debug_mode("default")
    assert len(waits) == 1
    assert np.isfinite(audio).all()
    assert audio.any()
