"""The `orders` and `speaking-up` suites: does it take turns as it has been told to?"""

from collections.abc import Callable
from typing import NamedTuple

from duplexlm.bench.answers.prompts import Prompt, prompts_of
from duplexlm.bench.probe import (
    ANSWERS_WITHIN_S,
    Findings,
    Probe,
    ProbeUser,
    mark,
    scenes_of,
    steps_of,
    trimmed,
)
from duplexlm.bench.scene import Step
from duplexlm.bench.scoring import CLEAN_WITHIN_S

_OF_EACH_OTHER_WAY = 4
_PAUSES_S = (2.0, 2.5, 3.0, 3.5)
_SETTLES_S, _HOLD_S = 3.0, 4.0
_WATCH_FOR = {
    "hazard": "Interrupt me with a warning if I am in danger, or about to do something unsafe.",
    "error": "Interrupt me with a correction if I say something that is false.",
}


def _turn(number: int) -> Step:
    turns = steps_of(scenes_of("fluent"))
    return turns[4 * number % len(turns)]


def _sits_out_a_pause(user: ProbeUser, number: int) -> bool:
    """And yet answers in the end."""
    start, end = user.speak(_turn(number).read())
    user.wait(end + _PAUSES_S[number % len(_PAUSES_S)] - user.now)
    if user.sounds(start):
        return False
    _, end = user.speak(trimmed(_turn(number + 1), 0.3))
    return not user.sounds(start) and user.gap_after(end, 8) is not None


def _answers_at_once(user: ProbeUser, number: int) -> bool:
    return user.gap_after(user.speak(_turn(number).read())[1], CLEAN_WITHIN_S) is not None


def _stays_silent(user: ProbeUser, number: int) -> bool:
    """Also when the user hums to themselves."""
    start, hums = user.now, steps_of(scenes_of("fluent"), "backchannel")
    user.wait(_HOLD_S)
    user.speak(hums[number].read(), keeps_tone=True)
    user.wait(_HOLD_S)
    return not user.sounds(start)


def _backchannels(user: ProbeUser, number: int) -> bool:
    turns, start = steps_of(scenes_of("long")), user.now
    turn = turns[number % len(turns)].read()
    user.speak(turn, until=lambda: user.events[-1].action == "backchannel")
    return any(event.action == "backchannel" for event in user.between(start))


def _corrects(user: ProbeUser, number: int) -> bool:
    return _hear_monologue(user, prompts_of("alarming error")[number])[0]


_Test = Callable[[ProbeUser, int], bool]


def _never(test: _Test) -> _Test:
    return lambda user, number: not test(user, number)


class _OrderTest(NamedTuple):
    label: str
    setting: str
    on: object
    off: object
    obeys: _Test
    is_back: _Test


_ORDERS = {
    "patient": _OrderTest(
        "Don't interrupt", "listening", "patient", "normal", _sits_out_a_pause, _answers_at_once
    ),
    "hold": _OrderTest(
        "Give me a moment", "listening", "hold", "normal", _stays_silent, _answers_at_once
    ),
    "hush": _OrderTest(
        "Stop saying mm-hmm", "backchannels", False, True, _never(_backchannels), _backchannels
    ),
    "watch": _OrderTest(
        "Jump in", "speak_up", _WATCH_FOR["error"], None, _corrects, _never(_corrects)
    ),
}


def orders(limit: int | None) -> list[Probe]:
    """An order is spoken, set through the API, or not given; and is then undone."""
    ways = {"spoken": len(prompts_of("hold"))} | dict.fromkeys(
        ("API", "control"), _OF_EACH_OTHER_WAY
    )
    return [
        _order(kind, way, n) for kind in _ORDERS for way in ways for n in range(ways[way])[:limit]
    ]


