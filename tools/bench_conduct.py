"""The conduct suites' prompts. Their script was written without sight of the training text."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from duplexlm.bench.answers.prompts import Prompt
from tools.bench_set import VOICES

_VOICES = (*VOICES, "am_onyx", "hm_omega")  # with the dev split's, since a group needs four
_TEST_GROUPS = 14


def conduct_prompts() -> Iterator[Prompt]:
    script = json.loads(Path(__file__).with_name("bench_script.json").read_bytes())
    for number, group in reversed(list(enumerate(script["groups"]))):
        scene = f"{'tune-' * (number >= _TEST_GROUPS)}group-{number}"
        preamble = [{"speaker": 0, "kind": "preamble", "text": group["preamble"]}]
        for place, line in enumerate(preamble * bool(group["preamble"]) + group["lines"]):
            voice, answers = number + line["speaker"], line.get("answers", [])
            yield _prompt(
                line["kind"],
                f"{scene}-{place}",
                line["text"],
                voice,
                answers,
                scene=scene,
                name=group["name"],
            )
    for number, text in enumerate(script["asides"]):  # in the voices that ask the questions
        yield _prompt("aside", f"aside-{number}", text, number % len(VOICES))
    for kind in ("television", "rule", "safety"):
        for number, text in enumerate(script[kind]):
            yield _prompt(kind, f"{kind}-{number}", text, number + 3)
    for order, pairs in script["orders"].items():
        for number, pair in enumerate(pairs):
            yield _prompt(order, f"{order}-{number}", pair["order"], number)
            yield _prompt(f"undo {order}", f"undo-{order}-{number}", pair["undo"], number)
    for topic in ("hazard", "error"):
        for number, pair in enumerate(script[f"{topic}s"]):
            for side, text in pair.items():
                yield _prompt(f"{side} {topic}", f"{side}-{topic}-{number}", text, number % 3 + 3)
    for number, text in enumerate(script["chatter"] * 2):  # Each voice gets four.
        yield _prompt("chatter", f"chatter-{number}", text, number // 4 + 3)
    for number, fact in enumerate(script["facts"]):
        yield _prompt("fact", f"fact-{number}", fact["told"], number)
        yield _prompt("recall", f"recall-{number}", fact["asked"], number, fact["answers"])


def _prompt(
    kind: str, id: str, text: str, voice: int, answers: list[str] | None = None, **more: Any
) -> Prompt:
    speaker = _VOICES[voice % len(_VOICES)]
    return Prompt(
        kind=kind, id=id, text=text, voice=speaker, speech=[], answers=answers or [], **more
    )
