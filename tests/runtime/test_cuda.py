"""These need a GPU, and no network."""

import numpy as np
import pytest
import torch

from duplexlm.bench.speed import shapes
from duplexlm.runtime.generator import Generator, Talker
from duplexlm.runtime.pool import Stream
from duplexlm.runtime.stage import Stage, accelerator_for, streaming_step
from duplexlm.train.settings import read_shape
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
    module, frame = shapes.random_parts(read_shape("mini"), CUDA, fast=False)[part]
    step = streaming_step(module, frame.to(CUDA))

    def make(size):
        return [3 * torch.rand_like(torch.cat([frame] * size))]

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
