"""What a model knows of English words carries over, by the multilingual encoder."""

import numpy as np
import pytest
import torch

from duplexlm._language import read_words, shipped_words
from duplexlm.addressee.completion import Completion
from duplexlm.addressee.files import has_classifier
from duplexlm.addressee.reader import TurnReader
from duplexlm.model.features import joint_meaning, word_features
from duplexlm.model.moves import Move
from duplexlm.model.source import locate
from duplexlm.released.off_axis import load_off_axis_detector
from duplexlm.runtime.exported import exported_listener
from duplexlm.runtime.networks import load_listener
from duplexlm.train.dataset import TextDataset
from duplexlm.train.exchanges import Exchange
from duplexlm.train.floor import Floor
from duplexlm.train.new_language import translated, turns_of
from duplexlm.train.prepared import Labels
from duplexlm.train.transcripts import AGENT, USER, Word


@pytest.fixture(scope="module")
def german():
    return TurnReader(locate("mini-de")), load_listener(locate("mini-de"))


@pytest.mark.parametrize(
    ("text", "move"),
    [
        ("Wie hoch ist der Kilimandscharo?", None),
        ("Danke, und wann fährt der nächste Bus?", None),
        ("Könntest du etwas langsamer sprechen?", Move.SLOWER),  # It was taught that in English.
        ("Could you say that again?", Move.REPEAT),
        ("Pouvez-vous répéter, s'il vous plaît ?", Move.REPEAT),  # It has seen no French.
        ("Merci beaucoup.", Move.REPLY),
    ],
)
def test_mini_de_goes_by_what_the_words_mean(german, text, move):
    reader, listener = german
    words = word_features(text, meaning=reader.meaning(text))
    assert (None if listener.would_delegate(words) else listener.choose_move(words)) == move


def test_words_without_a_meaning_are_still_read(german):
    """Typed ones have none, and nor have those of a `TurnDetector`."""
    _, listener = german
    assert listener.would_delegate(word_features("Wie hoch ist der Kilimandscharo?"))
    assert listener.choose_move(word_features("Stopp.", "overlap")) == Move.STOP


@pytest.mark.parametrize(
    ("agent", "user", "completion"),
    [
        ("Möchten Sie das?", "Ja.", Completion.FINISHED),
        ("", "Ich hätte gern einen Tisch für", Completion.UNFINISHED),
        ("", "Moment, ich schaue mal nach.", Completion.HOLD),
        ("Wie lautet Ihre Telefonnummer?", "415", Completion.DICTATING),
        ("Welches Zimmer?", "415", Completion.FINISHED),
        ("What is your phone number?", "415", Completion.DICTATING),
        ("Donaudampfschifffahrtsgesellschaft " * 14, "Ich fahre nach", Completion.UNFINISHED),
    ],
)
def test_mini_de_reads_how_a_turn_ends(german, agent, user, completion):
    assert np.argmax(german[0].completion(agent, user)[: len(Completion)]) == completion


def test_the_exported_listener_reads_meanings_as_its_definition_does(german):
    (reader, defined), exported = german, exported_listener(locate("mini-de"))
    words = word_features("Noch einmal.", meaning=reader.meaning("Noch einmal."))
    for one, other in zip(exported.outputs(words), defined.outputs(words), strict=True):
        np.testing.assert_allclose(one, other, atol=1e-4)
    assert not np.allclose(exported.vector(words), exported.vector(word_features("Noch einmal.")))


def test_a_completion_head_alone_is_no_addressee_classifier(german):
    folder = locate("mini-de")
    assert not has_classifier(folder) and not load_off_axis_detector(folder)
    assert german[0].sentences("Warte kurz.") == ()


def test_small_talk_gets_the_new_languages_replies():
    english, french = (read_words(shipped_words(code)) for code in ("en", "fr"))
    hello = Exchange(user="hi", agent=english.small_talk["hello"]["agent"][0])
    kept = [Exchange(user="why", delegate=True), Exchange(user="stop", agent="<stop>")]
    carried = translated(
        [hello, Exchange(user="x", agent="Words of its own."), *kept], english, french
    )
    assert carried == [*kept, Exchange(user="hi", agent="Bonjour ! Comment puis-je vous aider ?")]


def test_turns_with_unknown_words_or_that_were_cut_off_teach_no_ending():
    said = [
        ("Hallo?", USER),
        ("Guten Tag.", AGENT),
        ("", USER),
        ("Ich wollte", AGENT),
        ("ja", USER),
    ]
    words = [Word(text, n, n + 0.5, speaker) for n, (text, speaker) in enumerate(said)]
    spans = [(n, n + 0.5) for n in range(5)]
    labels = Labels(words, {}, Floor(spans[::2], [], spans[1::2], []), [])
    assert turns_of([labels]) == [("", "Hallo?"), ("Hallo?", "Guten Tag."), ("Ich wollte", "ja")]


def test_texts_come_with_their_meaning_their_hashes_or_both():
    asked, opener = Exchange(user="wie spät ist es"), Exchange(kind="opener", agent="Gut.")
    texts = TextDataset([asked], {asked.user: torch.ones(3)})
    hashes, meanings = texts.features(list(zip([asked] * 200 + [opener], range(201), strict=True)))
    is_true = (hashes[:200] == torch.tensor(asked.features.hashes)).all(1).tolist()
    assert set(zip(is_true, meanings[:200].any(1).tolist(), strict=True)) == {
        (True, True), (True, False), (False, True),
    }  # fmt: skip
    assert hashes[:200, -1].unique().tolist() == [asked.features.hashes[-1]]  # the context
    assert not meanings[200].any()


def test_a_turn_of_several_utterances_means_mostly_what_its_longest_does():
    parts = [("Hi.", (1.0, 0.0)), ("Why?", (0.0, 1.0)), ("", ())]
    assert joint_meaning(parts) == pytest.approx((0.6, 0.8))
    assert joint_meaning([*parts, ("typed", ())]) == ()
