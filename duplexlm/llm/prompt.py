"""What every LLM is told."""

from collections.abc import Sequence

from duplexlm._language import name_of
from duplexlm.jobs import Message, ToolSchema

CUTS_IN, KEEPS_QUIET = "Wait", "Fine"
_GROUP = (
    "Several people are talking, and a message may hold several of their lines. Answer only its "
    "last line, using what they said before."
)
_SPEAK_UP = (
    f'If what they just said calls for that, or is plainly dangerous, reply "{CUTS_IN}," and one '
    f'short sentence. Otherwise reply only "{KEEPS_QUIET}."'
)
DEFAULT_ROLE = "You are a helpful voice assistant."
_MANNER = "Answer in one or two short spoken sentences, unless you are asked for more."


def system_message(
    instructions: str | None, language: str = "en", name: str | None = None
) -> Message:
    role = _role(instructions) or f"{DEFAULT_ROLE} "
    tongue = f" Always answer in {name_of(language)}." * (language != "en")
    group = f" Your name is {name}. {_GROUP}" * bool(name)
    return {"role": "system", "content": role + _MANNER + tongue + group}


def with_recalled(system: Message, sentences: Sequence[str]) -> Message:
    return system | {"content": system["content"] + recalled_part(sentences)}


def recalled_part(sentences: Sequence[str]) -> str:
    return ("\n\nThe user said earlier:\n" + "\n".join(sentences)) * bool(sentences)


def speak_up_message(speak_up: str, instructions: str | None, language: str) -> Message:
    task = f"You are listening to someone, and were told when to interrupt them: {speak_up}\n"
    tongue = f" Write that sentence in {name_of(language)}." * (language != "en")
    return {"role": "system", "content": _role(instructions) + task + _SPEAK_UP + tongue}


def alternating(messages: Sequence[Message]) -> list[Message]:
    """Many chat templates refuse any order but user, assistant, user, and so on."""
    mended: list[Message] = []
    for message in messages:
        roles = (mended[-1]["role"] if mended else "system", message["role"])
        if roles == ("system", "assistant"):
            mended.append({"role": "user", "content": "(The conversation begins.)"})
        elif roles == ("tool", "user"):
            mended.append({"role": "assistant", "content": "(Interrupted.)"})
        elif roles in (("user", "user"), ("assistant", "assistant")):
            message = message | {"content": f"{mended.pop()['content']}\n{message['content']}"}
        mended.append(message)
    return mended


def with_properties(tool: ToolSchema) -> ToolSchema:
    """OpenAI's server, and many templates, need them even for a tool that takes nothing."""
    given = tool["function"].get("parameters") or {}
    parameters = given | {"type": "object", "properties": given.get("properties") or {}}
    return tool | {"function": tool["function"] | {"parameters": parameters}}


def _role(instructions: str | None) -> str:
    return f"{instructions.strip()}\n\n" if instructions and instructions.strip() else ""
