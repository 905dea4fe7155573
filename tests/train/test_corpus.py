import importlib.util
import json
from dataclasses import replace

import numpy as np
import pytest
import torch

from duplexlm import DuplexError, _defaults
from duplexlm.dialogue.clauses import ClauseSplitter
from duplexlm.llm.prose import Prose
from duplexlm.model.features import split_words
from duplexlm.model.monologue import PAD, lay_out_whole
from duplexlm.train.derivation import derive
from duplexlm.train.exchanges import read_exchanges
from duplexlm.train.floor import Floor, find_floor, spans_of
from duplexlm.train.preparation import PreparationConfig, Preparer
from duplexlm.train.prepared import Labels
from duplexlm.train.settings import read_config
from duplexlm.train.transcripts import AGENT, USER, Word, read_transcript
from duplexlm.tts.german import spoken
from tests.train.conftest import write_call
from training.mini.hums import hummed_backchannel

RECIPE = PreparationConfig(
    language="en", asr=_defaults.ASR, aligner=_defaults.ALIGNER, agent_channel=0,
    needs_users_words=True, mimi=None, bfloat16=False,
)  # fmt: skip


@pytest.fixture
def label(tmp_path, monkeypatch):
    monkeypatch.setenv("DUPLEXLM_CACHE", str(tmp_path / "cache"))
    return lambda path, **changes: Preparer(replace(RECIPE, **changes), torch.device("cpu")).label(
        path
    )


def assert_timed_like(found, words):
    expected = [(split_words(word), start) for word, (start, _), _ in words]
    assert [split_words(word.text) for word in found] == [text for text, _ in expected]
    assert [word.start for word in found] == pytest.approx(
        [start for _, start in expected], abs=0.3
    )


def test_turns_and_backchannels_are_told_apart():
    agent = [(2.2, 2.6), (6, 8), (8.1, 12), (15, 17)]
    user = [(0, 2), (3, 5), (9, 9.4), (11.6, 14)]
    floor = find_floor(agent, user)
    assert floor == Floor([(0, 5), (11.6, 14)], [(9, 9.4)], [(6, 12), (15, 17)], [(2.2, 2.6)])
    assert floor.gaps == pytest.approx([1, 1, -0.4])


def test_given_labels_win(tmp_path):
    words = [["Hello", [0, 1], USER], ["Right.", [1.2, 1.5], AGENT], ["so", [1.8, 3], USER]]
    labels = {"actions": [["speak", [1.2, 1.5]]], "delegate": [[False, [0, 1]]]}
    (tmp_path / "x.json").write_text(json.dumps({"alignments": words} | labels))
    given = read_transcript(tmp_path / "x.json")
    speech = {who: spans_of(given.words, who) for who in (AGENT, USER)}
    assert not find_floor(speech[AGENT], speech[USER]).agent_turns
    floor = find_floor(speech[AGENT], speech[USER], given.actions)
    exchanges = derive([Labels(given.words, speech, floor, given.delegate)], [])
    assert [(e.user, e.agent, e.delegate) for e in exchanges if e.kind == "reply"] == [
        ("Hello", "Right.", False)
    ]


def test_what_recurs_is_kept_and_the_rest_is_delegated():
    def conversation(topic):
        lines = [
            "danke",
            "Gern geschehen.",
            f"was ist {topic}",
            f"Gut. Mal sehen. {topic} ist schön.",
        ]
        words = [
            Word(word, 3 * n + 0.3 * k, 3 * n + 0.3 * k + 0.3, (USER, AGENT)[n % 2])
            for n, line in enumerate(lines)
            for k, word in enumerate(line.split())
        ]
        words += [
            Word("und", 11.5, 14, USER),
            Word("Aha.", 14.1, 14.4, AGENT),
            Word("so", 14.5, 16, USER),
        ]
        speech = {who: spans_of(words, who) for who in (AGENT, USER)}
        return Labels(words, speech, find_floor(speech[AGENT], speech[USER]), [])

    exchanges = derive(map(conversation, ["Rom", "Wien", "Bern"]), [])
    assert {e.user: e.delegate for e in exchanges if e.kind == "reply"} == {
        "danke": False, "was ist Rom": True, "was ist Wien": True, "was ist Bern": True,
    }  # fmt: skip
    assert {e.kind: e.agent for e in exchanges if not e.user} == {
        "opener": "Gut.", "lead-in": "Mal sehen.", "backchannel": "Aha.",
    }  # fmt: skip


