from dataclasses import replace

import numpy as np
import pytest
import torch

from duplexlm.bench.speed import shapes
from duplexlm.model.monologue import PAD
from duplexlm.runtime.generator import Cue, Generator, Talker, sample
from duplexlm.runtime.large import needed_bytes
from duplexlm.runtime.pool import Stream
from duplexlm.runtime.prompts import SILENCE
from duplexlm.train.settings import read_shape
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
        (first, second), (alone,) = batch.step(talkers, frames), batch.step([lone], frames[1:])
        assert second.token == alone.token
        np.testing.assert_allclose(second.audio, alone.audio, atol=1e-4 * np.abs(alone.audio).max())
    assert not np.allclose(first.audio, second.audio)


def test_cues_steer_one_talker_and_not_the_other(parts):
    batch, talkers, lone = Generator(*parts, 3, None), [Talker(0), Talker(1)], Talker(1)
    cues = [Cue(text=7), Cue(offer=9), Cue(PAD, hushed=True), Cue(PAD, hushed=True), Cue(), Cue()]
    steered = []
    for cue, frames in zip(cues, FRAMES, strict=False):
        (first, second), (alone,) = (
            batch.step(talkers, frames, [cue, Cue()]),
            batch.step([lone], frames[1:]),
        )
        assert second.codes == alone.codes
        steered.append(first)
    assert [frame.next_token for frame in steered[:4]] == [7, 9, PAD, PAD]
    assert [frame.codes == SILENCE for frame in steered] == [False] * 3 + [True] * 2 + [False]


@pytest.mark.parametrize(("eight_bits", "takes_prompts"), [(False, True), (True, False)])
@torch.inference_mode()
def test_a_step_reads_no_value_back_from_its_device(eight_bits, takes_prompts):
    """That would break a CUDA graph. On the meta device it fails, since there are no values."""
    lm = shapes.random_lm(
        replace(TINY_MOSHI, takes_prompts=takes_prompts), META, torch.bfloat16, eight_bits
    )
    stage = Generator(lm, *shapes.random_codec(META, bfloat16=True), 2, None).stage
    (packed,) = stage(
        [Stream(), Stream()], torch.zeros(2, 1920), torch.zeros(2, 9), torch.zeros(2, 4)
    )
    assert (packed.shape, packed.dtype) == ((2, 1930), torch.float32)


def test_with_8_bit_weights_7b_leaves_room_for_three_conversations_in_16_gb():
    weights, each = needed_bytes(read_shape("moshi-7b"), torch.bfloat16, True)
    assert 7.7e9 < weights < 16e9 - 1.5e9 - 3 * each
