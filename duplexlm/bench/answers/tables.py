"""The answers suite's figures, as tables."""

from collections.abc import Callable, Iterator
from functools import partial

import jiwer
import numpy as np

from duplexlm.bench.answers.marking import normalised
from duplexlm.bench.answers.prompts import HARD, QUESTIONS, SMALL_TALK
from duplexlm.bench.answers.suite import Answered
from duplexlm.bench.results import Figure, median_latency, passes, resampled, share
from duplexlm.bench.tables import Table

Measure = Callable[[list[Answered]], Figure]
Row = tuple[str, tuple[str, ...], Measure]  # a label, and the sets that it is taken over

_BOOKING_MARKS = {
    "sent": "The LLM is sent it",
    "said": "The answer has it",
    "not stale": "Nothing stale is said",
    "history": "History has only heard words",
}


def _over_trials(estimate: Callable[..., tuple], *arguments: object) -> Measure:
    return lambda part: resampled(estimate([o.trials for o in part], *arguments), len(part))


def _within(moment: str, seconds: float) -> Measure:
    return _over_trials(share, moment, lambda trial: trial.latency <= seconds + 1e-6)


def _ratio(above: list[int], below: list[int]) -> Figure:
    figure = Figure(value=None, unit="share", count=sum(above), of=sum(below))
    return resampled((lambda draws: draws @ above / (draws @ np.array(below)), figure), len(above))


def _accuracy_kept(part: list[Answered]) -> Figure:
    spoken, typed = (
        [sum(bool(trial.passed) for trial in o.trials if trial.moment == moment) for o in part]
        for moment in ("spoken", "typed")
    )
    return _ratio(spoken, typed)


def _word_error(part: list[Answered]) -> Figure:
    pairs = [(normalised(o.texts[0]["text"]), normalised(o.texts[0]["heard"])) for o in part]
    edits = [jiwer.process_words(text, heard) for text, heard in pairs]
    errors = [e.substitutions + e.deletions + e.insertions for e in edits]
    return _ratio(errors, [len(text.split()) for text, _ in pairs])


def _lead_ins(part: list[Answered]) -> Figure:
    return _ratio(
        [sum(bool(turn["lead-in"]) for turn in o.texts) for o in part], [len(o.texts) for o in part]
    )


def _different_lead_ins(part: list[Answered]) -> Figure:
    said = [turn["lead-in"] for outcome in part for turn in outcome.texts if turn["lead-in"]]
    return Figure(value=len(set(said)), unit="count", of=len(said))


def _delegation() -> Iterator[Row]:
    for label, moment, kinds, right in (
        ("Hard queries", "hard query", HARD, "delegated"),
        ("Small talk", "small talk", SMALL_TALK, "kept"),
    ):
        for choice in ("delegated", "kept", "no reply"):
            chose = partial(lambda fault, t: t.fault == fault, None if choice == right else choice)
            yield f"{label}: {choice}", kinds, _over_trials(share, moment, chose)
        for kind in kinds:
            yield f"  {right}: {kind}", (kind,), _over_trials(passes, moment)


def _accuracy() -> Iterator[Row]:
    for label, kinds in (*((kind, (kind,)) for kind in QUESTIONS), ("Both", QUESTIONS)):
        yield f"{label}: right from text", kinds, _over_trials(passes, "typed")
        yield f"{label}: right from speech", kinds, _over_trials(passes, "spoken")
        yield f"{label}: accuracy kept", kinds, _accuracy_kept
        yield f"{label}: recogniser's word error", kinds, _word_error


def _corrections() -> Iterator[Row]:
    for moment, label in _BOOKING_MARKS.items():
        for when in ("waiting", "speaking", "control"):
            yield f"{label}: {when}", (when,), _over_trials(passes, moment)
    yield '"Stop" stops', ("orders",), _over_trials(passes, "stop")
    yield '"Go on" resumes', ("orders",), _over_trials(passes, "go on")
    yield '"Say that again" repeats', ("say that again",), _over_trials(passes, "repeat")


def _waits(speed: str) -> Iterator[Row]:
    measures = {
        "Median first sound": _over_trials(median_latency, "first sound"),
        "Median first word of the answer": _over_trials(median_latency, "first word"),
        "First sound within 0.5 s": _within("first sound", 0.5),
        "First word within 2 s": _within("first word", 2),
        "No silence over 1.5 s": _within("longest silence", 1.5),
        "With a lead-in": _lead_ins,
        "Different lead-ins": _different_lead_ins,
    }
    return ((label, (speed,), measure) for label, measure in measures.items())


def tabulate_answers(outcomes: list[Answered]) -> list[Table]:
    systems = dict.fromkeys(outcome.system for outcome in outcomes)
    speeds = dict.fromkeys(outcome.set for outcome in outcomes if "LLM" in outcome.set)
    layouts = {
        "Synthetic speech: delegation": _delegation(),
        "Synthetic speech: accuracy": _accuracy(),
        "Synthetic speech: corrections and orders": _corrections(),
    } | {f"Real speech: waits, {speed}": _waits(speed) for speed in speeds}
    tables = []
    for title, layout in layouts.items():
        rows = {}
        for label, sets, measure in layout:
            if part := [outcome for outcome in outcomes if outcome.set in sets]:
                row = {s: measure([o for o in part if o.system == s]) for s in systems}
                if any(figure.value is not None for figure in row.values()):
                    rows[label] = row
        tables += [Table(title, rows)] if rows else []
    return tables
