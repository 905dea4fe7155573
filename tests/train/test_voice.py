import json
from dataclasses import replace

import numpy as np
import pytest
import soundfile
import torch

from duplexlm.cli.main import main
from duplexlm.codec.weights import load_encoder
from duplexlm.train.evaluation import word_errors
from duplexlm.train.preparation import Preparer
from duplexlm.train.voice import trainer
from duplexlm.train.voice.dataset import Aligner, state_chain
from duplexlm.train.voice.utterances import pitch_octaves
from duplexlm.tts.native.config import VoiceConfig
from duplexlm.tts.native.phrasing import NativeVoice
from duplexlm.tts.native.spelling import Speller
from duplexlm.tts.native.voice import VoiceModel, load_voice
from tests.train.test_corpus import RECIPE

CPU = torch.device("cpu")
CONFIG = VoiceConfig(language="xx", unit_width=64, plan_width=64, depth_width=64)
# A language of four hums, each of its own pitch and length.
HUMS = {"a": (140, 16), "e": (200, 8), "ö": (280, 12), "ч": (390, 6)}


class SmallVoice(VoiceConfig):
    def __new__(cls):
        return CONFIG


def hum(letter):
    hertz, steps = HUMS[letter]
    phase = 2 * np.pi * hertz * np.arange(240 * steps) / 24_000
    return 0.1 * (np.sin(phase) + np.sin(3 * phase))


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    """Its word times are 50 ms late, and it pauses where no comma says so."""
    folder, rng = tmp_path_factory.mktemp("hums"), np.random.default_rng(0)
    audio, words = np.zeros(12_000), []
    for n in range(22):
        word, start = "".join(rng.permutation(list("aeч"))) + "ö", len(audio) / 24_000
        audio = np.concatenate([audio, *map(hum, word)])
        words.append([word, [start + 0.05, len(audio) / 24_000 + 0.05], "SPEAKER_MAIN"])
        audio = np.pad(audio, (0, {4: 7_200, 12: 48_000, 21: 12_000}.get(n, 0)))
    soundfile.write(folder / "call.wav", np.stack([audio, 0 * audio], axis=1), 24_000)
    (folder / "call.json").write_text(json.dumps({"alignments": words}))
    return folder


@pytest.fixture(scope="module")
def utterances(corpus):
    preparer = Preparer(RECIPE, CPU)
    return preparer.utterances(preparer.label(corpus / "call.wav"))


def test_pitch_is_found_and_drawn_through_silence():
    audio = torch.tensor(np.concatenate([hum("a"), np.zeros(2400), hum("e")])).float()
    hertz = 2 ** pitch_octaves(audio)
    assert hertz[[8, 30]].tolist() == pytest.approx([140, 200], rel=0.02)
    assert 150 < hertz[21] < 190


def test_the_aligner_finds_each_letter_and_the_unmarked_pause(utterances):
    assert [len(utterance.words) for utterance in utterances] == [13, 9]
    chains = [state_chain(utterance, Speller(CONFIG)) for utterance in utterances]
    units, steps = Aligner(chains).align(chains[0])
    for letter in "aeч":
        found = [n for unit, n in zip(units, steps.tolist(), strict=True) if unit == letter]
        assert np.median(found) == pytest.approx(HUMS[letter][1], abs=2)
    assert [n for n, unit in enumerate(units) if unit == ","] == [25]


def test_the_aligner_needs_times_only_for_whole_sentences(utterances):
    """A sentence's time is shared out by letters, which can put a word half a second off."""
    torch.manual_seed(0)  # Clean hums are far easier to tell apart than the sounds of speech.
    utterances = [replace(u, spectrum=torch.normal(u.spectrum.float(), 25)) for u in utterances]
    exact = [state_chain(utterance, Speller(CONFIG)) for utterance in utterances]
    late = 0.5 * np.sin(np.linspace(0, np.pi, 14))
    words = [
        replace(word, start=word.start + late[n], end=word.end + late[n + 1])
        for n, word in enumerate(utterances[0].words)
    ]
    rough = state_chain(replace(utterances[0], words=words), Speller(CONFIG))
    aligner = Aligner(exact)
    ends = [aligner.align(chain)[1].cumsum(0) for chain in (rough, exact[0])]
    assert (ends[0] - ends[1]).abs().max() <= 3


