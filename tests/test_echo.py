import numpy as np
import pytest

from duplexlm._echo import EchoCanceller


def cleaned(heard, played):
    canceller, frames = EchoCanceller(is_on=False), len(played) // 1920 * 1920
    pairs = zip(*(audio[:frames].reshape(-1, 1920) for audio in (heard, played)), strict=True)
    return np.concatenate([canceller.clean(*pair) for pair in pairs])


@pytest.mark.parametrize(("delay_s", "silent_s"), [(0, 0), (0.13, 0), (0.4, 0), (0.13, 5)])
def test_its_own_voice_is_noticed_and_taken_out(question, delay_s, silent_s):
    played = np.pad(np.tile(question, 3), (silent_s * 24_000, 0))
    echo = np.pad(played, (int(delay_s * 24_000), 0)) / 20
    rest = cleaned(echo, played)
    assert np.std(rest[silent_s * 24_000 + len(question) :]) < np.std(echo) / 10


def test_a_line_without_echo_is_left_exactly_as_it_is(question):
    other = question[::-1].copy()
    heard = cleaned(other, question)
    assert np.array_equal(heard, other[: len(heard)])
