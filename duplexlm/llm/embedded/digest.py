"""What a small LLM is shown of a conversation.

It copies its own earlier answers, until one of them is all that it says, and overlooks a fact
that is a few turns old. So it gets the latest turns only, or older facts beside the question.
"""

from duplexlm.jobs import Message
from duplexlm.llm.embedded.examples import RECALLING
from duplexlm.llm.recall import Recall

_EXCHANGES = 2


def digest(history: list[Message], recalled: list[str]) -> list[Message]:
    """`recalled` are the user's sentences from before the history."""
    turns = [n for n, message in enumerate(history) if message["role"] == "user"]
    if not turns:
        return history
    is_asked = turns[-1] == len(history) - 1
    start = turns[-_EXCHANGES - is_asked :][0]
    question = history[-1]["content"]
    if is_asked and question.endswith("?"):
        earlier = [history[n]["content"] for n in turns if n < start]
        if facts := _about(question, [*recalled, *earlier]):
            return [*RECALLING, {"role": "user", "content": " ".join([*facts, question])}]
    answers = [m["content"] for m in history[start:] if m["role"] == "assistant"]
    is_stuck = len(answers) > 1 and answers[-1] == answers[-2]
    return history[turns[-1] if is_stuck and is_asked else start :]


def _about(question: str, said: list[str]) -> list[str]:
    recall = Recall()
    for line in "\n".join(said).splitlines():
        recall.add(line)
    return recall.about(question, question)
