"""What differs from one language to the next, outside the voices."""

import regex
from babel import Locale, UnknownLocaleError

from duplexlm import _defaults
from duplexlm._errors import DuplexError

# A letter of a script that puts no spaces between words.
UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]"
_UNSPACED_LANGUAGES = ("ja", "zh", "yue", "th", "lo", "km", "my", "bo")
# From their model cards. Other LLMs are taken on trust.
_LLM_LANGUAGES = {
    "HuggingFaceTB/SmolLM2-": ["en"],
    "ibm-granite/granite-4.0-": "en de es fr ja pt ar cs it ko nl zh".split(),  # noqa: SIM905
}
_PHRASES = {
    "de": {
        "Sorry, I could not get an answer.": "Leider habe ich keine Antwort bekommen.",
        "Sorry, I lost the rest of that answer.": "Leider fehlt mir der Rest der Antwort.",
        "Sorry, I have no language model to ask.": "Leider kann ich kein Sprachmodell fragen.",
        "I have not said anything yet.": "Ich habe noch nichts gesagt.",
        "Are you still there?": "Sind Sie noch da?",
        "I will hang up now. Goodbye.": "Ich lege jetzt auf. Auf Wiederhören.",
    },
}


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


def translated(phrase: str, language: str) -> str:
    """One of the few fixed phrases. It stays English where there is no translation."""
    return _PHRASES.get(language, {}).get(phrase, phrase)
