"""Delete and insert a client's items in the LLM's history. Pure.

The history is not the chain of items: it joins a speaker's turns, and has no "well," and no
"mm-hmm". So an item is found there by aligning its words, with those around it.
"""

import re
from dataclasses import dataclass
from difflib import SequenceMatcher

from duplexlm.jobs import Message

CONTEXT_WORDS = 20
_LONG_HISTORY_WORDS = 2000  # Past this, common words anchor nothing, which bounds the time.


@dataclass(frozen=True)
class Passage:
    """An item's words, and the same speaker's on either side of them."""

    role: str
    before: list[str]
    words: list[str]
    after: list[str]


def without(messages: list[Message], passage: Passage) -> list[Message]:
    edited = list(messages)
    for n, (start, end) in _find(messages, passage).items():
        text = messages[n]["content"]
        edited[n] = messages[n] | {"content": (text[:start] + text[end:].lstrip()).strip()}
    return edited


def without_call(messages: list[Message], call_id: str) -> list[Message]:
    """The call goes with its result, since servers refuse either alone."""
    edited = list(messages)
    for n in reversed(range(len(messages))):  # Some servers use an id again in each round.
        if messages[n].get("tool_call_id") == call_id:
            del edited[n]
        elif call_id in (call["id"] for call in messages[n].get("tool_calls", ())):
            others = [call for call in messages[n]["tool_calls"] if call["id"] != call_id]
            spoken = {"role": "assistant", "content": messages[n]["content"]}
            edited[n] = messages[n] | {"tool_calls": others} if others else spoken
            break
    return edited


def with_message(messages: list[Message], new: Message, earlier: list[Passage]) -> list[Message]:
    """After the last of the `earlier` items that the history holds, or else at its start."""
    found = (max(spans) for each in reversed(earlier) if (spans := _find(messages, each)))
    at = next(found, -1) + 1
    while at < len(messages) and messages[at]["role"] == "tool":
        at += 1
    return [*messages[:at], new, *messages[at:]]


def _find(messages: list[Message], passage: Passage) -> dict[int, tuple[int, int]]:
    """The span of characters that the passage takes in each message."""
    said = [
        (n, word)
        for n, message in enumerate(messages)
        if message["role"] == passage.role
        for word in re.finditer(r"\S+", message["content"])
    ]
    own = passage.words[:CONTEXT_WORDS] + passage.words[CONTEXT_WORDS:][-CONTEXT_WORDS:]
    matcher = SequenceMatcher(
        a=passage.before + own + passage.after,
        b=[word[0] for _, word in said],
        autojunk=len(said) > _LONG_HISTORY_WORDS,
    )
    matched = [
        block.b + n
        for block in matcher.get_matching_blocks()
        for n in range(block.size)
        if 0 <= block.a + n - len(passage.before) < len(own)
    ]
    spans: dict[int, tuple[int, int]] = {}
    for n, word in said[matched[0] : matched[-1] + 1][: len(passage.words)] if matched else ():
        spans[n] = spans.get(n, word.span())[0], word.end()
    return spans
