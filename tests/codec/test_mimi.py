import numpy as np
import pytest
import torch
from transformers import MimiModel

from duplexlm.codec.vectors import code_vectors, silent_latent
from duplexlm.codec.weights import load_decoder, load_encoder
from duplexlm.runtime.exported import Exported
from tests.runtime.streaming import streamed

FRAMES = 140  # 11.2 s: past the attention window of 125 frames


@pytest.fixture(scope="module")
def audio(question):
    repeated = np.resize(question, FRAMES * 1920) * np.linspace(0.3, 1, FRAMES * 1920)
    return torch.tensor(repeated, dtype=torch.float32)[None]


@pytest.fixture(scope="module")
def encoder():
    return load_encoder()


@pytest.fixture(scope="module")
def encoded(encoder, audio):
    return encoder.step(audio)[0]


@pytest.fixture(scope="module")
def decoded(encoded):
    return load_decoder().step(encoded[0])[0][0]


def assert_same_encoding(actual, expected):
    torch.testing.assert_close(actual[1], expected[1], atol=1e-4, rtol=0)
    assert torch.equal(actual[0], expected[0])


@torch.no_grad()
def test_codes_and_audio_equal_those_of_transformers(audio, encoded, decoded):
    reference = MimiModel.from_pretrained("kyutai/mimi")
    codes = reference.encode(audio[None], num_quantizers=8).audio_codes
    assert torch.equal(encoded[0], codes.mT)
    torch.testing.assert_close(decoded, reference.decode(codes).audio_values[0], atol=1e-4, rtol=0)


@pytest.mark.parametrize("chunk", [1, 33, 130])
def test_streaming_equals_whole_file(encoder, audio, encoded, chunk):
    assert_same_encoding(streamed(encoder, audio, chunk * 1920), encoded)


def test_exported_encoder_equals_eager_in_a_batch(audio, encoded):
    both = torch.cat([audio.flip(1), audio])
    outputs = streamed(Exported("encoder"), both, 1920)
    assert_same_encoding([output[1:] for output in outputs], encoded)


def test_streamed_decoding_equals_whole_file(encoded, decoded):
    (audio,) = streamed(load_decoder(), encoded[0], 9)
    torch.testing.assert_close(audio, decoded, atol=1e-4, rtol=0)


def test_the_exported_decoder_goes_on_from_silence(encoder, encoded):
    latents = encoder.quantizer.decode(encoded[0])
    (expected,), _ = load_decoder().step(torch.cat([*[silent_latent()] * 3, latents], dim=1))
    (audio,) = streamed(Exported("decoder"), latents, 1)
    torch.testing.assert_close(audio, expected[:, 3 * 1920 :], atol=1e-4, rtol=0)


def test_code_vectors_add_up_to_the_dequantised_latent(encoder, encoded):
    summed = code_vectors()[torch.arange(8), encoded[0]].sum(dim=2)
    torch.testing.assert_close(summed, encoder.quantizer.decode(encoded[0]), atol=1e-4, rtol=0)
