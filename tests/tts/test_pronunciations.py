import pytest

from duplexlm import DuplexError
from duplexlm.tts.phonemes import phonemizer_for
from duplexlm.tts.pronunciation import Pronouncer, read_pronunciations

PHONEMIZE = phonemizer_for("en-us")
FILE = """[words]
nguyen = "win"
SQL = "sequel"
"Node.js" = "node J S"
"Château Lafite" = "shatto lafeet"
Siobhan = "/ʃɪ'vɔ:n/"
"""


def sounds(text, pronunciations):
    said = Pronouncer("en", PHONEMIZE, pronunciations).pronounce(text.split())
    return [phonemes for _, phonemes in said]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_each_entry_replaces_its_own_words(tmp_path, encoding, newline):
    (tmp_path / "words.toml").write_text(FILE, encoding, newline=newline)
    own = read_pronunciations(tmp_path / "words.toml")
    said = sounds("NGUYEN, SQL Node.js Cha\u0302teau Lafite Siobhan's SQLite", own)
    respelled = ["win", "sequel", "node J S", "shatto", "lafeet"]
    assert said == [*map(PHONEMIZE, respelled), "ʃɪvˈɔːnz", PHONEMIZE("SQLite")]


def test_an_entry_with_capitals_leaves_the_ordinary_word_alone():
    assert sounds("US us", {"US": "States"}) == [PHONEMIZE("States"), PHONEMIZE("us")]


def test_an_entry_overrules_a_homograph_and_a_number():
    assert sounds("we live 007", {"live": "/lˈaɪv/", "007": "bond"})[1:] == ["lˈaɪv", "bˈɑːnd"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("Nguyen win", "line 1"),
        ('Nguyen = "win"', "one table"),
        ('[words]\nNode.js = "node"', "quotes"),
        ('[words]\nNguyen = ""', "nothing to say"),
        ("format_version = 2", "format is 2"),
        ("#" * 200_001, "over 200 kB"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_file_is_named_with_its_fault(tmp_path, content, cause):
    (tmp_path / "words.toml").write_text(content)
    with pytest.raises(DuplexError, match=rf"words\.toml: .*{cause}"):
        read_pronunciations(tmp_path / "words.toml")


@pytest.mark.parametrize(("phonemize", "cause"), [(PHONEMIZE, "no sound `ǂ`"), (None, "letters")])
def test_phonemes_that_the_voice_cannot_say_are_refused(phonemize, cause):
    with pytest.raises(DuplexError, match=cause):
        Pronouncer("en", phonemize, {"Khoe": "/ǂoʊ/"})