def test_without_a_transcript_whisper_times_the_words_and_a_hum_is_recovered(
    label, calls, tmp_path, monkeypatch
):
    audio, words = calls[0][0].copy(), calls[0][1]
    hum = 0.04 * hummed_backchannel(np.random.default_rng(1))
    audio[100_000 : 100_000 + len(hum), 1] += hum
    path = write_call(tmp_path / "x.wav", (audio + 0.05 * audio[:, ::-1])[:, ::-1])
    prepared = label(path, agent_channel=1)
    labels = prepared.labels()
    assert_timed_like(labels.said(AGENT), words[1:])
    assert "money" in " ".join(word.text for word in labels.said(USER))
    assert [start for start, _ in labels.floor.user_backchannels] == [pytest.approx(4.2, abs=0.25)]
    monkeypatch.setattr("duplexlm.train.preparation.inspect", None)
    assert label(path, agent_channel=1) == prepared
    assert label(path, agent_channel=1, asr="small", takes_earlier_labels=True) == prepared


def test_a_language_that_whisper_lacks_needs_transcripts(label, calls, tmp_path):
    fault = label(write_call(tmp_path / "x.wav", calls[0][0]), asr=None, language="zu")
    assert "x.wav: has no transcript, and Whisper does not know Zulu" in str(fault)


def test_a_transcript_without_times_is_aligned_or_names_the_extra(label, calls, tmp_path):
    """`tests/align` runs this where torchaudio is installed."""
    audio, words = calls[0]
    prepared = label(
        write_call(tmp_path / "x.wav", audio, [[word, None, who] for word, _, who in words])
    )
    if importlib.util.find_spec("torchaudio"):
        assert_timed_like(prepared.labels().said(AGENT), words[1:])
    else:
        assert "x.json: has no word times" in str(prepared) and "duplexlm[align]" in str(prepared)


def test_fast_speech_loses_no_token_even_at_the_end(tokenizer):
    words = [("Zyzzyva", 1.2 + 0.05 * n) for n in range(3)]
    tokens = lay_out_whole(words, 26, tokenizer)
    assert [token for token in tokens if token > PAD] == tokenizer.encode("Zyzzyva") * 3


def test_text_without_spaces_has_words_and_clauses():
    assert split_words("東京は 3 o'clock") == ["東", "京", "は", "3", "oclock"]
    text = "今日は晴れです。明日は雨が降るでしょう、たぶん。"
    assert ClauseSplitter().add(Prose().add(text, last=True), last=True) == [
        "今日は晴れです。",
        "明日は雨が降るでしょう、",
        "たぶん。",
    ]


def test_german_numbers_are_read_out():
    said = spoken("am 17. Oktober um 8:05 Uhr, 3,5% von 1.200 €.".split())  # noqa: SIM905
    assert (
        " ".join(said) == "am siebzehnten Oktober um acht Uhr fünf , drei Komma fünf Prozent von "
        "eintausendzweihundert Euro."
    )


def test_a_bad_exchange_is_named_by_line(tmp_path):
    (tmp_path / "x.jsonl").write_text('{"agent": "Hi."}\n\n{"agent": "Hi.", "delegate": "no"}')
    with pytest.raises(DuplexError, match=r"x.jsonl:3: .*`delegate` must be a bool"):
        read_exchanges(tmp_path / "x.jsonl")


@pytest.mark.parametrize(
    ("line", "cause"),
    [("step = 5", "unknown key 'step'"), ('steps = "5"', "`steps` must"), ("[voices]", "'voices'")],
)
def test_a_mistyped_config_is_an_error(tmp_path, line, cause):
    (tmp_path / "x.toml").write_text(f"[training]\n{line}")
    with pytest.raises(DuplexError, match=cause):
        read_config(str(tmp_path / "x.toml"))


def test_the_middle_size_is_in_the_middle():
    from duplexlm.model.lm import DuplexLM

    with torch.device("meta"):
        lm = DuplexLM(read_config("medium").model, torch.zeros(8, 1, 512))
    assert round(sum(weight.numel() for weight in lm.parameters()), -7) == 160e6


def test_an_aside_is_a_turn_that_is_marked_as_one():
    given = [Word("speak", 0, 1, USER), Word("aside", 3, 4, USER)]
    floor = find_floor([(1.2, 2.8)], [(0, 1), (3, 4)], given)
    assert (floor.user_turns, floor.asides) == ([(0, 1), (3, 4)], [(3, 4)])


@pytest.mark.parametrize(
    "line", ['{"user": "Hi", "addressed": "10"}', '{"addressed": "000.00000"}', '{"addressed": 1}']
)
def test_a_bad_mark_of_whom_words_are_for_is_named(tmp_path, line):
    (path := tmp_path / "x.jsonl").write_text(line)
    with pytest.raises(DuplexError, match=r"x.jsonl:1.*`addressed`"):
        read_exchanges(path)
