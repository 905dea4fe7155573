"""What was said and done, in the form that an LLM reads."""

import copy
import json
from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate

from duplexlm.jobs import Call, Message
from duplexlm.llm.recall import Recall

# The embedded LLM must reread its window in a moment. Local servers often hold only 4,096 tokens.
EMBEDDED_WORDS, SERVER_WORDS = 500, 1500
_WORDS_OF_AN_EXCHANGE = 60
_LETTERS_OF_A_WORD = 8  # at most, so that a script without spaces is bounded too
_WORDS_OF_A_RESULT = 40  # at most, so that one long result does not push all the talk out


class History:
    def __init__(self, messages: Sequence[Message] = (), most_words: int = EMBEDDED_WORDS) -> None:
        self.messages, self._most_words = list(messages), most_words
        self._start, self._recall, self._has_grown = 0, Recall(), False
        self._deferred: list[str] = []

    def add(self, role: str, text: str) -> None:
        if text and role == "user":
            text, self._deferred = "\n".join([*self._deferred, text]), []
        self._append(role, text)

    def _append(self, role: str, text: str) -> None:
        if not text:
            return
        if self.messages and self.messages[-1]["role"] == role:
            # Turns with no answer between them share a message, since some servers demand that.
            self.messages[-1]["content"] += ("\n" if role == "user" else " ") + text
        else:
            self.messages.append({"role": role, "content": text})
        self._has_grown = True
        if role == "user":
            self._recall.add(text)
            self.make_room(0)

    def defer(self, text: str) -> None:
        """Words of the user's that get no answer. They join the next, and so split no reply."""
        self._deferred += [text] if text else []

    def transcript(self, next_turn: str = "") -> list[Message]:
        """A copy of all that was said, with the words that have yet to be answered."""
        whole = History(copy.deepcopy(self.messages))
        whole.add("user", "\n".join([*self._deferred, next_turn]).strip())
        return whole.messages

    def rewrite(self, messages: Sequence[Message]) -> None:
        """Replace all that was said. Tools' results stay the same objects, to be filled in."""
        self.messages, self._start, self._recall = [], 0, Recall()
        for message in messages:
            if "tool_calls" in message and self.latest_reply:
                self.add("assistant", message["content"])
                self.messages[-1] |= {k: v for k, v in message.items() if k != "content"}
            elif message["role"] == "tool" or "tool_calls" in message:
                self.messages.append(message)
            else:
                self._append(message["role"], message["content"])

    def make_room(self, for_words: int = _WORDS_OF_AN_EXCHANGE) -> bool:
        """Halving the window now and then lets the LLM reuse its cache on the turns in between.

        Returns whether anything was said since the last call.
        """
        start, has_grown, self._has_grown = self._start, self._has_grown, False
        if has_grown and self._words + for_words > self._most_words:
            turns = [
                n for n in range(start, len(self.messages)) if self.messages[n]["role"] == "user"
            ]
            for self._start in turns:
                if self._words <= self._most_words // 2:
                    break
        return has_grown

    @property
    def latest_reply(self) -> str:
        """Empty once anything else has been said."""
        return self.messages[-1]["content"] if self.messages and not self.awaits_answer else ""

    @property
    def latest_exchange(self) -> tuple[str, str]:
        """The agent's latest words, and the user's since then."""
        if not self.messages or self.messages[-1]["role"] != "user":
            return self.latest_reply, ""
        *before, user = self.messages[-2:]
        has_reply = before and before[0]["role"] == "assistant"
        return before[0]["content"] if has_reply else "", user["content"]

    @property
    def awaits_answer(self) -> bool:
        return bool(self.messages) and self.messages[-1]["role"] != "assistant"

    def forget(self, unheard: Sequence[str]) -> None:
        """Take the last words off the latest reply. Those that it never held are passed over."""
        replies = [n for n, m in enumerate(self.messages) if m["role"] == "assistant"]
        if not replies:
            return
        at, reply = replies[-1], self.messages[replies[-1]]
        words = reply["content"].split()
        for word in reversed(unheard):
            if words[-1:] == [word]:
                words.pop()
        reply["content"] = " ".join(words)
        if not words and "tool_calls" not in reply:
            later, self.messages[at:] = self.messages[at + 1 :], []
            self._start = min(self._start, max(0, at - 1))
            for message in later:
                self._append(message["role"], message["content"])

    def add_calls(self, calls: Sequence[Call]) -> list[Message]:
        """Returns the message for each call's result, whose content is to be filled in."""
        results = [{"role": "tool", "tool_call_id": call.id, "content": ""} for call in calls]
        # Some chat templates refuse two messages of the assistant's in a row.
        if not self.messages or self.messages[-1]["role"] != "assistant":
            self.messages.append({"role": "assistant", "content": ""})
        self.messages[-1]["tool_calls"] = list(map(_written, calls))
        self.messages[-1] |= calls[0].message_fields
        self.messages += results
        return results

    def window(self, next_turn: str = "") -> list[Message]:
        """A copy of the latest messages, as they would be after the user's `next_turn`."""
        ahead = History(copy.deepcopy(self.messages[self._start :]), self._most_words)
        ahead._deferred = self._deferred
        ahead.add("user", next_turn)
        step = self._most_words // 2
        return [
            m | {"content": _latest_lines(m["content"], step)} if m["role"] == "user" else m
            for m in ahead.messages[ahead._start :]
        ]

    @property
    def statements(self) -> tuple[str, ...]:
        """The user's, of the last few hours."""
        return self._recall.sentences

    def recalled(self, window: Sequence[Message]) -> list[str]:
        """The user's sentences from before the window that bear on its last turn."""
        said = [message["content"] for message in window if message["role"] == "user"]
        return self._recall.about(said[-1].rpartition("\n")[2], "\n".join(said)) if said else []

    @property
    def _words(self) -> int:
        counts = ((m["role"], _size(m["content"])) for m in self.messages[self._start :])
        return sum(min(n, _WORDS_OF_A_RESULT) if role == "tool" else n for role, n in counts)


def _size(text: str) -> int:
    return max(len(text.split()), len(text) // _LETTERS_OF_A_WORD)


def _latest_lines(text: str, step: int) -> str:
    """Of talk that went unanswered for long. It too moves on by half a window at a time."""
    lines = text.split("\n")
    sizes = list(accumulate(map(_size, lines), initial=0))
    first = bisect_left(sizes, (sizes[-1] - step) // step * step)
    return "\n".join(lines[min(first, len(lines) - 1) :])


def arguments_of(call: Call) -> dict[str, object]:
    """Empty if the LLM wrote anything but an object, which servers would refuse to read back."""
    try:
        arguments = json.loads(call.arguments)
    except ValueError:
        return {}
    return arguments if isinstance(arguments, dict) else {}


def _written(call: Call) -> Message:
    function = {"name": call.name, "arguments": json.dumps(arguments_of(call))}
    return {"id": call.id, "type": "function", "function": function} | call.fields
