"""What was said and done, in the form that an LLM reads."""

import copy
import json
from collections.abc import Sequence

from duplexlm.background.jobs import Call, Message

_WINDOW_WORDS = 500
_WORDS_OF_A_RESULT = 40  # at most, so that one long result does not push all the talk out


class History:
    def __init__(self, messages: Sequence[Message] = ()) -> None:
        self.messages = list(messages)
        self._start = 0

    def add(self, role: str, text: str) -> None:
        if not text:
            return
        if self.messages and self.messages[-1]["role"] == role:
            # Turns with no answer between them share a message, since some servers demand that.
            self.messages[-1]["content"] += ("\n" if role == "user" else " ") + text
        else:
            self.messages.append({"role": role, "content": text})
        # Halving the window now and then lets the LLM reuse its cache on the turns in between.
        if role == "user" and self._words > _WINDOW_WORDS:
            while self._start < len(self.messages) - 1 and (
                self._words > _WINDOW_WORDS // 2 or self.messages[self._start]["role"] != "user"
            ):
                self._start += 1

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
                self.add(message["role"], message["content"])

    def add_calls(self, calls: Sequence[Call]) -> list[Message]:
        """Returns the message for each call's result, whose content is to be filled in."""
        results = [{"role": "tool", "tool_call_id": call.id, "content": ""} for call in calls]
        # Some chat templates refuse two messages of the assistant's in a row.
        if not self.messages or self.messages[-1]["role"] != "assistant":
            self.messages.append({"role": "assistant", "content": ""})
        self.messages[-1]["tool_calls"] = list(map(_written, calls))
        self.messages += results
        return results

    def window(self, next_turn: str = "") -> list[Message]:
        """A copy of the latest messages, as they would be after the user's `next_turn`."""
        ahead = History(copy.deepcopy(self.messages[self._start :]))
        ahead.add("user", next_turn)
        return ahead.messages[ahead._start :]

    @property
    def _words(self) -> int:
        counts = ((m["role"], len(m["content"].split())) for m in self.messages[self._start :])
        return sum(min(n, _WORDS_OF_A_RESULT) if role == "tool" else n for role, n in counts)


def arguments_of(call: Call) -> dict[str, object]:
    """Empty if the LLM wrote anything but an object, which servers would refuse to read back."""
    try:
        arguments = json.loads(call.arguments)
    except ValueError:
        return {}
    return arguments if isinstance(arguments, dict) else {}


def _written(call: Call) -> Message:
    function = {"name": call.name, "arguments": json.dumps(arguments_of(call))}
    return {"id": call.id, "type": "function", "function": function}
