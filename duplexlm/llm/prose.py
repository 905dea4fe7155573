"""Keep the part of streaming Markdown that can be read aloud.

The text is read a character at a time, so the way it was cut into chunks cannot matter. Each word
is parsed once it is whole, or with the rest of a link, tag or code span that it opens.
"""

import re
from typing import Literal

import regex
from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token

# "first": each reply begins with reasoning, whose opening marker was in the server's prompt.
Reasoning = Literal["marked", "first"]

_TAGS = "think thinking thought reasoning reflection scratchpad seed:think mm:think"
_REASONING = {f"<{tag}>": f"</{tag}>" for tag in _TAGS.split()} | {
    "<THINK>": "</THINK>",
    "[THINK]": "[/THINK]",  # Mistral
    "◁think▷": "◁/think▷",  # Kimi
    "<|START_THINKING|>": "<|END_THINKING|>",  # Cohere
    "<|begin_of_thought|>": "<|end_of_thought|>",
    "<|channel>thought": "<channel|>",  # Gemma
    "<|channel|>analysis": "<|channel|>final",  # gpt-oss
}
_HIDDEN = _REASONING | {"<tool_call>": "</tool_call>", "<pre>": "</pre>", "<!--": "-->"}
_OPENINGS = tuple(_HIDDEN)
_CLOSINGS = (*_REASONING.values(), "assistantfinal")  # gpt-oss, without its special tokens
_ONLY_CLOSED = (
    "The LLM's reasoning was read aloud, since only its end was marked. Give --llm-reasoning "
    'first, or llm_reasoning="first".'
)
_LONGEST_WORD, _LONGEST_SPAN = 400, 300
_UNSPACED_MARKS = "。！？、，；："  # Nothing else shows where such text can be cut.
_OPEN_SPAN = re.compile(r"\[[^\]]*$|\]\([^)]*$|<[A-Za-z][^>]*$")
# Any other name, such as <Enter>, is a word.
_MARKUP = re.compile(
    r"</|<[^>]*(=[\"']|/>)|<(a|b|i|u|s|p|em|strong|mark|small|su[bp]|code|kbd|span|div|[bh]r|h\d"
    r"|[uo]l|li|table|t[rdh]|thead|tbody|blockquote|details|summary|speak|answer|response|final)>"
)
_BREAK = re.compile(r"</?([bh]r|p|li|div|t[rdh]|h\d)\b")
# What chat models write that is not Markdown: special tokens and TeX.
_BEFORE_PARSING = [
    (r"<\|start\|>assistant|<\|\w+\|>", " "),
    (r"\\[dt]?frac\{([^{}]+)\}\{([^{}]+)\}", r"\1/\2"),
    (r"\\(?:times|cdot)(?![a-z])", "×"),
    (r"\\div(?![a-z])", "÷"),
    (r"\\sqrt\{", "√"),
    (r"\\(?:text\w*|math\w*|boxed)\{|\\[()\[\]]", ""),
    (r"\[\^\w+\]|(?<=[.,!?])(?:\[\d+\])+(?!\()", ""),  # footnotes
]
_IN_A_WORD = [
    # Of a URL, say the site, and a path if it is short.
    (r"(?:https?://|www\.)(?:www\.)?([\w.-]*\w(?:/[\w/-]{0,29}\w)?)/?([.,;:!?)]*)$", r"\1\2"),
    (r"(?:https?://|www\.)(?:www\.)?([\w.-]*\w)\S*?([.,;:!?)]*)$", r"\1\2"),
    (r"^\$\$?(?![\d.])|(?<=[^\d$])\$\$?(?=\W*$)|[{}`]", ""),
    (r"^[-=_*|:]{3,}$|^[:;]-?[()DP]$|^•$", ""),  # a table's rule, a smiley, a bullet
    (r"\](?=\W*$)", ""),
    (r"[\[\]]", " "),
    (r"\|", ","),
]
_EMOJI = regex.compile(
    r"(?![©®™])[\p{Extended_Pictographic}\p{Regional_Indicator}\p{Emoji_Modifier}\ufe0f\u20e3]\u200d?"
    r"|[\p{Cc}\p{Cs}\u200b\ufeff\ufffd]"
)


def _emphasis(state: StateInline, silent: bool) -> bool:
    """In place of the parser's rule, which needs both ends of a phrase, and reads 2*3*4 as 234."""
    mark, start = state.src[state.pos], state.pos
    if silent or mark not in "*_~":
        return False
    run = state.scanDelims(start, mark != "_")
    state.pos += run.length
    if mark == "*" and re.match(r"[\d)]\*+[\d(]", state.src[max(0, start - 1) : state.pos + 1]):
        state.pending += "×" if run.length == 1 else "^"
    elif not (run.can_open or run.can_close) or (mark, run.length) == ("~", 1):
        state.pending += mark * run.length
    elif run.can_open and run.can_close and run.length == 1 and state.src[start - 1].isalnum():
        state.pending += "×"
    return True


