"""Without a role or examples, a small LLM reads a statement back or writes an essay."""

from duplexlm.jobs import Message
from duplexlm.llm.prompt import (
    CUTS_IN,
    IN_A_GROUP,
    KEEPS_QUIET,
    ON_THE_LOOKOUT,
    system_message,
)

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
_LOOKOUT = {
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


RECALLING = _turns(
    {
        "My uncle is a baker. What does my uncle do?": "Your uncle is a baker.",
        "I paid six pounds for it. What did I pay?": "You paid six pounds.",
    }
)
COPYING = [
    {"role": "system", "content": "Repeat each sentence, but correct any wrong fact in it."},
    *_turns(_COPIES),
]


def examples_for(system: str) -> list[Message]:
    plain = system_message(None)["content"]
    if ON_THE_LOOKOUT in system:
        return _turns(_LOOKOUT)
    if system.startswith(plain) and system.endswith(IN_A_GROUP):
        return _turns(_GROUP)
    return _turns(_PLAIN) if system == plain else []
