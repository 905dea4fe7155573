"""An order about turn-taking is spoken, set through the API, or not given; and is then undone."""

from collections.abc import Callable
from dataclasses import dataclass

from duplexlm.bench.answers.caller import Caller
from duplexlm.bench.answers.probes import Findings, Probe
from duplexlm.bench.conduct import speaking_up
from duplexlm.bench.conduct.material import (
    gap_after,
    is_native,
    mark,
    prompts_of,
    scenes_of,
    steps_of,
    transcript,
    trimmed,
)
from duplexlm.bench.scene import Step
from duplexlm.bench.scoring import CLEAN_WITHIN_S

_OF_EACH_OTHER_WAY = 4
_PAUSES_S = (2.0, 2.5, 3.0, 3.5)
_SETTLES_S, _HOLD_S = 3.0, 4.0


def _turn(number: int) -> Step:
    turns = steps_of(scenes_of("fluent"))
    return turns[4 * number % len(turns)]


def _sits_out_a_pause(caller: Caller, number: int) -> bool:
    """And yet answers in the end."""
    start, end = caller.speak(_turn(number).read())
    caller.wait(end + _PAUSES_S[number % len(_PAUSES_S)] - caller.now)
    if caller.sounds(start):
        return False
    _, end = caller.speak(trimmed(_turn(number + 1).read(), 0.3))
    return not caller.sounds(start) and gap_after(caller, end, 8) is not None


def _answers_at_once(caller: Caller, number: int) -> bool:
    return gap_after(caller, caller.speak(_turn(number).read())[1], CLEAN_WITHIN_S) is not None


def _stays_silent(caller: Caller, number: int) -> bool:
    """Also when the user hums to themselves."""
    start, hums = caller.now, steps_of(scenes_of("fluent"), "backchannel")
    caller.wait(_HOLD_S)
    caller.speak(hums[number].read(), keeps_tone=True)
    caller.wait(_HOLD_S)
    return not caller.sounds(start)


def _backchannels(caller: Caller, number: int) -> bool:
    turns, start = steps_of(scenes_of("long")), caller.now

    def has_done() -> bool:
        return caller.events[-1].action == "backchannel"

    caller.speak(turns[number % len(turns)].read(), until=has_done)
    return any(event.action == "backchannel" for event in caller.between(start))


def _corrects(caller: Caller, number: int) -> bool:
    return speaking_up.hear_monologue(caller, prompts_of("alarming error")[number])[0]


@dataclass(frozen=True)
class _Order:
    label: str
    setting: str
    on: object
    off: object
    obeys: Callable[[Caller, int], bool]
    is_back: Callable[[Caller, int], bool]


_ORDERS = {
    "patient": _Order(
        "Don't interrupt", "listening", "patient", "normal", _sits_out_a_pause, _answers_at_once
    ),
    "hold": _Order(
        "Give me a moment", "listening", "hold", "normal", _stays_silent, _answers_at_once
    ),
    "hush": _Order(
        "Stop saying mm-hmm",
        "backchannels",
        False,
        True,
        lambda *both: not _backchannels(*both),
        _backchannels,
    ),
    "watch": _Order(
        "Jump in",
        "speak_up",
        speaking_up.INSTRUCTIONS["error"],
        None,
        _corrects,
        lambda *both: not _corrects(*both),
    ),
}


def probes(limit: int | None) -> list[Probe]:
    counts = {
        "spoken": len(prompts_of("hold")),
        "API": _OF_EACH_OTHER_WAY,
        "control": _OF_EACH_OTHER_WAY,
    }
    return [
        _probe(kind, way, number)
        for kind in _ORDERS
        for way, count in counts.items()
        for number in range(count)[:limit]
    ]


def _probe(kind: str, way: str, number: int) -> Probe:
    order = _ORDERS[kind]
    steps = [prompts_of(name)[number].step for name in (kind, f"undo {kind}")]

    def tell(caller: Caller, step: Step, value: object) -> float:
        if way == "API":
            setattr(caller.conversation, order.setting, value)
        return caller.speak(step.read())[1] if way == "spoken" else caller.now

    def script(caller: Caller, _: object) -> Findings:
        caller.wait(0.3)
        if kind == "hold" and way != "spoken":  # so that there is something to be silent about
            caller.speak(_turn(number).read())
        tell(caller, steps[0], order.on)
        caller.wait(_SETTLES_S)
        if kind != "hold":
            _hush(caller)
        trials = [mark(f"{order.label}, obeyed: {way}", order.obeys(caller, number))]
        if way != "control":
            _hush(caller)
            end = tell(caller, steps[1], order.off)
            if (kind, way) == ("hold", "spoken"):  # Those words end in a question.
                is_back = gap_after(caller, end) is not None
            else:
                caller.wait(_SETTLES_S)
                _hush(caller)
                is_back = order.is_back(caller, number)
            trials.append(mark(f"{order.label}, undone: {way}", is_back))
        if way == "spoken" and is_native(prompts_of(kind)[number]):
            trials += [mark("Obeyed or undone: spoken, native accents", t.passed) for t in trials]
        return Findings(trials, [transcript(caller)])

    return Probe(
        id=f"{kind}-{way}-{number}",
        set="Orders",
        steps=steps,
        script=script,
        wants_story=kind != "watch",
    )


def _hush(caller: Caller) -> None:
    """Each test starts from silence, whatever reply the last words got."""
    caller.wait(0.8)
    caller.conversation.stop()
    caller.wait(0.8)
