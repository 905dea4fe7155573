import random

import numpy as np
import pytest

from duplexlm.model.monologue import frame_of
from duplexlm.model.source import locate
from duplexlm.tts.lexicon import lexicon
from duplexlm.tts.native.config import VoiceConfig
from duplexlm.tts.native.files import read_voice_config
from duplexlm.tts.native.phrasing import NativeVoice
from duplexlm.tts.native.spelling import Speller
from duplexlm.tts.native.voice import load_planner

ODD_WORDS = ["a", "the", "I,", "x" * 48, "$1,200.50", "—", "🙂", "Ng", "naïve", "(so)", "...",
             "日本", "C++", "'", "no.", "9" * 30, "Dr.", "\u200b", "O'Neil?!", "a-b-c"]  # fmt: skip


@pytest.fixture(scope="module")
def voice():
    return NativeVoice(load_planner(locate("mini")))


@pytest.mark.parametrize("seed", range(30))
def test_every_word_gets_a_frame_in_order_and_the_length_is_bounded(voice, seed):
    rng = random.Random(seed)
    before, text, after = (" ".join(rng.choices(ODD_WORDS, k=rng.randint(n, 4))) for n in (0, 1, 0))
    planned = voice.render(f"{text} go" if seed % 2 else f"go {text}", seed, before, after)
    frames = [frame_of(start) for _, start in planned.words]
    assert len(frames) == len(text.split()) + 1
    assert frames == sorted(frames)
    assert 0 <= frames[0] <= frames[-1] < len(planned.plan) < 8 * len(text) + 20
    assert np.isfinite(planned.plan).all()


@pytest.mark.parametrize("text", ["", "...", "— 🙂 !?", "\u200b"])
def test_nothing_to_pronounce_takes_no_time(voice, text):
    assert len(voice.render(text).plan) == 0


def test_words_run_on_only_if_more_are_known(voice):
    runs_on, waits = (voice.render("over the", after=after).plan for after in ("hill", ""))
    assert len(runs_on) + 2 <= len(waits)


@pytest.mark.parametrize(
    ("language", "words", "units"),
    [
        ("de", ["Größe", "12?"], "g|r|o\u0308|s|s|e| |z|w|o\u0308|l|f|?"),
        ("ja", ["はい", "。", "ね、"], "は|い|.|ね|,"),
        ("xx", ["a-b", "7!"], "a| |b| |7|!"),
    ],
)
def test_letters_need_no_dictionary(language, words, units):
    spelled = Speller(VoiceConfig(language=language)).spell(words)
    assert "|".join(unit for word in spelled for unit in word) == units


@pytest.mark.parametrize("name", ["mini", "mini-de"])
def test_a_shipped_voice_loses_no_sound_of_its_lexicon(name):
    config = read_voice_config(locate(name))
    sounds = (s for s in lexicon(config.language).symbols() | {*"gry"} if s.isalpha())
    speller, marks = Speller(config), "ˈˌːʲʰ"
    assert [s for s in sounds if s not in marks and not speller._units(s)] == []


def test_a_voice_without_its_last_sound_ends_loch_as_lock():
    assert Speller(read_voice_config(locate("mini"))).spell(["loch"])[0][-2:] == ["k", " "]


def test_a_letter_that_the_corpus_lacked_is_read_as_its_nearest():
    speller = Speller(VoiceConfig(language="de", symbols=" ,.?!aelo"))
    assert speller.spell(["Łaø", "ж"]) == [["l", "a", "o", " "], []]