@pytest.mark.parametrize("phase", range(4))
def test_each_phase_has_the_codes_of_the_audio_from_there_on(corpus, utterances, phase):
    start = 6_000 + 480 * phase
    audio = soundfile.read(corpus / "call.wav", dtype="float32")[0][start : start + 20 * 1920, 0]
    (codes, _), _ = load_encoder().step(torch.tensor(audio)[None])
    same = (utterances[0].codes[phase::4][:20, :2] == codes[0, :, :2]).float().mean()
    assert same == 1 if phase < 2 else same > 0.6  # The later two have heard 40 ms more.


def test_a_new_language_is_learned_from_its_letters(corpus, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("duplexlm.train.finetune.VoiceConfig", SmallVoice)
    monkeypatch.setattr(Preparer, "transcribe", lambda *_: next(heard))
    words = [word for word, *_ in json.loads((corpus / "call.json").read_text())["alignments"]]
    heard = iter(["", "", " ".join(words[:13]).upper(), " ".join(words[14:]) + "."])
    (tmp_path / "x.toml").write_text("[voice]\nsteps = 70\nbatch = 2\nlearning_rate = 0.01")
    flags = ["--speaker=all", "--from-scratch", "--language=uk", f"--config={tmp_path / 'x.toml'}"]
    assert not main(["finetune", str(corpus), "-o", str(tmp_path / "out"), *flags])
    figures = json.loads((tmp_path / "out/training/run.json").read_text())["figures"]["Voice"]
    for name in ("length loss", "melody loss", "codes loss", "vector loss"):
        assert figures["after"][name] < 0.7 * figures["before"][name], name
    assert "Voice word error 100% (22/22) 5% (1/22)" in " ".join(capsys.readouterr().out.split())
    phraser = NativeVoice(load_voice(tmp_path / "out").planner)
    slow, quick = (len(phraser.render(text).plan) for text in ("aaaaaaö", "ччччччö"))
    assert slow > quick + 2


@pytest.mark.parametrize(
    ("language", "said", "heard", "errors"),
    [
        ("en", "It costs twenty five dollars.", "It costs $25.", 0),
        ("en", "It costs twenty five dollars.", "It costs $29.", 1),
        ("de", "Es sind zwölf Grad.", "Es sind 12°.", 0),
    ],
)
def test_a_number_in_digits_is_no_word_error(language, said, heard, errors):
    assert word_errors([said], [heard], language)["word errors"] == errors


def test_a_child_keeps_the_symbols_that_its_parent_knew():
    parent, child = (VoiceModel(replace(CONFIG, symbols=symbols)) for symbols in ("abc", "xca"))
    trainer._inherit(child, parent)
    assert torch.equal(child.planner.symbols.weight[[3, 2]], parent.planner.symbols.weight[[1, 3]])


def test_two_speakers_keep_their_own_pace_and_a_child_of_one_is_in_format_1(
    corpus, tmp_path, monkeypatch
):
    monkeypatch.setattr("duplexlm.train.finetune.VoiceConfig", SmallVoice)
    monkeypatch.setattr(Preparer, "transcribe", lambda *_: "")
    audio, words = (
        soundfile.read(corpus / "call.wav")[0],
        json.loads((corpus / "call.json").read_text()),
    )
    for name, pace in (("ann", 1), ("bo", 0.6)):
        (folder := tmp_path / "calls" / name).mkdir(parents=True)
        soundfile.write(folder / "call.wav", audio, round(24_000 * pace))
        timed = [[w, [a / pace, b / pace], who] for w, (a, b), who in words["alignments"]]
        (folder / "call.json").write_text(json.dumps({"alignments": timed}))
    (tmp_path / "x.toml").write_text("[voice]\nsteps = 40\nbatch = 4\nlearning_rate = 0.01")
    common = [
        "finetune",
        str(tmp_path / "calls"),
        "--language=uk",
        f"--config={tmp_path / 'x.toml'}",
    ]
    two, one = tmp_path / "two", tmp_path / "one"
    assert not main([*common, f"-o{two}", "--speaker=ann", "--speaker=bo", "--from-scratch"])
    voice = NativeVoice(load_voice(two).planner)
    quick, slow = (len(voice.as_speaker(name).render("aeчö aeчö").plan) for name in ("ann", "bo"))
    assert slow > 1.3 * quick
    assert not main([*common, f"-o{one}", f"--model={two}", "--speaker=bo", "--steps=1"])
    saved = [json.loads((folder / "voice.json").read_text()) for folder in (two, one)]
    assert [(s["format_version"], s["voice"].get("speakers")) for s in saved] == [
        (2, ["ann", "bo"]),
        (1, None),
    ]
