"""The speech that these suites draw on, and the marks that they share."""

from collections.abc import Iterable
from functools import cache

from duplexlm._clock import samples
from duplexlm.bench import manifest
from duplexlm.bench.answers.caller import Caller
from duplexlm.bench.answers.marking import normalised
from duplexlm.bench.answers.prompts import Prompt, read_prompts
from duplexlm.bench.scene import Clip, Scene, Step
from duplexlm.bench.scoring import EARLY_S, Trial

ANSWERS_WITHIN_S = 5.0


@cache
def prompts_of(kind: str) -> list[Prompt]:
    return [prompt for prompt in read_prompts().values() if prompt.kind == kind]


@cache
def scenes_of(name: str) -> list[Scene]:
    scenes = manifest.read_manifest(manifest.SHIPPED)
    return [scene for scene in scenes if (scene.set, scene.split) == (name, "test")]


def is_native(prompt: Prompt) -> bool:
    """Kokoro's American and British voices begin with those letters."""
    return prompt.voice[0] in "ab"


def steps_of(scenes: Iterable[Scene], kind: str = "turn") -> list[Step]:
    return [step for scene in scenes for step in scene.steps if step.kind == kind]


def trimmed(clip: Clip, after_s: float, longest_s: float = 600) -> Clip:
    """With 0.1 s before its speech, and at most `after_s` behind."""
    start = max(0.0, clip.speech[0][0] - 0.1)
    end = min(clip.speech[-1][1], start + longest_s)
    speech = [(a - start, min(b, end) - start) for a, b in clip.speech if a < end]
    return Clip(clip.audio[samples(start) : samples(end + after_s)], speech)


def mark(moment: str, passed: object, origin: str = "synthetic") -> Trial:
    return Trial(moment=moment, origin=origin, passed=bool(passed))


def gap_after(caller: Caller, end: float, most_s: float = ANSWERS_WITHIN_S) -> float | None:
    """Waits for it to begin a reply, and returns how long that took."""

    def onset() -> float | None:
        return next((a for a, _ in caller.sounds(end - 1) if a >= end - EARLY_S), None)

    caller.wait(end + most_s - caller.now, lambda: onset() is not None)
    return None if (start := onset()) is None else start - end


def has_answer(said: str, question: Prompt) -> bool:
    """A key may be the start of a word, as "prawn" is of "prawns"."""
    return any(f" {normalised(key).strip()}" in f" {normalised(said)}" for key in question.answers)


def transcript(caller: Caller, since: float = 0) -> dict[str, object]:
    events = caller.between(since)
    return {
        "heard": "".join(event.user_text for event in events).strip(),
        "overheard": " ".join(event.overheard for event in events if event.overheard),
        "settings": [event.settings for event in events if event.settings],
        "said": caller.words(since),
    }
