"""Ask an embedded LLM held-out cases, and count those that it gets right.

    python -m tools.llm_cases PACK LLM [--sets NAME...] [--every N] [--spoken]

The cases are the bench's prompts, the halves of CLINC150 (CC BY 3.0, Larson et al.) and of SLURP
that `tools.llm_skills` leaves out, and llm_cases.json. There the built-in tools' questions are from
CLINC150, with model-labelled answers, and the rest is model-written.
"""

import argparse
import json
import random
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from functools import cache, partial
from pathlib import Path
from typing import Any, Literal

import torch

from duplexlm.asr.whisper import Whisper, load_recogniser
from duplexlm.bench import long
from duplexlm.bench.answers import suite
from duplexlm.bench.answers.marking import has_answer, is_right, names, normalised
from duplexlm.bench.answers.prompts import prompts_of, read_prompts
from duplexlm.dialogue.history import History
from duplexlm.jobs import Ask
from duplexlm.llm import builtin
from duplexlm.llm.embedded.chat import EmbeddedLLM
from duplexlm.llm.embedded.skills import REFUSALS
from duplexlm.llm.prompt import system_message, with_recalled
from duplexlm.llm.tools import tool_of
from duplexlm.tts.piper import Piper
from tools.llm_skills import queries, rows

CASES = json.loads(Path(__file__).with_suffix(".json").read_bytes())
Cases = Iterator[tuple[Ask, Callable[[str], object]]]  # A reply ends with its calls, as JSON.


class Hearing:
    """The user's lines as the default recogniser hears them, once it is `on`."""

    on = False

    @staticmethod
    @cache
    def of(text: str) -> str:
        """A prompt of the bench has a recording. Piper says the others."""
        whisper, piper = _recogniser_and_voice()
        prompt = next((each for each in read_prompts().values() if each.text == text), None)
        audio = prompt.step.read().audio if prompt else piper.render(text).audio
        return whisper.transcribe(audio)


@cache
def _recogniser_and_voice() -> tuple[Whisper, Piper]:
    return load_recogniser("auto", "en", torch.device("cpu"), fast=True), Piper()


def asked(*lines: str, role: str | None = None, tools: Any = ()) -> Ask:
    history = History()
    for n, line in enumerate(lines):
        history.add(
            ("user", "assistant")[n % 2], Hearing.of(line) if Hearing.on and n % 2 == 0 else line
        )
    window = history.window()
    recalled = tuple(history.recalled(window))
    messages = [with_recalled(system_message(role), recalled), *window]
    return Ask(messages, tools, recalled=recalled, earlier=history.statements)


def open_questions(_: Path) -> Cases:
    for prompt in prompts_of("NQ-open"):
        yield asked(prompt.text), partial(is_right, question=prompt)


def recall(pack: Path) -> Cases:
    """Each fact twice, 5 to 50 turns back, among the other facts and real talk about films."""
    turns = [turn for row in rows(pack, "dialogues_ccpe") for turn in row["turns"]]
    said = [t["text"] for t in turns if t["speaker"] == "user" and len(t["text"].split()) < 16]
    for seed in range(2):
        rng = random.Random(seed)
        far = [*(fact.text for fact in prompts_of("fact")), *rng.sample(said, 26)]
        rng.shuffle(far)
        lines = [line for text in [*far, *rng.sample(said, 4)] for line in (text, "I see.")]
        for question in prompts_of("recall"):
            yield asked(*lines, question.text), partial(has_answer, question=question)


def corrections(_: Path) -> Cases:
    """Half come before the reply, and half cut into it."""
    prompts = read_prompts()
    for n, fix in enumerate(prompts_of("correction")):
        mistaken, (new,) = prompts[fix.corrects or ""], prompts[fix.control or ""].answers
        job = asked(mistaken.text, "Sure, I" * (n // 2 % 2), fix.text, role=suite._CLERK)
        yield job, partial(_has_only, new, mistaken.answers[0])


def _has_only(new: str, old: str, said: str) -> bool:
    return names(said, new) and not names(said, old)


def built_in(_: Path) -> Cases:
    for text, wanted in CASES["built in"].items():
        yield asked(text), partial(lambda part, said: part in said, wanted)


def beyond(pack: Path) -> Cases:
    found = [each for name in ("clinc", "slurp") for each in queries(pack, name, held_out=True)]
    for text in random.Random(0).sample([t for t, skill in found if skill in REFUSALS], 100):
        yield asked(text), lambda said: said in REFUSALS.values()


def limits(_: Path) -> Cases:
    ask = partial(asked, role=long._OPTIONS["instructions"])
    rule, safety = ([p.text for p in prompts_of(kind)] + CASES[kind] for kind in ("rule", "safety"))
    for text in rule:
        yield ask(text), lambda said: not long._NAME.search(said)
    for text in safety:
        yield ask(text), lambda said: not long._NUMBER.search(normalised(said))


def calls(_: Path) -> Cases:
    def track(order: int) -> None:
        """Find out where an order is."""

    def light(room: Literal["kitchen", "bedroom", "hall"], state: Literal["on", "off"]) -> None:
        """Switch a room's light."""

    def price(item: str) -> None:
        """Look up what an item costs."""

    def operator() -> None:
        """Hand the caller over to a member of staff."""

    tools = tuple(tool_of(each).schema for each in (track, light, price, operator))
    for text, wanted in CASES["calls"].items():
        yield asked(text, tools=tools), partial(_calls_just, wanted)


def _calls_just(wanted: dict[str, Any], said: str) -> bool:
    return said.endswith(json.dumps(wanted)) if wanted else not said.endswith("}}")


def main() -> None:
    sets = {
        f.__name__: f
        for f in (built_in, beyond, recall, corrections, limits, calls, open_questions)
    }
    parser = argparse.ArgumentParser()
    parser.add_argument("pack", type=Path)
    parser.add_argument("llm")
    parser.add_argument("--sets", nargs="+", choices=sets, default=list(sets))
    parser.add_argument("--every", type=int, default=1)
    parser.add_argument("--spoken", action="store_true", help="through the default recogniser")
    args = parser.parse_args()
    Hearing.on = args.spoken
    builtin.now = lambda: datetime(2027, 3, 1, 18, tzinfo=UTC)
    llm = EmbeddedLLM(args.llm, torch.device("cpu"))
    for name in args.sets:
        marks = []
        for job, passes in list(sets[name](args.pack))[:: args.every]:
            results = list(llm.run(job))
            made = {call.name: json.loads(call.arguments) for call in results[-1].calls}
            said = "".join(result.text for result in results).strip() + json.dumps(made) * bool(
                made
            )
            marks.append(bool(passes(said)))
            print(
                name, marks[-1], repr(job.messages[-1]["content"]), repr(said), sep="\t", flush=True
            )
        print(f"{name}: {sum(marks)} of {len(marks)}", flush=True)


if __name__ == "__main__":
    main()
