"""Keep the part of streaming Markdown that can be read aloud."""

import html
import re

import regex

# What lies between an opening and its closing is not speech.
_HIDDEN = {"```": "```", "~~~": "~~~", "<!--": "-->", "![": ")", "](": ")"} | {
    f"<{tag}>": f"</{tag}>"
    for tag in ("think", "thinking", "thought", "reasoning", "reflection", "tool_call", "pre")
}
_OPENING = re.compile("|".join(map(re.escape, _HIDDEN)), re.IGNORECASE)
_LONGEST_MARK = 12
_LONGEST_WORD = 400
_LINE_MARKER = re.compile(r"#{1,6}|[-*+•>|]|>+|\d{1,2}[.)]|\[[ xX]?\]")
_UNSPACED_MARK = re.compile("[。！？、，；：]")  # Nothing else shows where such text can be cut.
_RULE = re.compile(r"[-=_*|:]{3,}")
_TAG = r"</?[A-Za-z][\w-]*(?: [^<>\n]{0,120})?/?>|<\|[\w]+\|>"
_UNFINISHED_TAG = re.compile(r"<[A-Za-z][\w-]* [^<>\n]{0,120}$")
_EMOJI = regex.compile(
    r"(?![©®™])[\p{Extended_Pictographic}\p{Regional_Indicator}\p{Emoji_Modifier}\ufe0f\u20e3]\u200d?"
    r"|[\p{Cc}\p{Cs}\u200b\ufeff\ufffd]"
)
_REWRITES = [
    (r"(?:https?://|www\.)(?:www\.)?([\w.-]*\w)\S*?([.,;:!?)]*)$", r"\1\2"),  # Say the site only.
    (r"\\frac\{(\w+)\}\{(\w+)\}", r"\1/\2"),
    (r"\\(?:times|cdot)\b", "×"),
    (r"\\div\b", "÷"),
    (r"^\$\$?(?![\d.])|(?<=[^\d$])\$\$?(?=\W*$)|\\[a-z]*\{|\\[()\[\]]|\\(?=[$%_*#])|[{}]", ""),
    (r"(?<=\d)\*(?=\d)", "×"),
    (r"\[\^?\d+\]|[*`\[\]]|~~|^_+|_+(?=\W*$)|^[:;]-?[()DP]$", ""),
    (r"\|", ","),
]


class Prose:
    """Any way of cutting the same text into pieces gives the same words."""

    def __init__(self) -> None:
        self._raw = self._shown = ""
        self._closing: str | None = None
        self._last_word = ""  # on this line

    def add(self, text: str, last: bool = False) -> str:
        """The words that `text` completes, each followed by a space."""
        self._shown += _UNSPACED_MARK.sub(r"\g<0> ", self._without_hidden(self._raw + text, last))
        whole = len(self._shown) if last else _whole_words(self._shown)
        ready, self._shown = re.sub(_TAG, "", self._shown[:whole]), self._shown[whole:]
        return "".join(map(self._word, re.findall(r"\n|\S+", ready)))

    def _without_hidden(self, raw: str, last: bool) -> str:
        shown = ""
        while True:
            if self._closing:
                if not (end := re.search(re.escape(self._closing), raw, re.IGNORECASE)):
                    self._raw = raw[-_LONGEST_MARK:]
                    return shown
                raw, self._closing = raw[end.end() :], None
            if not (start := _OPENING.search(raw)):
                break
            shown += raw[: start.start()]
            raw, self._closing = raw[start.end() :], _HIDDEN[start[0].lower()]
        tails = (raw[-n:] for n in range(min(len(raw), _LONGEST_MARK) * (not last), 0, -1))
        self._raw = next((t for t in tails if any(o.startswith(t.lower()) for o in _HIDDEN)), "")
        return shown + raw[: len(raw) - len(self._raw)]

    def _word(self, word: str) -> str:
        if word == "\n":  # A heading or an item ends like a sentence.
            unfinished = self._last_word and not re.search(r"[.!?:;,]\W*$", self._last_word)
            self._last_word = ""
            return ". " if unfinished else ""
        if _RULE.fullmatch(word) or (not self._last_word and _LINE_MARKER.fullmatch(word)):
            return ""
        if word == "*" and self._last_word[-1:].isdigit():
            word = "×"
        word = _EMOJI.sub("", html.unescape(word) if word.endswith(";") else word)
        for pattern, replacement in _REWRITES:
            word = re.sub(pattern, replacement, word)
        if not word.strip():
            return ""
        self._last_word = word
        return f"{word} "


def _whole_words(text: str) -> int:
    """How much of the text can no longer change."""
    if tag := _UNFINISHED_TAG.search(text):
        text = text[: tag.start()]
    text = re.sub(_TAG, lambda match: "x" * len(match[0]), text)
    length = len(text) - len(re.split(r"\s", text)[-1])
    return len(text) if len(text) - length > _LONGEST_WORD else length
