import json
from dataclasses import replace

import numpy as np
import pytest
import soundfile
import torch

from duplexlm import DuplexError
from duplexlm.codec.weights import load_encoder
from duplexlm.native.config import VoiceConfig
from duplexlm.native.phrasing import Phraser
from duplexlm.native.spelling import Speller
from duplexlm.native.voice import load_voice
from duplexlm.train.voice import trainer
from duplexlm.train.voice.acoustics import pitch_octaves
from duplexlm.train.voice.aligner import Aligner, script_of
from duplexlm.train.voice.utterances import Utterances

CPU = torch.device("cpu")
CONFIG = VoiceConfig(language="xx", unit_width=64, plan_width=64, depth_width=64)
SETTINGS = trainer.VoiceSettings(steps=4, batch=2, save_every=2)
# A language of four hums, each of its own pitch and length.
HUMS = {"a": (140, 16), "e": (200, 8), "ö": (280, 12), "ч": (390, 6)}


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
    return Utterances(CPU, bfloat16=False).of(corpus / "call.wav")


def train(corpus, out, settings=SETTINGS, config=CONFIG, parent=None):
    trainer.train_voice(corpus, out, config, settings, CPU, parent=parent)
    return load_voice(out)


def test_pitch_is_found_and_drawn_through_silence():
    audio = torch.tensor(np.concatenate([hum("a"), np.zeros(2400), hum("e")])).float()
    hertz = 2 ** pitch_octaves(audio)
    assert hertz[[8, 30]].tolist() == pytest.approx([140, 200], rel=0.02)
    assert 150 < hertz[21] < 190


def test_the_aligner_finds_each_letter_and_the_unmarked_pause(utterances):
    assert [len(utterance.words) for utterance in utterances] == [13, 9]
    scripts = [script_of(utterance, Speller(CONFIG)) for utterance in utterances]
    units, steps = Aligner(scripts).align(scripts[0])
    for letter in "aeч":
        found = [n for unit, n in zip(units, steps.tolist(), strict=True) if unit == letter]
        assert np.median(found) == pytest.approx(HUMS[letter][1], abs=2)
    assert [n for n, unit in enumerate(units) if unit == ","] == [25]


@pytest.mark.parametrize("phase", range(4))
def test_each_phase_has_the_codes_of_the_audio_from_there_on(corpus, utterances, phase):
    start = 6_000 + 480 * phase
    audio = soundfile.read(corpus / "call.wav", dtype="float32")[0][start : start + 20 * 1920, 0]
    (codes, _), _ = load_encoder().step(torch.tensor(audio)[None])
    same = (utterances[0].codes[phase::4][:20, :2] == codes[0, :, :2]).float().mean()
    assert same == 1 if phase < 2 else same > 0.6  # The later two have heard 40 ms more.


def test_a_new_language_is_learned_from_its_letters(corpus, tmp_path, monkeypatch):
    losses, score = [], trainer.voice_losses
    monkeypatch.setattr(trainer, "voice_losses", lambda *x: losses.append(score(*x)) or losses[-1])
    voice = train(corpus, tmp_path, replace(SETTINGS, steps=70, save_every=70, learning_rate=0.01))
    for name in losses[0]:
        assert losses[-1][name] < 0.7 * losses[0][name], name
    slow, quick = (len(Phraser(voice.planner).render(text).plan) for text in ("aaaaaaö", "ччччччö"))
    assert slow > quick + 2


def test_a_resumed_run_equals_an_unbroken_one(corpus, tmp_path, monkeypatch):
    whole, score, steps = train(corpus, tmp_path / "whole"), trainer.voice_losses, iter(range(3))
    with monkeypatch.context() as patch, pytest.raises(StopIteration):
        patch.setattr(trainer, "voice_losses", lambda *x: (next(steps), score(*x))[1])
        train(corpus, tmp_path / "broken")
    resumed = train(corpus, tmp_path / "broken")
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), atol=0, rtol=0)


def test_a_child_keeps_its_parents_symbols_and_no_voice_is_overwritten(corpus, tmp_path):
    parent = train(corpus, tmp_path)
    child = train(
        corpus, tmp_path / "child", replace(SETTINGS, learning_rate=1e-4, seed=1), parent=parent
    )
    change = child.planner.symbols.weight - parent.planner.symbols.weight
    assert change.abs().max() < 0.01
    (tmp_path / "voice-resume.safetensors").unlink()
    with pytest.raises(DuplexError, match="already holds a voice"):
        train(corpus, tmp_path)


def test_a_corpus_with_a_silent_agent_is_refused(corpus, tmp_path):
    soundfile.write(tmp_path / "call.wav", np.zeros((24_000, 2)), 24_000)
    (tmp_path / "call.json").write_text(
        '{"alignments": [["a", [0.2, 0.6], "SPEAKER_MAIN"], ["e", [7, 8], "SPEAKER_MAIN"]]}'
    )
    with pytest.raises(DuplexError, match="no speech to learn"):
        train(tmp_path, tmp_path / "out")
