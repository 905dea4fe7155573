import numpy as np
import pytest
import soxr
import torch
from transformers import WhisperForConditionalGeneration, WhisperProcessor

from duplexlm import DuplexError
from duplexlm._clock import samples
from duplexlm._files import hub_folder
from duplexlm.asr.network import WhisperNetwork
from duplexlm.asr.whisper import Whisper, _repeats
from duplexlm.bench.manifest import SHIPPED, read_manifest

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def whisper():
    return Whisper("base", "xx", CPU, fast=True)


def finish(steps):
    """The result, and how often it yielded."""
    count = 0
    try:
        while True:
            next(steps)
            count += 1
    except StopIteration as done:
        return done.value, count


@pytest.mark.parametrize("shard", ["1GB", "200kB"])
@torch.no_grad()
def test_features_and_logits_equal_those_of_transformers(question, tmp_path, shard):
    torch.manual_seed(0)
    sizes = {"d_model": 32, "vocab_size": 99, "pad_token_id": 0, "init_std": 0.2}
    for half in ("encoder", "decoder"):
        sizes |= {f"{half}_layers": 2, f"{half}_attention_heads": 2, f"{half}_ffn_dim": 64}
    theirs = WhisperForConditionalGeneration(WhisperForConditionalGeneration.config_class(**sizes))
    theirs.eval().save_pretrained(tmp_path, max_shard_size=shard)
    audio, tokens = soxr.resample(question, 24_000, 16_000), [5, 7, 11, 13, 17]
    processor = WhisperProcessor.from_pretrained(hub_folder("openai/whisper-base"))
    features = processor(audio, sampling_rate=16_000, return_tensors="pt").input_features
    expected = theirs(features, decoder_input_ids=torch.tensor([tokens])).logits[0]

    ours = WhisperNetwork(tmp_path, CPU, rounds=False)
    state, _ = finish(ours.encode(audio, shorten=False))
    outputs = [ours.decode([*tokens[:2], 90, 91], state)[:2]]
    state.length = 2
    outputs += [ours.decode(tokens[2:3], state), ours.decode(tokens[3:], state)]
    torch.testing.assert_close(ours.logits(torch.cat(outputs)), expected, atol=2e-4, rtol=0)


def test_a_draft_saves_steps_and_changes_nothing(whisper, question):
    plain, steps = finish(whisper.steps(question))
    assert "money" in plain.text
    half = " ".join(plain.text.split()[:4])
    drafts = [plain.text, f"{half} zebra crossing", "Nothing of the kind."]
    results, counts = zip(*(finish(whisper.steps(question, draft=d)) for d in drafts), strict=True)
    assert [each.text for each in results] == [plain.text] * 3
    assert counts[0] < counts[1] < counts[2] == steps


@pytest.mark.parametrize("gain", [1, 0.01])
@pytest.mark.parametrize("seconds_before", [0, 9])
def test_reused_padding_gives_the_words_of_a_whole_window(whisper, question, gain, seconds_before):
    audio = gain * np.pad(question, (24_000 * seconds_before, 0))
    shortened, steps = finish(whisper.steps(audio))
    whole, as_many = finish(whisper.steps(question, shorten=False))
    assert (shortened.text, steps) == (whole.text, as_many)


def test_speech_that_begins_and_ends_abruptly_keeps_its_words_and_seldom_loops():
    """With padding that follows silence, and not speech, three loop and two lose their ends."""
    english, texts, loops = Whisper("base.en", "en", CPU, fast=True), [], 0
    for turn in (s.steps[0].read() for s in read_manifest(SHIPPED) if s.set == "telephone"):
        heard, steps = finish(english.steps(turn.audio[slice(*map(samples, turn.speech[0]))]))
        texts.append(heard.text)
        loops += steps > 7 + len(english._encode(heard.text))  # a step for each layer and token
    assert "What is the source amount?" in texts
    assert loops <= 1


@pytest.mark.parametrize(
    ("text", "loops"),
    [
        ("5 5 5 1 2 1 2", False),
        ("M-I-S-S-Y", False),
        ("Is there anything else?", False),
        ("6 4 5 6 4 5 6", True),
        ("7. 7.", True),
        ("sometime after after after after", True),
    ],
)
def test_recurring_digits_are_no_loop_but_a_recurring_run_is(text, loops):
    assert _repeats(text) == loops


def test_a_folder_with_another_model_is_named():
    folder = hub_folder("sentence-transformers/all-MiniLM-L6-v2")
    with pytest.raises(DuplexError, match=r"MiniLM.*could not be opened"):
        Whisper(str(folder), "en", CPU)
