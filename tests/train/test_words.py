import pickle

import pytest

from duplexlm import DuplexError
from duplexlm._language import fixed_phrase, language_of, read_words, shipped_words
from duplexlm.model.moves import Move
from duplexlm.train.exchanges import Exchange, exchanges_of, replayable, stock_phrases, with_replay

ENGLISH = shipped_words("en")


@pytest.mark.parametrize("path", sorted(ENGLISH.parent.glob("*.toml")), ids=lambda path: path.stem)
def test_each_shipped_language_is_complete(path):
    words = read_words(path)
    assert all(vars(words).values()) and words.fixed.keys() == read_words(ENGLISH).fixed.keys()
    exchanges = exchanges_of(words)
    assert stock_phrases(exchanges)["lead-in"] == words.lead_ins
    assert {Move.STOP, Move.REPEAT, Move.RESUME} < {each.agent for each in exchanges}


def test_a_checkpoints_sentences_win_over_the_languages_and_those_over_english(tmp_path):
    (tmp_path / "words.toml").write_text('[fixed]\nno_answer = "Nix."')
    language = pickle.loads(pickle.dumps(language_of("de", tmp_path)))  # as the worker gets it
    assert (language, fixed_phrase("no_answer", language)) == ("de", "Nix.")
    assert fixed_phrase("still_there", language) == "Sind Sie noch da?"
    assert fixed_phrase("still_there", language_of("cy", None)) == "Are you still there?"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('opener = ["Ja."]', "unknown key 'opener'"),
        ('openers = "Ja."', "`openers` is empty, or of another type"),
        ('fillers = [" "]', "`fillers` is empty"),
        ('[fixed]\nsorry = "Oh."', "unknown key 'sorry'"),
        ('[small_talk.stop]\nuser = ["halt"]', "`small_talk.stop.agent` is empty"),
        ("format_version = 2", "reads only format_version = 1"),
        ("", "it is empty"),
        ('openers = ["Ja."', "not a language's words"),
    ],
)
def test_a_mistyped_file_is_named(tmp_path, text, cause):
    (tmp_path / "x.toml").write_text(text)
    with pytest.raises(DuplexError, match=cause):
        read_words(tmp_path / "x.toml")


def test_words_are_spelled_as_the_recogniser_does(tmp_path):
    (tmp_path / "x.toml").write_text('holds = ["ho\u0308r\xa0mal"]', "utf-8-sig")
    assert read_words(tmp_path / "x.toml").holds == ["hör mal"]


def test_the_old_language_is_replayed_but_never_spoken():
    old = [
        Exchange(user="thanks", agent="You are welcome."),
        Exchange(kind="opener", agent="Okay."),
        Exchange(user="was", delegate=True),
        *(Exchange(user=f"what is {n}", delegate=True) for n in range(8)),
        Exchange(kind="unfinished", user="and the"),
    ]
    own = [Exchange(user="was", agent=Move.REPEAT), Exchange(user="danke", agent="Gern.")]
    assert with_replay(own, replayable(old)) == own * 4 + old[3:]
