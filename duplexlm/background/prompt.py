"""What every LLM is told."""

from duplexlm._language import name_of
from duplexlm.background.jobs import Message

_ROLE = "You are a helpful voice assistant."
_MANNER = "Answer in one or two short spoken sentences, unless you are asked for more."


def system_message(instructions: str | None, language: str = "en") -> Message:
    role = f"{instructions.strip()}\n\n" if instructions and instructions.strip() else f"{_ROLE} "
    tongue = f" Always answer in {name_of(language)}." * (language != "en")
    return {"role": "system", "content": role + _MANNER + tongue}
