import numpy as np
import pytest
import torch

from duplexlm.bench.speed import shapes
from duplexlm.model.lm import Inputs
from duplexlm.runtime import generator
from duplexlm.runtime.generator import Generator, Talker, sample
from duplexlm.runtime.pool import Stream
from duplexlm.train.settings import read_config
from tests.runtime.tiny import TINY_MOSHI

CPU, META = torch.device("cpu"), torch.device("meta")
FRAMES = np.random.default_rng(0).normal(0, 0.1, (8, 2, 1920)).astype(np.float32)


@pytest.fixture(scope="module")
def parts():
    torch.manual_seed(0)
    return shapes.random_lm(TINY_MOSHI, CPU, torch.float32, False), *shapes.random_codec(CPU, False)


def test_sampling_follows_the_chances_of_the_candidates():
    logits = torch.tensor([1.0, 6.0, 0.5, 3.0]).log().expand(1000, -1)
    tokens = sample(logits, torch.arange(0.5, 1000) / 1000, temperature=1, candidates=3)
    assert tokens.bincount().tolist() == [100, 600, 0, 300]


def test_a_talker_says_the_same_alone_as_in_a_batch(parts):
    batch, talkers, lone = Generator(*parts, 3, None), [Talker(0), Talker(1)], Talker(1)
    for frames in FRAMES:
        (both, texts), (one, text) = batch.step(talkers, frames), batch.step([lone], frames[1:])
        assert texts[1:] == text
        np.testing.assert_allclose(both[1], one[0], atol=1e-4 * np.abs(one).max())
    assert not np.allclose(both[0], both[1])


@torch.inference_mode()
def test_it_draws_from_the_logits_that_training_sees_and_plays_those_codes(parts, monkeypatch):
    lm, encoder, decoder = parts
    drawn = []
    monkeypatch.setattr(generator, "sample", lambda x, *_: drawn.append(x) or x.argmax(-1))
    batch, talkers = Generator(*parts, 1, None), [Talker(0)]
    audio = np.concatenate([batch.step(talkers, frames[:1])[0][0] for frames in FRAMES])
    chosen = torch.tensor([logits.argmax() for logits in drawn]).reshape(-1, 9)
    first = torch.tensor([[TINY_MOSHI.text_card, 2048]])
    agent = torch.cat([torch.cat([first, chosen[:-1, :2]]), chosen[:, 2:]], dim=1)
    (user, _), _ = encoder.step(torch.tensor(FRAMES[:, 0]).reshape(1, -1))
    hidden = lm(Inputs(tokens=torch.cat([agent[None], user], dim=-1))).hidden[0]
    torch.testing.assert_close(lm.text_linear(hidden), torch.cat(drawn[::9]), atol=1e-4, rtol=0)
    (expected,), _ = decoder.step(agent[None, :, 1:] % 2048)
    assert not audio[:1920].any()
    np.testing.assert_allclose(audio[1920:], expected[0, 1920:], atol=1e-3 * np.abs(audio).max())


@pytest.mark.parametrize("eight_bits", [False, True])
@torch.inference_mode()
def test_a_step_reads_no_value_back_from_its_device(eight_bits):
    """That would break a CUDA graph. On the meta device it fails, since there are no values."""
    lm = shapes.random_lm(TINY_MOSHI, META, torch.bfloat16, eight_bits)
    stage = Generator(lm, *shapes.random_codec(META, bfloat16=True), 2, None).stage
    (packed,) = stage([Stream(), Stream()], torch.zeros(2, 1920), torch.zeros(2, 9))
    assert (packed.shape, packed.dtype) == ((2, 1921), torch.float32)


def test_with_8_bit_weights_7b_leaves_room_for_three_conversations_in_16_gb():
    weights, each = shapes.needed_bytes(read_config("moshi-7b")[0], torch.bfloat16, True)
    assert 7.7e9 < weights < 16e9 - 1.5e9 - 3 * each
