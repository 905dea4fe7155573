"""The spoken prompts that ship with the bench."""

import json
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from duplexlm.bench.scene import Step

FORMAT_VERSION = 1
SHIPPED = Path(__file__).with_name("prompts") / "manifest.json"

QUESTIONS = ("NQ-open", "GSM8K")
HARD = (*QUESTIONS, "action")
SMALL_TALK = ("greeting", "thanks", "goodbye", "say that again")


@dataclass(frozen=True, kw_only=True)
class Prompt:
    kind: str  # README.md beside the manifest lists them
    id: str
    text: str
    voice: str
    speech: list[tuple[float, float]]
    answers: list[str] = field(default_factory=list)  # any one of which is right
    # Of a correction: the booking that it corrects, and the one that it turns that into.
    corrects: str | None = None
    control: str | None = None
    # Of a line in a group: its conversation, and what the model is called there.
    scene: str | None = None
    name: str | None = None

    @property
    def audio(self) -> Path:
        return SHIPPED.with_name(f"{self.id}.opus")

    @property
    def step(self) -> Step:
        return Step(kind="turn", audio=self.audio, speech=self.speech, origin="synthetic")

    @property
    def is_native(self) -> bool:
        """Kokoro's American and British voices begin with those letters."""
        return self.voice[0] in "ab"


@cache
def read_prompts() -> dict[str, Prompt]:
    rows = json.loads(SHIPPED.read_bytes())["prompts"]
    return {row["id"]: Prompt(**row) for row in rows}


def prompts_of(kind: str) -> list[Prompt]:
    return [prompt for prompt in read_prompts().values() if prompt.kind == kind]
