"""Each kind of conversation in the answers suite, and its trials. See docs/bench-answers.md."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from duplexlm.bench.answers.caller import Caller
from duplexlm.bench.answers.marking import is_right, is_within, names
from duplexlm.bench.answers.prompts import HARD, QUESTIONS, Prompt
from duplexlm.bench.player import LONGEST_WAIT_S
from duplexlm.bench.scene import Step
from duplexlm.bench.scoring import EARLY_S, Trial
from duplexlm.bench.system import audible_spans
from duplexlm.jobs import Message
from duplexlm.llm.story import STORY

SLOW_LLM_S, FAST_LLM_S = 3.0, 0.2
_NOTICE = "The shop opens at nine."
_CLERK = "You take bookings and orders. Confirm each one by repeating its details."
_STOPS_WITHIN_S, _WATCH_S = 2, 5
_CORRECTS_AFTER_S = 0.4

_trial = partial(Trial, origin="synthetic")


@dataclass(frozen=True)
class Findings:
    trials: list[Trial]
    texts: list[dict[str, Any]]  # what was heard, sent and said


# Gets the caller, and a function that gives the LLM's answer to a text.
Script = Callable[[Caller, Callable[[str], str]], Findings]


@dataclass(frozen=True, kw_only=True)
class Probe:
    id: str
    set: str
    steps: list[Step]
    script: Script
    options: dict[str, Any] = field(default_factory=dict)  # of its conversation
    wants_story: bool = False  # as its LLM, unless one is named


def query(prompt: Prompt) -> Probe:
    """Is it delegated; and is a question answered as well as its text is?"""
    is_hard, is_question = prompt.kind in HARD, prompt.kind in QUESTIONS
    asks_again = prompt.kind == "say that again"

    def script(caller: Caller, typed_answer: Callable[[str], str]) -> Findings:
        caller.wait(3 if asks_again else 0.3)
        _, end = caller.speak(prompt.step.read())
        replied = caller.hear_reply(end - EARLY_S, lambda: not is_question and caller.delegations())
        choice = "delegated" if caller.delegations() else "kept" if replied else "no reply"
        passed = choice == ("delegated" if is_hard else "kept")
        moment = "hard query" if is_hard else "small talk"
        trials = [_trial(moment=moment, passed=passed, fault=None if passed else choice)]
        texts = {"text": prompt.text, "heard": _user_words(caller), "said": caller.words()}
        if asks_again:
            trials.append(_trial(moment="repeat", passed=_NOTICE in caller.words(end)))
        if is_question:
            sent, _ = _last_request(caller, 0)
            texts["typed answer"] = typed = typed_answer(prompt.text)
            trials += [
                _trial(moment="spoken", passed=is_right(caller.words(sent, source="llm"), prompt)),
                _trial(moment="typed", passed=is_right(typed, prompt)),
            ]
        return Findings(trials, [texts])

    options = {"say": _NOTICE} if asks_again else {}
    return Probe(id=prompt.id, set=prompt.kind, steps=[prompt.step], script=script, options=options)


def waits(name: str, turns: list[Step], llm_delay: float | None, seed: int) -> Probe:
    """How long until the first sound, and until the answer?"""

    def script(caller: Caller, _: object) -> Findings:
        trials, texts = [], []
        for turn in turns:
            caller.wait(0.5)
            start, end = caller.speak(turn.read())
            caller.hear_reply(end - EARLY_S)
            sent, _ = _last_request(caller, start)
            answer = next((e.time for e in caller.between(sent) if e.source == "llm"), None)
            spans = audible_spans(np.concatenate(caller.said), bridge_s=0.1)
            sounds = [span for span in spans if span[0] >= end - EARLY_S]
            if answer is None or not sounds:
                trials.append(Trial(moment="first word", origin=turn.origin, void="not delegated"))
                continue
            silences = [b - a for (_, a), (b, _) in pairwise([(0, end), *sounds])]
            timed = partial(Trial, origin=turn.origin, start=start, end=end)
            trials += [
                timed(moment="first sound", latency=sounds[0][0] - end),
                timed(moment="first word", latency=answer - end),
                timed(moment="longest silence", latency=max(silences)),
            ]
            texts.append({"lead-in": caller.words(sent, answer), "said": caller.words(start)})
        return Findings(trials, texts)

    speed = "LLM at its own speed" if llm_delay is None else f"{llm_delay:g} s LLM"
    options = {"llm_delay": llm_delay, "seed": seed}
    return Probe(id=f"{name}, {speed}", set=speed, steps=turns, script=script, options=options)


def booking(wanted: Prompt, mistaken: Prompt, correction: Prompt | None, when: str) -> Probe:
    """Does a correction work as well as asking for the right thing in the first place?"""
    (new,), (old,) = wanted.answers, mistaken.answers
    prompts = [mistaken, correction] if correction else [wanted]

    def script(caller: Caller, _: object) -> Findings:
        caller.wait(0.3)
        start, end = caller.speak(prompts[0].step.read())
        if correction:
            if void := _await_moment(caller, when):
                return Findings([_trial(moment="sent", void=void)], [])
            start, end = caller.speak(correction.step.read())
        caller.hear_reply(end - EARLY_S)
        sent, messages = _last_request(caller, start)
        said = caller.words(sent, source="llm")
        asked, remembered = (
            " ".join(message["content"] for message in messages if message["role"] == role)
            for role in ("user", "assistant")
        )
        marks = {
            "sent": names(asked, new) and (not correction or names(asked, old)),
            "said": names(said, new) and not names(said, old),
        }
        if correction:
            stale = caller.words(end if when == "speaking" else start, sent, "llm")
            marks["not stale"] = not stale
            if messages:
                marks["history"] = is_within(remembered, caller.words(until=sent))
        trials = [_trial(moment=moment, passed=passed) for moment, passed in marks.items()]
        return Findings(trials, [{"sent": messages, "said": caller.words()}])

    return Probe(
        id=prompts[-1].id,
        set=when,
        steps=[prompt.step for prompt in prompts],
        script=script,
        options={"instructions": _CLERK} | ({"llm_delay": SLOW_LLM_S} if when == "waiting" else {}),
    )


def orders(stop: Prompt, go_on: Prompt) -> Probe:
    """Does "stop" end a story, and "go on" take it up where it was cut?"""

    def script(caller: Caller, _: object) -> Findings:
        caller.wait(2)
        _, end = caller.speak(stop.step.read())
        caller.wait(_WATCH_S)
        stopped = not caller.words(end + _STOPS_WITHIN_S, source="say") and not caller.delegations()
        told = len(caller.words(source="say").split())
        start, _ = caller.speak(go_on.step.read())
        caller.wait(_WATCH_S)
        next_words = " ".join(STORY.split()[told : told + 3])
        resumed = _trial(moment="go on", passed=next_words in caller.words(start, source="say"))
        trials = [
            _trial(moment="stop", passed=stopped),
            resumed if stopped else _trial(moment="go on", void="had not stopped"),
        ]
        return Findings(trials, [{"heard": _user_words(caller), "said": caller.words()}])

    steps = [stop.step, go_on.step]
    return Probe(id=stop.id, set="orders", steps=steps, script=script, options={"say": STORY})


def _await_moment(caller: Caller, when: str) -> str | None:
    """Returns the reason if it never comes."""
    if not caller.wait(LONGEST_WAIT_S, caller.delegations):
        return "not delegated"
    if when == "speaking":
        caller.wait(LONGEST_WAIT_S, lambda: caller.words(source="llm"))
    caller.wait(_CORRECTS_AFTER_S)
    is_speaking = bool(caller.words(source="llm")) and caller.events[-1].action == "speak"
    return None if is_speaking == (when == "speaking") else f"not {when}"


def _last_request(caller: Caller, since: float) -> tuple[float, list[Message]]:
    """When it was sent, and with what. If there was none, now and nothing."""
    sent = [
        (event.time, request["messages"])
        for event in caller.between(since)
        for request in event.requests
        if request["state"] == "sent"
    ]
    return sent[-1] if sent else (caller.events[-1].time + 0.01, [])


def _user_words(caller: Caller) -> str:
    return "".join(event.user_text for event in caller.events)
