"""Recordings as phones and browsers make them. `question.amr` is the sample, with pause frames."""

import io
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
import soundfile
import soxr
from scipy.signal import correlate

from duplexlm import DuplexError
from duplexlm._audio import checked_length, read_channels, read_excerpt, read_frames, sample_rate
from duplexlm.cli.main import main

AMR = Path(__file__).with_name("question.amr")


def write(path, audio, kind, codec, tracks=1, video=False, left_out=range(0), **options):
    """Stereo at 24 kHz. The 20 ms frames in `left_out` leave a gap in the timestamps."""
    with av.open(path, "w", kind, options=options) as container:
        streams = [container.add_stream(codec, 48_000, layout="stereo") for _ in range(tracks)]
        if video:
            picture = container.add_stream("mpeg4", 1, width=16, height=16)
            container.mux(picture.encode(av.VideoFrame(16, 16, "yuv420p")) + picture.encode())
        samples = soxr.resample(audio, 24_000, 48_000)
        for stream in streams:
            frame = av.AudioFrame.from_ndarray(samples.reshape(1, -1), "flt", "stereo")
            frame.sample_rate, frame.pts, frame.time_base = 48_000, 0, Fraction(1, 48_000)
            packets = stream.encode(frame) + stream.encode()
            container.mux([packet for n, packet in enumerate(packets) if n not in left_out])
    return path


@pytest.fixture
def call(question):
    """The user, and then the agent with the same words."""
    return np.stack([np.pad(question, pad) for pad in [(84_000, 0), (0, 84_000)]], axis=1)


def assert_alike(read, wanted, within_s=0.001, least=0.9):
    assert len(read) == pytest.approx(len(wanted), abs=2400)
    shared = correlate(read, wanted) / np.linalg.norm(read) / np.linalg.norm(wanted)
    assert abs(shared.argmax() - len(wanted) + 1) <= within_s * 24_000
    assert shared.max() > least


@pytest.mark.parametrize(
    ("name", "kind", "codec", "more"),
    [
        ("memo.m4a", "ipod", "aac", {}),
        ("lossless.M4A", "ipod", "alac", {}),
        ("video.mp4", "mp4", "aac", {"video": True}),
        ("browser.webm", "webm", "libopus", {"live": "1"}),  # It has no duration.
        ("misnamed.wav", "webm", "libopus", {}),
        ("paused.webm", "webm", "libopus", {"left_out": range(155, 175)}),
    ],
)
def test_each_channel_keeps_its_sound_and_its_times(tmp_path, call, name, kind, codec, more):
    path = write(tmp_path / name, call, kind, codec, **more)
    whole = read_channels(path)
    for channel in (0, 1):
        assert_alike(whole[:, channel], call[:, channel])
    assert_alike(read_excerpt(path, 4, 6, 10)[:, 0], call[96_000:144_000, 0])
    assert (sample_rate(path), checked_length(path)) == (48_000, pytest.approx(len(whole), abs=1))


def test_amr_keeps_the_length_of_its_pauses(question):
    wanted = np.pad(question, (24_000, 24_000))
    assert_alike(np.concatenate(list(read_frames(AMR))), wanted, within_s=0.01, least=0.5)


def test_check_reads_them(tmp_path, call, capsys):
    write(tmp_path / "a.m4a", call, "ipod", "aac")
    write(tmp_path / "b.webm", call, "webm", "libopus")
    write(tmp_path / "c.mp4", call, "mp4", "aac", video=True)
    assert main(["check", str(tmp_path)]) == 0
    assert "0% of 3 changes" in capsys.readouterr().out


@pytest.mark.parametrize("kind", ["WAV", "FLAC", "OGG", "MP3"])
def test_what_libsndfile_reads_gives_its_samples(tmp_path, call, kind):
    soundfile.write(made := io.BytesIO(), call, 24_000, format=kind)
    (path := tmp_path / "call.m4a").write_bytes(made.getvalue())
    wanted = soundfile.read(io.BytesIO(made.getvalue()), dtype="float32")[0]
    np.testing.assert_allclose(read_excerpt(path, 0, None, 60), wanted, atol=1e-6)


def test_what_would_lose_words_is_refused(tmp_path, call):
    whole = write(tmp_path / "cut.m4a", call, "ipod", "aac", movflags="faststart").read_bytes()
    (tmp_path / "cut.m4a").write_bytes(whole[: len(whole) // 2])
    write(tmp_path / "two.mp4", call, "mp4", "aac", tracks=2)
    write(tmp_path / "mute.mp4", call, "mp4", "aac", tracks=0, video=True)
    write(tmp_path / "other.m4a", call, "ipod", "aac")
    (tmp_path / "list.m4a").write_text("ffconcat version 1.0\nfile other.m4a\n")
    causes = {"cut.m4a": "not readable", "two.mp4": "has 2 audio tracks", "mute.mp4": "has 0 audio"}
    for name, cause in (causes | {"list.m4a": "not readable"}).items():
        with pytest.raises(DuplexError, match=f"{name}: {cause}"):
            checked_length(tmp_path / name)


def test_without_pyav_the_extra_is_named(monkeypatch):
    monkeypatch.setattr("duplexlm._audio.find_spec", lambda _: None)
    with pytest.raises(DuplexError, match=r"duplexlm\[media\]"):
        checked_length(AMR)
