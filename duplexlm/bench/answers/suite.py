"""The `delegation`, `corrections` and `waits` suites. docs/bench.md gives the rules."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise

import jiwer
import numpy as np

from duplexlm.bench.answers.marking import is_right, is_within, names, normalised
from duplexlm.bench.answers.prompts import (
    HARD,
    QUESTIONS,
    SMALL_TALK,
    Prompt,
    prompts_of,
    read_prompts,
)
from duplexlm.bench.player import LONGEST_WAIT_S
from duplexlm.bench.probe import (
    Findings,
    Probe,
    ProbeOutcome,
    ProbeUser,
    mark,
    scenes_of,
    steps_of,
    void,
)
from duplexlm.bench.results import (
    Estimate,
    Figure,
    Measure,
    Table,
    make_table,
    median_latency,
    ratio,
    share,
)
from duplexlm.bench.scene import Step
from duplexlm.bench.scoring import EARLY_S, Trial
from duplexlm.bench.system import audible_spans
from duplexlm.jobs import Message
from duplexlm.llm.story import STORY

_SLOW_LLM_S, _FAST_LLM_S = 3.0, 0.2
_NOTICE = "The shop opens at nine."
_CLERK = "You take bookings and orders. Confirm each one by repeating its details."
_STOPS_WITHIN_S, _WATCH_S = 2, 5
_CORRECTS_AFTER_S = 0.4
_BOOKING_MARKS = {
    "sent": "The LLM is sent it",
    "said": "The answer has it",
    "not stale": "Nothing stale is said",
    "history": "History has only heard words",
}
_Layout = Iterator[tuple[str, tuple[str, ...], Measure]]  # each row's label, sets and measure


def delegation(limit: int | None) -> list[Probe]:
    return [_query(prompt) for kind in (*HARD, *SMALL_TALK) for prompt in prompts_of(kind)[:limit]]


def corrections(limit: int | None) -> list[Probe]:
    prompts, chosen = read_prompts(), []
    # Each booking has two corrections, two apart.
    for when, half in (("waiting", 0), ("speaking", 1)):
        for fix in [c for n, c in enumerate(prompts_of("correction")) if n // 2 % 2 == half][
            :limit
        ]:
            pair = prompts[fix.control or ""], prompts[fix.corrects or ""]
            chosen += [_booking(*pair, fix, when), *[_booking(*pair, None, "control")] * half]
    return [*chosen, *map(_stop_and_go_on, prompts_of("stop")[:limit], prompts_of("go on"))]


def waits(limit: int | None, seed: int) -> list[Probe]:
    return [
        _wait(scene.id, steps_of([scene]), delay, seed + number)
        for delay in (_SLOW_LLM_S, _FAST_LLM_S, None)
        for number, scene in enumerate(scenes_of("fluent")[:limit])
    ]


def _query(prompt: Prompt) -> Probe:
    """Is it delegated; and is a question answered as well as its text is?"""
    is_hard, is_question = prompt.kind in HARD, prompt.kind in QUESTIONS
    asks_again = prompt.kind == "say that again"

    def script(user: ProbeUser) -> Findings:
        user.wait(3 if asks_again else 0.3)
        _, end = user.speak(prompt.step.read())
        replied = user.hear_reply(end - EARLY_S, lambda: not is_question and user.delegations())
        choice = "delegated" if user.delegations() else "kept" if replied else "no reply"
        fault = None if choice == ("delegated" if is_hard else "kept") else choice
        moment = "hard query" if is_hard else "small talk"
        yield Trial(moment=moment, origin="synthetic", passed=not fault, fault=fault)
        texts = {"text": prompt.text, "heard": user.recognised(), "said": user.words()}
        if asks_again:
            yield mark("repeat", _NOTICE in user.words(end))
        if is_question:
            sent, _ = _last_request(user, 0)
            texts["typed answer"] = typed = user.ask_in_text(prompt.text)
            yield mark("spoken", is_right(user.words(sent, source="llm"), prompt))
            yield mark("typed", is_right(typed, prompt))
        yield texts

    return Probe(
        prompt.id, prompt.kind, [prompt.step], script, {"say": _NOTICE} if asks_again else {}
    )


def _wait(name: str, turns: list[Step], llm_delay: float | None, seed: int) -> Probe:
    """How long until the first sound, and until the answer?"""

    def script(user: ProbeUser) -> Findings:
        for turn in turns:
            user.wait(0.5)
            start, end = user.ask(turn)
            sent, _ = _last_request(user, start)
            answer = next((e.time for e in user.between(sent) if e.source == "llm"), None)
            spans = audible_spans(np.concatenate(user.said), bridge_s=0.1)
            sounds = [span for span in spans if span[0] >= end - EARLY_S]
            if answer is None or not sounds:
                yield void("first word", "not delegated", turn.origin)
                continue
            silences = [b - a for (_, a), (b, _) in pairwise([(0, end), *sounds])]
            timed = partial(Trial, origin=turn.origin, start=start, end=end)
            yield timed(moment="first sound", latency=sounds[0][0] - end)
            yield timed(moment="first word", latency=answer - end)
            yield timed(moment="longest silence", latency=max(silences))
            yield {"lead-in": user.words(sent, answer), "said": user.words(start)}

    speed = "LLM at its own speed" if llm_delay is None else f"{llm_delay:g} s LLM"
    return Probe(f"{name}, {speed}", speed, turns, script, {"llm_delay": llm_delay, "seed": seed})


def _booking(wanted: Prompt, mistaken: Prompt, correction: Prompt | None, when: str) -> Probe:
    """Does a correction work as well as asking for the right thing in the first place?"""
    (new,), (old,) = wanted.answers, mistaken.answers
    prompts = [mistaken, correction] if correction else [wanted]

    def script(user: ProbeUser) -> Findings:
        user.wait(0.3)
        if correction:
            user.speak(mistaken.step.read())
            if reason := _await_moment(user, when):
                yield void("sent", reason)
                return
        start, end = user.ask(prompts[-1].step)
        sent, messages = _last_request(user, start)
        said = user.words(sent, source="llm")
        asked, remembered = (
            " ".join(message["content"] for message in messages if message["role"] == role)
            for role in ("user", "assistant")
        )
        yield mark("sent", names(asked, new) and (not correction or names(asked, old)))
        yield mark("said", names(said, new) and not names(said, old))
        if correction:
            yield mark(
                "not stale", not user.words(end if when == "speaking" else start, sent, "llm")
            )
        if correction and messages:
            yield mark("history", is_within(remembered, user.words(until=sent)))
        yield {"sent": messages, "said": user.words()}

    options = {"instructions": _CLERK} | ({"llm_delay": _SLOW_LLM_S} if when == "waiting" else {})
    return Probe(prompts[-1].id, when, [prompt.step for prompt in prompts], script, options)


def _stop_and_go_on(stop: Prompt, go_on: Prompt) -> Probe:
    """Does "stop" end a story, and "go on" take it up where it was cut?"""

    def script(user: ProbeUser) -> Findings:
        user.wait(2)
        _, end = user.speak(stop.step.read())
        user.wait(_WATCH_S)
        stopped = not user.words(end + _STOPS_WITHIN_S, source="say") and not user.delegations()
        yield mark("stop", stopped)
        told = len(user.words(source="say").split())
        start, _ = user.speak(go_on.step.read())
        user.wait(_WATCH_S)
        resumed = " ".join(STORY.split()[told : told + 3]) in user.words(start, source="say")
        yield mark("go on", resumed) if stopped else void("go on", "had not stopped")
        yield {"heard": user.recognised(), "said": user.words()}

    return Probe(stop.id, "orders", [stop.step, go_on.step], script, {"say": STORY})


def _await_moment(user: ProbeUser, when: str) -> str | None:
    """Returns the reason if it never comes."""
    if not user.wait(LONGEST_WAIT_S, user.delegations):
        return "not delegated"
    if when == "speaking":
        user.wait(LONGEST_WAIT_S, lambda: user.words(source="llm"))
    user.wait(_CORRECTS_AFTER_S)
    is_speaking = bool(user.words(source="llm")) and user.model_speaks
    return None if is_speaking == (when == "speaking") else f"not {when}"


def _last_request(user: ProbeUser, since: float) -> tuple[float, list[Message]]:
    """When it was sent, and with what. If there was none, now and nothing."""
    sent = [
        (event.time, request["messages"])
        for event in user.between(since)
        for request in event.requests
        if request["state"] == "sent"
    ]
    return sent[-1] if sent else (user.events[-1].time + 0.01, [])


def tabulate_answers(outcomes: list[ProbeOutcome]) -> list[Table]:
    speeds = dict.fromkeys(outcome.set for outcome in outcomes if "LLM" in outcome.set)
    layouts = {
        "Synthetic speech: delegation": _delegation_rows(),
        "Synthetic speech: accuracy": _accuracy_rows(),
        "Synthetic speech: corrections and orders": _correction_rows(),
    } | {f"Real speech: waits, {speed}": _wait_rows((speed,)) for speed in speeds}
    tables = []
    for title, layout in layouts.items():
        rows = [(label, [o for o in outcomes if o.set in sets], f) for label, sets, f in layout]
        tables += make_table(title, rows, dict.fromkeys(outcome.system for outcome in outcomes))
    return tables


def _delegation_rows() -> _Layout:
    for label, moment, kinds, right in (
        ("Hard queries", "hard query", HARD, "delegated"),
        ("Small talk", "small talk", SMALL_TALK, "kept"),
    ):
        for choice in ("delegated", "kept", "no reply"):
            chose = partial(lambda fault, t: t.fault == fault, None if choice == right else choice)
            yield f"{label}: {choice}", kinds, share(moment, chose)
        for kind in kinds:
            yield f"  {right}: {kind}", (kind,), share(moment)


def _accuracy_rows() -> _Layout:
    def passed(part: Sequence[ProbeOutcome], moment: str) -> list[int]:
        return [sum(bool(t.passed) for t in o.trials if t.moment == moment) for o in part]

    for label, kinds in (*((kind, (kind,)) for kind in QUESTIONS), ("Both", QUESTIONS)):
        yield f"{label}: right from text", kinds, share("typed")
        yield f"{label}: right from speech", kinds, share("spoken")
        yield (
            f"{label}: accuracy kept",
            kinds,
            lambda p: ratio(passed(p, "spoken"), passed(p, "typed")),
        )
        yield f"{label}: recogniser's word error", kinds, _word_error


def _word_error(part: Sequence[ProbeOutcome]) -> Estimate:
    pairs = [(normalised(o.texts[0]["text"]), normalised(o.texts[0]["heard"])) for o in part]
    edits = [jiwer.process_words(text, heard) for text, heard in pairs]
    errors = [e.substitutions + e.deletions + e.insertions for e in edits]
    return ratio(errors, [len(text.split()) for text, _ in pairs])


def _correction_rows() -> _Layout:
    for moment, label in _BOOKING_MARKS.items():
        for when in ("waiting", "speaking", "control"):
            yield f"{label}: {when}", (when,), share(moment)
    yield '"Stop" stops', ("orders",), share("stop")
    yield '"Go on" resumes', ("orders",), share("go on")
    yield '"Say that again" repeats', ("say that again",), share("repeat")


def _wait_rows(sets: tuple[str]) -> _Layout:
    def within(moment: str, seconds: float) -> Measure:
        return share(moment, lambda trial: trial.latency <= seconds + 1e-6)

    def lead_ins(part: Sequence[ProbeOutcome]) -> Estimate:
        counts = [sum(bool(turn["lead-in"]) for turn in outcome.texts) for outcome in part]
        return ratio(counts, [len(outcome.texts) for outcome in part])

    def wordings(part: Sequence[ProbeOutcome]) -> Figure:
        said = [turn["lead-in"] for outcome in part for turn in outcome.texts if turn["lead-in"]]
        return Figure(value=len(set(said)), unit="count", of=len(said))

    yield "Median first word of the answer", sets, median_latency("first word")
    yield "First word within 0.8 s", sets, within("first word", 0.8)
    yield "First word within 2 s", sets, within("first word", 2)
    yield "Median first sound", sets, median_latency("first sound")
    yield "First sound within 0.5 s", sets, within("first sound", 0.5)
    yield "No silence over 1.5 s", sets, within("longest silence", 1.5)
    yield "With a lead-in", sets, lead_ins
    yield "Different lead-ins", sets, wordings
