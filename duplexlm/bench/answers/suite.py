"""Choose the answers suite's conversations, play them, and keep each on disk."""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from duplexlm._errors import DuplexError
from duplexlm.api import Model
from duplexlm.bench import manifest
from duplexlm.bench.answers import probes
from duplexlm.bench.answers.caller import Caller
from duplexlm.bench.answers.probes import FAST_LLM_S, SLOW_LLM_S, Probe
from duplexlm.bench.answers.prompts import HARD, SMALL_TALK, Prompt, read_prompts
from duplexlm.bench.archive import fingerprint, recording_path, save_conversation
from duplexlm.bench.lineup import Lineup
from duplexlm.bench.results import Outcome
from duplexlm.bench.scene import Scene
from duplexlm.bench.scoring import Trial
from duplexlm.jobs import Ask
from duplexlm.llm.prompt import system_message
from duplexlm.llm.router import JobRouter
from duplexlm.worker.mailbox import Mailbox


@dataclass(frozen=True, kw_only=True)
class Answered(Outcome):
    texts: list[dict[str, Any]]
    errors: list[str]


def choose_probes(suites: list[str], limit: int | None, seed: int) -> list[Probe]:
    """`limit` counts the conversations of each kind."""
    prompts = read_prompts()

    def of(kind: str) -> list[Prompt]:
        return [prompt for prompt in prompts.values() if prompt.kind == kind]

    chosen = []
    if "delegation" in suites:
        chosen += [probes.query(p) for kind in (*HARD, *SMALL_TALK) for p in of(kind)[:limit]]
    if "corrections" in suites:
        corrections = of("correction")
        # Each booking has two corrections, two apart.
        for when, half in (("waiting", 0), ("speaking", 1)):
            for fix in [c for n, c in enumerate(corrections) if n // 2 % 2 == half][:limit]:
                pair = prompts[fix.control or ""], prompts[fix.corrects or ""]
                chosen.append(probes.booking(*pair, fix, when))
                chosen += [probes.booking(*pair, None, "control")] * half
        chosen += map(probes.orders, of("stop")[:limit], of("go on"))
    if "waits" in suites:
        scenes = manifest.read_manifest(manifest.SHIPPED)
        fluent = [scene for scene in scenes if (scene.set, scene.split) == ("fluent", "test")]
        for delay in (SLOW_LLM_S, FAST_LLM_S, None):
            for number, scene in enumerate(fluent[:limit]):
                turns = [step for step in scene.steps if step.kind == "turn"]
                chosen.append(probes.waits(scene.id, turns, delay, seed + number))
    return chosen


def answered(probe: Probe, name: str, lineup: Lineup, folder: Path) -> Answered:
    """Plays the probe, unless `folder` holds that very conversation, free of errors."""
    scene = Scene(id=probe.id, set=probe.set, steps=probe.steps)
    path = recording_path(folder, name, lineup.settings(name), probe.options, fingerprint(scene))
    outcome = partial(
        Answered, system=name, line="clean", scene=probe.id, set=probe.set, recording=path
    )
    try:
        if not (kept := _load(path, outcome)).errors:
            return kept
    except (OSError, ValueError, KeyError, TypeError):
        pass
    model = lineup.model(name)
    with model.conversation(**lineup.manner | probe.options) as conversation:
        caller = Caller(conversation, probe.steps[0].read())
        findings = probe.script(caller, partial(_typed_answer, model))
    notes = asdict(findings) | {"errors": [event.error for event in caller.events if event.error]}
    save_conversation(np.concatenate(caller.said[:-1]), np.concatenate(caller.heard), notes, path)
    return _load(path, outcome)


def _load(path: Path, outcome: Callable[..., Answered]) -> Answered:
    notes = json.loads(path.with_suffix(".json").read_bytes())
    return outcome(**notes | {"trials": [Trial(**trial) for trial in notes["trials"]]})


def _typed_answer(model: Model, question: str) -> str:
    """From the same LLM with the same role, but with no speech on the way in or out."""
    mailbox = Mailbox(JobRouter(model._services, ()).submit, live=False, llm_delay=None)
    mailbox.send(
        Ask(
            [system_message(None, model._services.language), {"role": "user", "content": question}]
        ),
        now=0,
    )
    results = [result for _, result in mailbox.finish_all()]
    if error := results[-1].error:
        raise DuplexError(error)
    return "".join(result.text for result in results).strip()
