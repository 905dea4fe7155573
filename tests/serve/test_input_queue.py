import numpy as np
import pytest

from duplexlm._wire import Format, RawReader, RawWriter
from duplexlm.serve.input_queue import InputQueue
from duplexlm.serve.json_events import Instructions


def heard(queue, since, until):
    frames = (queue.take_frame(now) for now in np.arange(since, until, 0.005))
    return [frame for frame in frames if frame]


def test_a_burst_is_heard_whole_at_twice_the_pace():
    queue = InputQueue(False, 0)
    queue.add_frames(list(range(100)), 0)
    first = heard(queue, 0, 2)
    assert len(first) == 50 and not queue.drop_stale(2)
    assert [frame.audio for frame in first + heard(queue, 2, 9)] == list(range(100))


def test_an_order_waits_for_the_audio_before_it():
    queue = InputQueue(False, 0)
    queue.add_frames([1], 0)
    queue.add_control("commit")
    queue.add_frames([2], 0)
    assert not queue.take_controls()
    assert len(heard(queue, 0, 1)) == 1
    assert queue.take_controls() == ["commit"]


def test_a_model_that_is_behind_skips_to_the_present():
    queue = InputQueue(False, 0)
    queue.add_frames(list(range(50)), 0)
    assert (queue.drop_stale(0.9), queue.drop_stale(2.01)) == (0, 25)
    assert queue.take_frame(2.01).audio == 25


def test_a_gap_is_filled_but_jitter_is_not():
    queue = InputQueue(True, 0)
    assert not heard(queue, 0, 0.3)
    assert [frame.is_filler for frame in heard(queue, 0.3, 1.1)] == [True] * 10


@pytest.mark.parametrize("wire", [Format(rate=16000), Format("audio/pcma", 8000)])
def test_a_tone_survives_the_wire_without_seams(wire):
    tone = 0.5 * np.sin(2 * np.pi * 500 * np.arange(19200, dtype="f") / 24000)
    writer, reader = RawWriter(wire), RawReader(wire)
    data = b"".join(map(writer.encode, tone.reshape(10, -1)))
    frames = [frame for n in range(0, len(data), 77) for frame in reader.frames(data[n : n + 77])]
    assert np.abs(np.concatenate(frames) - tone)[1000:].max() < 0.02  # 8 ms is four whole periods.


def test_a_role_keeps_its_instructions_and_the_latest_notes():
    role = Instructions("Be kind.")
    for letter in "abc":
        role.add(letter * 30_000)
    assert role.text().split("\n") == ["Be kind.", "b" * 30_000, "c" * 30_000]