# Lines are parsed one by one, so an indented one is an item, and a tag does not open a block.
_PARSER = MarkdownIt().disable(["code", "html_block", "reference"])
_PARSER.inline.ruler.at("emphasis", _emphasis)


class Prose:
    """`notice` says so if something was spoken or left out that perhaps should not have been."""

    def __init__(self, reasoning: Reasoning = "marked") -> None:
        self.notice = ""
        self._pending = self._hidden = self._opening = ""
        self._closings: tuple[str, ...] = _CLOSINGS if reasoning == "first" else ()
        self._last_word = ""  # on this line

    def add(self, text: str, last: bool = False) -> str:
        """The words that `text` completes, each followed by a space."""
        words = "".join(map(self._read, text))
        if last and self._closings and not self._opening:  # It did not reason after all.
            held, self._hidden, self._closings = self._hidden, "", ()
            return words + self.add(held, last)
        if last and self._closings and self._hidden.strip():
            self.notice = f"The LLM never closed its {self._opening}, so the rest was not spoken."
        return words + (self._flush() if last else "")

    def _read(self, character: str) -> str:
        if self._closings:
            self._hidden += character
            if self._hidden.endswith(self._closings):
                self._hidden, self._closings = "", ()
            return ""
        if character == "\n":
            return self._end_line()
        self._pending += character
        if self._pending.endswith(_OPENINGS + _CLOSINGS):
            marker = next(filter(self._pending.endswith, _OPENINGS + _CLOSINGS))
            before = self._pending.removesuffix(marker)
            if not before.endswith("`"):  # There it is only quoted.
                self._pending = before
                if marker in _HIDDEN:
                    self._hide(marker, _HIDDEN[marker])
                elif marker != "<|channel|>final" or self._last_word:
                    self.notice = _ONLY_CLOSED
                return self._read_gap()
        if character.isspace() or character in _UNSPACED_MARKS:
            return self._read_gap(character)
        return self._flush() if len(self._pending) > _LONGEST_WORD + _LONGEST_SPAN else ""

    def _read_gap(self, character: str = "") -> str:
        text = self._pending = self._pending + " " * (not character)
        is_open = _OPEN_SPAN.search(text) or _unclosed_ticks(text) or "~~~" in text
        return "" if is_open and len(text) < _LONGEST_SPAN else self._flush()

    def _hide(self, opening: str, closing: str) -> None:
        self._opening, self._closings = opening, (closing,)

    def _end_line(self) -> str:
        # LLMs also open a code block in the middle of a line, which the parser does not allow.
        fence = re.search(r"(`{3,}|~{3,})[\w+#-]*\s*$", self._pending)
        if fence and (fence[1][0] == "~" or _unclosed_ticks(self._pending)):
            self._pending = self._pending[: fence.start()]
            self._hide(fence[1], fence[1])
        words = self._flush()
        # A heading or an item ends like a sentence.
        unfinished = self._last_word and not re.search(r"[.!?:;,。！？]\W*$", self._last_word)
        self._last_word = ""
        return words + ". " * bool(unfinished)

    def _flush(self) -> str:
        text, self._pending = self._pending, ""
        for pattern, replacement in _BEFORE_PARSING:
            text = re.sub(pattern, replacement, text)
        if self._last_word:
            tokens = _PARSER.parseInline(text.strip())
        else:
            tokens = _PARSER.parse(re.sub(r"^\[[ xX]\](?!\S)", "", text.strip()))  # a check box
        return "".join(map(self._word, "".join(map(_text_of, tokens)).split()))

    def _word(self, word: str) -> str:
        if not word.strip("*"):
            word = "×" * self._last_word[-1:].isalnum()
        word = _EMOJI.sub("", word)
        for pattern, replacement in _IN_A_WORD:
            word = re.sub(pattern, replacement, word)
        if not (word := word.strip()) or (word == "," and not self._last_word):
            return ""
        self._last_word = word
        return f"{word} "


def _unclosed_ticks(text: str) -> bool:
    return len(re.findall("`+", text)) % 2 == 1


def _text_of(token: Token) -> str:
    if token.type == "inline":
        return "".join(map(_text_of, token.children or ()))
    if token.type == "list_item_open" and token.info:
        return f"{token.info}. "  # "8. That is how many" looks just like an item.
    if token.type == "fence":  # on one line, and so not a block
        return token.info
    if token.type == "html_inline" and _MARKUP.match(token.content):
        return " " * bool(_BREAK.match(token.content))
    if token.type == "html_inline" and " " not in token.content:
        return f"[{token.content[1:-1]}]"
    return "" if token.type == "image" else token.content