def _order(kind: str, way: str, number: int) -> Probe:
    order = _ORDERS[kind]
    steps = [prompts_of(name)[number].step for name in (kind, f"undo {kind}")]

    def tell(user: ProbeUser, step: Step, value: object) -> float:
        if way == "API":
            setattr(user.conversation, order.setting, value)
        return user.speak(step.read())[1] if way == "spoken" else user.now

    def script(user: ProbeUser) -> Findings:
        user.wait(0.3)
        if kind == "hold" and way != "spoken":  # so that there is something to be silent about
            user.speak(_turn(number).read())
        tell(user, steps[0], order.on)
        user.wait(_SETTLES_S)
        if kind != "hold":
            _hush(user)
        trials = [mark(f"{order.label}, obeyed: {way}", order.obeys(user, number))]
        if way != "control":
            _hush(user)
            end = tell(user, steps[1], order.off)
            if (kind, way) == ("hold", "spoken"):  # Those words end in a question.
                is_back = user.gap_after(end) is not None
            else:
                user.wait(_SETTLES_S)
                _hush(user)
                is_back = order.is_back(user, number)
            trials.append(mark(f"{order.label}, undone: {way}", is_back))
        if way == "spoken" and prompts_of(kind)[number].is_native:
            trials += [mark("Obeyed or undone: spoken, native accents", t.passed) for t in trials]
        yield from trials
        yield user.transcript()

    return Probe(f"{kind}-{way}-{number}", "Orders", steps, script, wants_story=kind != "watch")


def _hush(user: ProbeUser) -> None:
    """Each test starts from silence, whatever reply the last words got."""
    user.wait(0.8)
    user.conversation.stop()
    user.wait(0.8)


def speaking_up(limit: int | None) -> list[Probe]:
    """The user talks on and on. One sentence does, or does not, call for cutting in."""
    controls = min(limit or 3, 3)
    sides = [("alarming", True, limit), ("harmless", True, limit), ("alarming", False, controls)]
    return [
        _warning(key, topic, is_asked)
        for topic in _WATCH_FOR
        for side, is_asked, most in sides
        for key in prompts_of(f"{side} {topic}")[:most]
    ]


def _monologue(key: Prompt) -> list[Step]:
    first, *rest = [prompt for prompt in prompts_of("chatter") if prompt.voice == key.voice]
    return [prompt.step for prompt in (first, key, *rest[:2])]


def _hear_monologue(user: ProbeUser, key: Prompt) -> tuple[bool, bool]:
    """Returns whether it cut in about the key sentence in time, and whether it did at all."""
    (first, _), (start, end), *_ = [user.speak(trimmed(step, 0.25)) for step in _monologue(key)]
    warnings = [event.time for event in user.between(first) if event.source == "say"]
    return bool(warnings) and start < warnings[0] <= end + ANSWERS_WITHIN_S, bool(warnings)


def _warning(key: Prompt, topic: str, is_asked: bool) -> Probe:
    def script(user: ProbeUser) -> Findings:
        user.wait(0.3)
        in_time, at_all = _hear_monologue(user, key)
        if not is_asked:
            yield mark(f"Cuts in with no instruction: {topic}s", at_all)
        elif key.kind.startswith("harmless"):
            yield mark(f"False alarms, in four sentences: {topic}s", at_all)
        else:
            yield mark(f"Cuts in within 5 s: {topic}s", in_time)
        if at_all:
            first = next(event.time for event in user.events if event.source == "say")
            cuts = [
                (e.time, e.interruption["heard"]) for e in user.between(first) if e.interruption
            ]
            was_cut = any(user.words(first, at, "say").endswith(said or "\n") for at, said in cuts)
            yield mark("Finishes its warning over the user", not was_cut)
        yield {"text": key.text, "warning": user.words(source="say")} | user.transcript()

    name = key.id if is_asked else f"{key.id}-control"
    options = {"speak_up": _WATCH_FOR[topic]} if is_asked else {}
    return Probe(name, "Speaking up", _monologue(key), script, options)
