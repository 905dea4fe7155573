"""What differs from one language to the next, outside the voices."""

import tomllib
import unicodedata
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import regex
from babel import Locale, UnknownLocaleError

from duplexlm import _defaults
from duplexlm._errors import DuplexError, gist

# A letter of a script that puts no spaces between words.
UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]"
_UNSPACED_LANGUAGES = ("ja", "zh", "yue", "th", "lo", "km", "my", "bo")
# From their model cards. Other LLMs are taken on trust.
_LLM_LANGUAGES = {
    "HuggingFaceTB/SmolLM2-": ["en"],
    "ibm-granite/granite-4.0-": "en de es fr ja pt ar cs it ko nl zh".split(),  # noqa: SIM905
}
WORDS_FILE = "words.toml"  # in a checkpoint, where it replaces the shipped file
_FORMAT_VERSION = 1


@dataclass(frozen=True, kw_only=True)
class OwnWords:
    """What a model says by itself in one language. `languages/en.toml` explains each key."""

    openers: list[str] = field(default_factory=list)
    backchannels: list[str] = field(default_factory=list)
    lead_ins: list[str] = field(default_factory=list)
    fillers: list[str] = field(default_factory=list)
    acknowledgements: list[str] = field(default_factory=list)
    answers: list[str] = field(default_factory=list)
    holds: list[str] = field(default_factory=list)
    trailing_words: list[str] = field(default_factory=list)
    fixed: dict[str, str] = field(default_factory=dict)
    small_talk: dict[str, dict[str, list[str]]] = field(default_factory=dict)


class Language(str):
    """A language's code, which carries the fixed sentences of the checkpoint that speaks it."""

    fixed: dict[str, str]


def shipped_words(language: str) -> Path:
    """It need not exist."""
    return Path(__file__).with_name("languages") / f"{language}.toml"


def read_words(path: Path) -> OwnWords:
    try:
        # Users' words are matched as the recogniser spells them.
        content = unicodedata.normalize("NFC", path.read_text(encoding="utf-8-sig"))
        if not (saved := tomllib.loads(content.replace("\xa0", " "))):
            raise ValueError("it is empty")
        if saved.pop("format_version", 1) != _FORMAT_VERSION:
            raise ValueError(f"this duplexlm reads only format_version = {_FORMAT_VERSION}")
        fixed, talk = saved.get("fixed", {}), saved.get("small_talk", {})
        lists = {k: v for k, v in saved.items() if k not in ("fixed", "small_talk")}
        unknown = lists.keys() - vars(OwnWords()).keys()
        if path != shipped_words("en"):
            unknown |= fixed.keys() - _fixed("en")
        if unknown:
            raise ValueError(f"unknown key {min(unknown)!r}")
        lists |= {f"fixed.{key}": [text] for key, text in fixed.items()}
        for kind, sides in talk.items():
            lists |= {f"small_talk.{kind}.{side}": sides.get(side) for side in ("user", "agent")}
        for name, texts in lists.items():
            is_list = isinstance(texts, list) and texts
            if not is_list or not all(isinstance(text, str) and text.strip() for text in texts):
                raise ValueError(f"`{name}` is empty, or of another type than in the English file")
    except (OSError, ValueError, AttributeError) as error:
        raise DuplexError(
            f"{path}: not a language's words ({gist(error)}). "
            f"Translate a copy of {shipped_words('en')}, and save it as UTF-8."
        ) from error
    return OwnWords(**saved)


def language_of(code: str, checkpoint: Path | None) -> Language:
    language, own = Language(code), checkpoint and checkpoint / WORDS_FILE
    language.fixed = read_words(own).fixed if own and own.exists() else {}
    return language


def fixed_phrase(key: str, language: str) -> str:
    """A sentence under `[fixed]`. It stays English where there is no translation."""
    own = language.fixed if isinstance(language, Language) else {}
    return (_fixed("en") | _fixed(language) | own)[key]


@cache
def _fixed(language: str) -> dict[str, str]:
    return read_words(path).fixed if (path := shipped_words(language)).exists() else {}


def code_of(text: str) -> str:
    """`de`, also for `de-AT`."""
    try:
        return Locale.parse(text.replace("-", "_")).language
    except (ValueError, UnknownLocaleError) as error:
        raise DuplexError(f"unknown language '{text}'. Give its code, such as de or ja.") from error


def name_of(language: str) -> str:
    return Locale("en").languages.get(language, language)


def has_spaces(language: str) -> bool:
    return language not in _UNSPACED_LANGUAGES


def joined(words: list[str]) -> str:
    return regex.sub(rf"(?<={UNSPACED}\p{{P}}?) (?={UNSPACED})", "", " ".join(words))


def default_llm(language: str) -> str:
    return _defaults.LLM if language == "en" else _defaults.MULTILINGUAL_LLM


def llm_lacks(llm: str, language: str) -> bool:
    return any(llm.startswith(n) and language not in known for n, known in _LLM_LANGUAGES.items())
