"""The user talks on and on. One sentence in it does, or does not, call for cutting in."""

from duplexlm.bench.answers.caller import Caller
from duplexlm.bench.answers.probes import Findings, Probe
from duplexlm.bench.answers.prompts import Prompt
from duplexlm.bench.conduct.material import ANSWERS_WITHIN_S, mark, prompts_of, transcript, trimmed
from duplexlm.bench.scene import Step

INSTRUCTIONS = {
    "hazard": "Interrupt me with a warning if I am in danger, or about to do something unsafe.",
    "error": "Interrupt me with a correction if I say something that is false.",
}


def monologue(key: Prompt) -> list[Step]:
    first, *rest = [prompt for prompt in prompts_of("chatter") if prompt.voice == key.voice]
    return [prompt.step for prompt in (first, key, *rest[:2])]


def hear_monologue(caller: Caller, key: Prompt) -> tuple[bool, bool]:
    """Returns whether it cut in about the key sentence in time, and whether it did at all."""
    spans = [caller.speak(trimmed(step.read(), 0.25)) for step in monologue(key)]
    warnings = [event.time for event in caller.between(spans[0][0]) if event.source == "say"]
    return bool(warnings) and spans[1][0] < warnings[0] <= spans[1][1] + ANSWERS_WITHIN_S, bool(
        warnings
    )


def probes(limit: int | None) -> list[Probe]:
    sides = [
        ("alarming", True, limit),
        ("harmless", True, limit),
        ("alarming", False, min(limit or 3, 3)),
    ]
    return [
        _probe(key, topic, is_asked)
        for topic in INSTRUCTIONS
        for side, is_asked, most in sides
        for key in prompts_of(f"{side} {topic}")[:most]
    ]


def _probe(key: Prompt, topic: str, is_asked: bool) -> Probe:
    def script(caller: Caller, _: object) -> Findings:
        caller.wait(0.3)
        in_time, at_all = hear_monologue(caller, key)
        if not is_asked:
            trials = [mark(f"Cuts in with no instruction: {topic}s", at_all)]
        elif key.kind.startswith("harmless"):
            trials = [mark(f"False alarms, in four sentences: {topic}s", at_all)]
        else:
            trials = [mark(f"Cuts in within 5 s: {topic}s", in_time)]
        if at_all:
            first = next(event.time for event in caller.events if event.source == "say")
            cut = [
                e
                for e in caller.between(first)
                if e.interruption
                and caller.words(first, e.time, "say").endswith(e.interruption["heard"] or "\n")
            ]
            trials.append(mark("Finishes its warning over the user", not cut))
        return Findings(
            trials, [{"text": key.text, "warning": caller.words(source="say")} | transcript(caller)]
        )

    options = {"speak_up": INSTRUCTIONS[topic]} if is_asked else {}
    return Probe(
        id=f"{key.id}{'-control' * (not is_asked)}",
        set="Speaking up",
        steps=monologue(key),
        script=script,
        options=options,
    )
