import numpy as np
import pytest
import torch
from transformers import MimiModel

from duplexlm.codec.vectors import code_vectors
from duplexlm.codec.weights import load_decoder, load_encoder
from duplexlm.runtime.exported import Exported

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


def stream(codec, pieces):
    state, outputs = None, []
    for piece in pieces:
        output, state = codec.step(piece, state)
        outputs.append(output)
    return [torch.cat(parts, dim=1) for parts in zip(*outputs, strict=True)]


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
    assert_same_encoding(stream(encoder, audio.split(chunk * 1920, dim=1)), encoded)


def test_exported_encoder_equals_eager_in_a_batch(audio, encoded):
    both = torch.cat([audio.flip(1), audio])
    outputs = stream(Exported("encoder"), both.split(1920, dim=1))
    assert_same_encoding([output[1:] for output in outputs], encoded)


@pytest.mark.parametrize(("load", "chunk"), [(load_decoder, 9), (lambda: Exported("decoder"), 1)])
def test_streamed_decoding_equals_whole_file(encoded, decoded, load, chunk):
    (streamed,) = stream(load(), encoded[0].split(chunk, dim=1))
    torch.testing.assert_close(streamed, decoded, atol=1e-4, rtol=0)


def test_code_vectors_add_up_to_the_dequantised_latent(encoder, encoded):
    summed = code_vectors()[torch.arange(8), encoded[0]].sum(dim=2)
    torch.testing.assert_close(summed, encoder.quantizer.decode(encoded[0]), atol=1e-4, rtol=0)
