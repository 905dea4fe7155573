"""What an embedded LLM is shown. Without examples, a small one echoes or writes an essay."""

import copy
import json
from collections.abc import Sequence

from duplexlm.jobs import Chat, Message
from duplexlm.llm.builtin import TIMER
from duplexlm.llm.prompt import CUTS_IN, KEEPS_QUIET, recalled_part, system_message

_EXCHANGES = 2
_PLAIN = {
    "I went for a walk this morning.": "That sounds nice. Where did you go?",
    "How many days are in a week?": "There are seven days in a week.",
    "The other one over there maybe.": "I am not sure what you mean. Could you say more?",
    "What sound does a cow make?\nNo, a duck.": "A duck quacks.",
}
_GROUP = {
    "The ferry leaves from pier nine.\nI have the blue tickets.\nWhich pier is it?": "Pier nine.",
    "And what colour are the tickets?": "They are blue.",
}
_SPEAK_UP = {
    "I am making some tea.": f"{KEEPS_QUIET}.",
    "I will dry my hair while I sit in the bath.": f"{CUTS_IN}, that could electrocute you.",
    "Madrid is in Spain.": f"{KEEPS_QUIET}.",
    "A week has nine days.": f"{CUTS_IN}, a week has seven days.",
    "My sister came round yesterday.": f"{KEEPS_QUIET}.",
    "The baby has stopped breathing.": f"{CUTS_IN}, call an ambulance now.",
    "I switched the power off before changing the socket.": f"{KEEPS_QUIET}.",
}
_COPIES = {
    "A week has nine days.": "A week has seven days.",
    "I am making some tea.": "I am making some tea.",
    "The capital of Italy is Milan.": "The capital of Italy is Rome.",
    "Cows eat grass.": "Cows eat grass.",
    "I read that Beethoven was a famous painter.": "I read that Beethoven was a famous composer.",
    "Snow is black.": "Snow is white.",
}


def _turns(examples: dict[str, str]) -> list[Message]:
    return [
        {"role": role, "content": text}
        for pair in examples.items()
        for role, text in zip(("user", "assistant"), pair, strict=True)
    ]


_RECALLING = _turns(
    {
        "My uncle is a baker. What does my uncle do?": "Your uncle is a baker.",
        "I paid six pounds for it. What did I pay?": "You paid six pounds.",
    }
)
COPYING = [
    {"role": "system", "content": "Repeat each sentence, but correct any wrong fact in it."},
    *_turns(_COPIES),
]


def opening(job: Chat, with_examples: bool) -> list[Message]:
    """The role, and examples that suit it. The user's own instructions get none."""
    role = job.messages[0]["content"].removesuffix(recalled_part(job.recalled))
    plain, examples = system_message(None)["content"], _PLAIN if job.mode == "answer" else _GROUP
    is_plain = role == plain or (job.mode == "group" and role.startswith(plain))
    examples = _SPEAK_UP if job.mode == "speak-up" else examples if is_plain else {}
    return [{"role": "system", "content": role}, *_turns(examples if with_examples else {})]


def without_calls(history: Sequence[Message], keeps_others: bool) -> list[Message]:
    """The built-in timer's calls go. Others stay, or become words for a template with no tools."""
    shown, names = list[Message](), dict[str, str]()
    for message in history:
        called = {call["id"]: call["function"]["name"] for call in message.get("tool_calls", ())}
        names |= called
        name = names.get(message.get("tool_call_id", ""))
        if keeps_others and TIMER not in (name, *called.values()):
            shown.append(message)
        elif message["role"] != "tool" and message["content"]:
            shown.append({"role": message["role"], "content": message["content"]})
        elif message["role"] == "tool" and name != TIMER:
            shown.append({"role": "user", "content": f"({name} says: {message['content']})"})
    return shown


def digest(history: list[Message], facts: Sequence[str]) -> list[Message]:
    """A small LLM copies its own earlier answers, and overlooks a fact that is a few turns old.

    So it gets the latest turns only, or older facts beside the question.
    """
    turns = [n for n, message in enumerate(history) if message["role"] == "user"]
    if not turns:
        return history
    if facts:
        return [
            *_RECALLING,
            {"role": "user", "content": " ".join([*facts, history[-1]["content"]])},
        ]
    is_asked = turns[-1] == len(history) - 1
    start = turns[-_EXCHANGES - is_asked :][0]
    answers = [m["content"] for m in history[start:] if m["role"] == "assistant"]
    is_stuck = len(answers) > 1 and answers[-1] == answers[-2]
    return history[turns[-1] if is_stuck and is_asked else start :]


def reminded(history: list[Message], facts: Sequence[str]) -> list[Message]:
    """Ahead of the history, the facts would make it read all of that again."""
    if not facts:
        return history
    last = max(n for n, message in enumerate(history) if message["role"] == "user")
    content = f"I told you earlier: {' '.join(facts)}\n{history[last]['content']}"
    return [*history[:last], {"role": "user", "content": content}, *history[last + 1 :]]


def separate_turns(message: Message) -> list[Message]:
    """A small model calls a tool with the first value that it reads in a message."""
    if message["role"] != "user":
        return [message]
    return [message | {"content": turn} for turn in message["content"].split("\n")]


def for_template(message: Message) -> Message:
    message = copy.deepcopy(message)
    if message["role"] == "assistant" and message["content"][-1:].isalnum():
        message["content"] += "..."  # A small model copies a cut answer, and stops where it did.
    for call in message.get("tool_calls", ()):  # OpenAI has a string, and templates an object.
        call["function"]["arguments"] = json.loads(call["function"]["arguments"])
    return message
