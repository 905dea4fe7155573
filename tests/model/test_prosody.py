import numpy as np
import pytest

from duplexlm._clock import FRAME_SAMPLES, SAMPLE_RATE
from duplexlm.model.prosody import WIDTH, prosody_of

LEVELS, VOICED, PITCH, RISE = slice(48), slice(48, 51), slice(51, 54), 54


def vowel(first_hz, last_hz, lowest_harmonic=1):
    phase = 2 * np.pi * np.geomspace(first_hz, last_hz, FRAME_SAMPLES).cumsum() / SAMPLE_RATE
    return sum(0.05 * np.sin(k * phase) / k for k in range(lowest_harmonic, 20))


@pytest.mark.parametrize("lowest_harmonic", [1, 3], ids=["whole", "telephone"])
@pytest.mark.parametrize("hertz", [85, 120, 210, 330])
def test_it_finds_a_voices_pitch(hertz, lowest_harmonic):
    (frame,) = prosody_of(vowel(hertz, hertz, lowest_harmonic))
    np.testing.assert_allclose(160 * 2 ** (frame[PITCH] / frame[VOICED] / 1.5), hertz, rtol=0.03)


def test_a_fall_and_a_rise_differ_in_sign():
    fall, rise = prosody_of(np.r_[vowel(200, 170), vowel(170, 200)])[:, RISE]
    assert fall < -1 and rise > 1


def test_a_gain_shifts_every_level_alike_and_noise_is_not_voiced():
    noise = np.random.default_rng(0).normal(0, 0.1, 20 * FRAME_SAMPLES)
    loud, quiet = prosody_of(noise), prosody_of(noise / 10)
    np.testing.assert_allclose(loud[:, LEVELS] - quiet[:, LEVELS], 1, atol=0.01)
    assert loud[:, VOICED].mean() < 0.2


def test_frames_come_out_alike_alone_and_together_even_in_digital_silence():
    frames = [vowel(100, 140), np.zeros(FRAME_SAMPLES), vowel(300, 250)]
    together = prosody_of(np.concatenate(frames))
    assert together.shape == (3, WIDTH) and np.abs(together).max() < 5
    np.testing.assert_allclose(together, np.vstack(list(map(prosody_of, frames))), atol=1e-6)
