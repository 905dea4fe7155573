import pytest
import torch

from duplexlm.codec.vectors import code_vectors
from duplexlm.model.checkpoint import load_checkpoint
from duplexlm.model.features import ENDING_FEATURES, Ending, ending_features
from duplexlm.model.source import locate


@pytest.fixture(scope="module")
def reader():
    return load_checkpoint(locate("mini"), code_vectors).lm.heads.ending


@pytest.mark.parametrize(
    ("text", "ending"),
    [
        ("I lost my debit card.", Ending.FINISHED),
        ("No.", Ending.FINISHED),
        ("I would like to", Ending.UNFINISHED),
        ("We could meet on, um,", Ending.UNFINISHED),
        ("My account number is, let me check.", Ending.HOLD),
    ],
)
def test_mini_reads_how_words_end(reader, text, ending):
    assert reader.logits(torch.tensor(ending_features(text))).argmax() == ending


def test_no_words_are_no_input(reader):
    assert not reader(torch.tensor(ending_features(" ... "))).any()


@pytest.mark.parametrize("text", ["", "a", "word " * 100, "你好"])
def test_features_have_one_length(text):
    assert len(ending_features(text)) == ENDING_FEATURES
