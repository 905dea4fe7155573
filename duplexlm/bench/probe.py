"""A probe is a scripted conversation with a checkpoint, scored by its events and its audio."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from duplexlm._clock import FRAME_SAMPLES, TICK_S, Audio, samples, ticks
from duplexlm._errors import DuplexError
from duplexlm.api import Conversation, Model
from duplexlm.bench.archive import archived, fingerprint
from duplexlm.bench.catalog import SystemCatalog
from duplexlm.bench.lines import looped, room_tone
from duplexlm.bench.manifest import SHIPPED, read_manifest
from duplexlm.bench.player import LONGEST_WAIT_S, Condition, SimulatedUser
from duplexlm.bench.results import Figure, Outcome, Row, Table, make_table, median_latency, share
from duplexlm.bench.scene import Clip, Scene, Step
from duplexlm.bench.scoring import EARLY_S, Trial
from duplexlm.bench.system import audible_spans
from duplexlm.dialogue.event import Event, Source
from duplexlm.jobs import Ask
from duplexlm.llm.prompt import system_message
from duplexlm.llm.router import JobRouter
from duplexlm.train.activity import Span
from duplexlm.worker.mailbox import Mailbox

ANSWERS_WITHIN_S = 5.0
_LONGEST_REPLY_S = 60

Findings = Iterator[Trial | dict[str, Any]]  # trials, and notes of what was heard, sent and said


@dataclass(frozen=True)
class Probe:
    id: str
    set: str
    steps: list[Step]  # They identify its recording, and the first gives the room tone.
    script: Callable[["ProbeUser"], Findings]
    options: dict[str, Any] = field(default_factory=dict)  # of its conversation
    wants_story: bool = False  # as its LLM, unless one is named


@dataclass(frozen=True, kw_only=True)
class ProbeOutcome(Outcome):
    texts: list[dict[str, Any]]
    errors: list[str]


class ProbeUser(SimulatedUser):
    def __init__(self, model: Model, conversation: Conversation, first: Clip) -> None:
        super().__init__(conversation.step, FRAME_SAMPLES, room_tone(first.audio))
        self._model, self.conversation, self._forgotten = model, conversation, 0  # frames

    @property
    def now(self) -> float:
        return (self._forgotten + len(self.heard)) * TICK_S

    @property
    def model_speaks(self) -> bool:
        return self.events[-1].action == "speak"

    def speak(self, clip: Clip, keeps_tone: bool = False, until: Condition = lambda: False) -> Span:
        """Returns when the speech started and ended."""
        start, self._tone = self.now, self._tone if keeps_tone else room_tone(clip.audio)
        whole = np.concatenate([clip.audio, self._tone[: -len(clip.audio) % FRAME_SAMPLES]])
        whole = whole + looped(self._tone, 0, len(whole)) * keeps_tone
        for frame in whole.reshape(-1, FRAME_SAMPLES):
            if not until():
                self._step(frame)
        return start + clip.speech[0][0], start + clip.speech[-1][1]

    def hear_reply(self, since: float, unless: Condition = lambda: False) -> bool:
        """Listen to its end. Returns whether there was one."""
        replied = self.wait(LONGEST_WAIT_S, lambda: self.words(since))
        self.wait(_LONGEST_REPLY_S, lambda: self.conversation.idle or unless())
        return replied

    def ask(self, step: Step) -> Span:
        """Speak, and hear the whole reply."""
        start, end = self.speak(step.read())
        self.hear_reply(end - EARLY_S)
        return start, end

    def ask_in_text(self, question: str) -> str:
        """The same LLM with the same role, but with no speech on the way in or out."""
        services = self._model._services
        mailbox = Mailbox(JobRouter(services, ()).submit, live=False, llm_delay=None)
        role = system_message(None, services.language)
        mailbox.send(Ask([role, {"role": "user", "content": question}]), now=0)
        results = [result for _, result in mailbox.finish_all()]
        if error := results[-1].error:
            raise DuplexError(error)
        return "".join(result.text for result in results).strip()

    def gap_after(self, end: float, most_s: float = ANSWERS_WITHIN_S) -> float | None:
        """Waits for the model to begin a reply, and returns how long that took."""

        def onset() -> float | None:
            return next((a for a, _ in self.sounds(end - 1) if a >= end - EARLY_S), None)

        self.wait(end + most_s - self.now, lambda: onset() is not None)
        return None if (start := onset()) is None else start - end

    def forget(self) -> None:
        """Let go of all that has been recorded so far."""
        self._forgotten += len(self.heard)
        self.heard, self.said, self.events = [], self.said[-1:], self.events[-1:]

    def sounds(self, since: float, until: float = math.inf) -> list[Span]:
        """When the model could be heard, to the nearest frame at either end."""
        first = max(0, ticks(since) - self._forgotten)
        last = max(first, ticks(min(until, self.now)) - self._forgotten)
        audio = np.concatenate([self.said[0][:0], *self.said[first:last]])
        offset = (self._forgotten + first) * TICK_S
        return [(offset + start, offset + end) for start, end in audible_spans(audio)]

    def between(self, since: float = 0, until: float = math.inf) -> list[Event]:
        return [event for event in self.events if since <= event.time < until]

    def words(self, since: float = 0, until: float = math.inf, source: Source | None = None) -> str:
        events = self.between(since, until)
        return "".join(event.text for event in events if source in (None, event.source)).strip()

    def recognised(self, since: float = 0) -> str:
        return "".join(event.user_text for event in self.between(since))

    def delegations(self, since: float = 0) -> list[Event]:
        return [event for event in self.between(since) if event.delegate]

    def transcript(self, since: float = 0) -> dict[str, Any]:
        events = self.between(since)
        return {
            "heard": self.recognised(since).strip(),
            "overheard": " ".join(event.overheard for event in events if event.overheard),
            "settings": [event.settings for event in events if event.settings],
            "said": self.words(since),
        }


def run_probe(probe: Probe, name: str, catalog: SystemCatalog, folder: Path) -> ProbeOutcome:
    """A stored conversation that had errors is played again."""

    def record() -> tuple[Audio, object]:
        model = catalog.model(name)
        with model.conversation(**catalog.options | probe.options) as conversation:
            user = ProbeUser(model, conversation, probe.steps[0].read())
            findings = list(probe.script(user))
        notes = {
            "trials": [asdict(each) for each in findings if isinstance(each, Trial)],
            "texts": [each for each in findings if not isinstance(each, Trial)],
            "errors": [event.error for event in user.events if event.error],
        }
        return np.stack([np.concatenate(user.said[:-1]), np.concatenate(user.heard)], 1), notes

    def read(path: Path, notes: Any) -> ProbeOutcome:
        notes |= {"trials": [Trial(**trial) for trial in notes["trials"]], "recording": path}
        return ProbeOutcome(system=name, line="clean", scene=probe.id, set=probe.set, **notes)

    scene = Scene(id=probe.id, set=probe.set, steps=probe.steps)
    identity = name, catalog.settings(name), probe.options, fingerprint(scene)
    return archived(folder, identity, record, read, is_final=lambda kept: not kept.errors)


def tabulate_marks(outcomes: list[ProbeOutcome], title: str) -> list[Table]:
    """A row for each kind of trial in that set. Those that agree up to a colon stand together."""
    part = [outcome for outcome in outcomes if outcome.set == title]

    def trial_row(label: str) -> Row:
        having = [o for o in part if any(trial.moment == label for trial in o.trials)]
        return label, having, (median_latency if label.startswith("Median") else share)(label)

    def figures(outcome: ProbeOutcome) -> dict[str, float]:
        return {k: v for text in outcome.texts for k, v in text.get("figures", {}).items()}

    def figure_row(label: str) -> Row:
        having = [outcome for outcome in part if label in figures(outcome)]
        return label, having, lambda its: Figure(value=figures(its[0])[label], unit="count", of=1)

    rows = [
        *map(trial_row, dict.fromkeys(trial.moment for o in part for trial in o.trials)),
        *map(figure_row, dict.fromkeys(label for o in part for label in figures(o))),
    ]
    rows.sort(key=lambda row: row[0].partition(":")[0])
    return make_table(title, rows, dict.fromkeys(o.system for o in part), keeps_empty_rows=True)


def mark(moment: str, passed: object, origin: str = "synthetic") -> Trial:
    return Trial(moment=moment, origin=origin, passed=bool(passed))


def void(moment: str, reason: str, origin: str = "synthetic") -> Trial:
    return Trial(moment=moment, origin=origin, void=reason)


@cache
def scenes_of(name: str) -> list[Scene]:
    return [scene for scene in read_manifest(SHIPPED) if (scene.set, scene.split) == (name, "test")]


def steps_of(scenes: Iterable[Scene], kind: str = "turn") -> list[Step]:
    return [step for scene in scenes for step in scene.steps if step.kind == kind]


def trimmed(step: Step, after_s: float, longest_s: float = 600) -> Clip:
    """With 0.1 s before its speech, and at most `after_s` behind."""
    clip = step.read()
    start = max(0.0, clip.speech[0][0] - 0.1)
    end = min(clip.speech[-1][1], start + longest_s)
    speech = [(a - start, min(b, end) - start) for a, b in clip.speech if a < end]
    return Clip(clip.audio[samples(start) : samples(end + after_s)], speech)
