import numpy as np
import pytest
import soundfile

from duplexlm import DuplexError
from duplexlm.train.corpus import Floor, find_floor, read_stereo, read_words
from duplexlm.train.exchanges import read_exchanges
from duplexlm.train.settings import read_config


def test_turns_and_backchannels_are_told_apart():
    agent = [(2.2, 2.6), (6, 8), (8.1, 12), (15, 17)]
    user = [(0, 2), (3, 5), (9, 9.4), (11.6, 14)]
    assert find_floor(agent, user) == Floor(
        user_turns=[(0, 5), (11.6, 14)],
        user_backchannels=[(9, 9.4)],
        agent_turns=[(6, 12), (15, 17)],
        agent_backchannels=[(2.2, 2.6)],
    )


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("{", "not a transcript"),
        ('{"alignments": [["hi", 1, "SPEAKER_MAIN"]]}', "not a transcript"),
        ('{"alignments": [["hi", [0, 1], "BOB"]]}', "unknown speaker 'BOB'"),
        ('{"alignments": [["hi", [2, 1], "SPEAKER_MAIN"]]}', "runs from 2.0 to 1.0"),
    ],
)
def test_a_bad_transcript_is_named(tmp_path, content, cause):
    (tmp_path / "call.json").write_text(content)
    with pytest.raises(DuplexError, match=f"call.json: .*{cause}"):
        read_words(tmp_path / "call.wav")


def test_mono_is_refused(tmp_path):
    soundfile.write(tmp_path / "call.wav", np.zeros(100), 8000)
    with pytest.raises(DuplexError, match="has 1 channel"):
        read_stereo(tmp_path / "call.wav")


def test_a_bad_exchange_is_named_by_line(tmp_path):
    (tmp_path / "x.jsonl").write_text('{"agent": "Hi."}\n\n{"agent": "Hi.", "delegate": "no"}')
    with pytest.raises(DuplexError, match=r"x.jsonl:3: .*`delegate` must be a bool"):
        read_exchanges(tmp_path / "x.jsonl")


@pytest.mark.parametrize(
    ("line", "cause"), [("step = 5", "'step'"), ('steps = "5"', "`steps` must")]
)
def test_a_mistyped_config_is_an_error(tmp_path, line, cause):
    shape = "temporal = {dim = 8, layers = 1, heads = 1, hidden = 8, context = 8}"
    (tmp_path / "x.toml").write_text(f"[model]\ntext_card = 300\n{shape}\n[training]\n{line}")
    with pytest.raises(DuplexError, match=cause):
        read_config(str(tmp_path / "x.toml"))
