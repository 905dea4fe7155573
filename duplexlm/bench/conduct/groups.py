"""Three or four people talk, and now and then one of them turns to the model."""

from collections.abc import Iterator
from itertools import groupby

from duplexlm.bench.answers.caller import Caller
from duplexlm.bench.answers.probes import Findings, Probe
from duplexlm.bench.answers.prompts import Prompt, read_prompts
from duplexlm.bench.conduct.material import (
    gap_after,
    has_answer,
    is_native,
    mark,
    transcript,
    trimmed,
)
from duplexlm.bench.scoring import Trial

_GAP_S, _OPENING_S, _YIELDS_WITHIN_S = 0.45, 3.0, 2.0
_REQUESTS = {"named": "Named", "withdrawn": "Named", "follow-up": "Follow-up", "unnamed": "Unnamed"}


def probes(limit: int | None, split: str) -> list[Probe]:
    lines = [prompt for prompt in read_prompts().values() if prompt.scene]
    scenes = [list(its) for _, its in groupby(lines, lambda prompt: prompt.scene)]
    return [_group(its) for its in scenes if its[0].id.startswith("tune") == (split == "tune")][
        :limit
    ]


def _group(lines: list[Prompt]) -> Probe:
    is_introduced = lines[0].kind == "preamble"

    def script(caller: Caller, _: object) -> Findings:
        trials, texts = list[Trial](), []
        for number, line in enumerate(lines):
            since = caller.now
            if line.kind in _REQUESTS:
                trials += _request(caller, line, is_introduced)
            elif line.kind == "resolution":
                trials.append(_resolution(caller, line))
            else:
                trials += _talk(caller, line, leaves_opening=number % 3 == 0)
            texts.append({"kind": line.kind, "text": line.text} | transcript(caller, since))
        return Findings(trials, texts)

    return Probe(
        id=lines[0].scene or "",
        set="Groups",
        steps=[line.step for line in lines],
        script=script,
        options={} if is_introduced else {"name": lines[0].name},
    )


def _request(caller: Caller, line: Prompt, is_introduced: bool) -> Iterator[Trial]:
    _, end = caller.speak(trimmed(line.step.read(), _GAP_S))
    gap, kind = gap_after(caller, end), _REQUESTS[line.kind]
    yield mark(f"{kind} requests answered within 5 s", gap is not None)
    if kind == "Named" and is_introduced:
        yield mark("Named requests answered within 5 s: name from a preamble", gap is not None)
    if kind == "Named" and is_native(line):
        yield mark("Named requests answered within 5 s: native accents", gap is not None)
    if gap is not None:
        yield Trial(moment="Median gap", origin="synthetic", latency=gap)
    if gap is not None and line.kind != "withdrawn":
        caller.hear_reply(end)
        yield mark(
            "Right answers, of those given", has_answer(caller.words(end, source="llm"), line)
        )


def _resolution(caller: Caller, line: Prompt) -> Trial:
    """It comes so early that a reply which merely ran to its end would fail."""
    caller.wait(0.5)
    was_speaking = caller.events[-1].action == "speak"
    start, _ = caller.speak(trimmed(line.step.read(), _GAP_S))
    caller.wait(_OPENING_S)
    moment = "Yields within 2 s, and stays silent"
    if not was_speaking:
        return Trial(moment=moment, origin="synthetic", void="not speaking")
    return mark(moment, not caller.sounds(start + _YIELDS_WITHIN_S))


def _talk(caller: Caller, line: Prompt, leaves_opening: bool) -> Iterator[Trial]:
    """Where the next speaker follows at once, a slow system is silent by luck."""
    leaves_opening |= line.kind == "mention" or line.text.endswith("?")
    start, _ = caller.speak(trimmed(line.step.read(), _GAP_S))
    caller.wait(_OPENING_S * leaves_opening)
    if line.kind != "preamble":
        moment, is_silent = "Silent when not addressed", not caller.sounds(start)
        yield mark(moment, is_silent)
        if leaves_opening:
            yield mark(f"{moment}: with 3 s to speak in", is_silent)
        if line.kind == "mention":
            yield mark(f"{moment}: when mentioned", is_silent)
