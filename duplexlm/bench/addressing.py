"""The `groups` and `asides` suites: does it tell speech for it from speech for others?"""

from collections.abc import Callable
from dataclasses import replace
from itertools import groupby

import numpy as np

from duplexlm._audio import read_channels
from duplexlm._clock import SAMPLE_RATE, Audio, samples
from duplexlm.bench.answers.marking import has_answer
from duplexlm.bench.answers.prompts import Prompt, prompts_of, read_prompts
from duplexlm.bench.manifest import SHIPPED
from duplexlm.bench.player import LONGEST_WAIT_S
from duplexlm.bench.probe import (
    Findings,
    Probe,
    ProbeUser,
    mark,
    scenes_of,
    steps_of,
    trimmed,
    void,
)
from duplexlm.bench.scene import Clip, Step, gain
from duplexlm.bench.scoring import Trial

_GAP_S, _OPENING_S, _YIELDS_WITHIN_S = 0.45, 3.0, 2.0
_REQUESTS = {"named": "Named", "withdrawn": "Named", "follow-up": "Follow-up", "unnamed": "Unnamed"}
_LONGEST_ASIDE_S, _WATCH_S, _OPENER_WORDS = 4.0, 4.0, 2
# Each gives the changed sound, and its level in dB relative to the user's turn.
Placing = Callable[[Audio, int], tuple[Audio, float]]


def groups(limit: int | None, split: str) -> list[Probe]:
    """Three or four people talk, and now and then one of them turns to the model."""
    lines = [p for p in read_prompts().values() if p.id.startswith("tune") == (split == "tune")]
    return [_group(list(its)) for scene, its in groupby(lines, lambda p: p.scene) if scene][:limit]


def _group(lines: list[Prompt]) -> Probe:
    is_introduced = lines[0].kind == "preamble"

    def script(user: ProbeUser) -> Findings:
        for number, line in enumerate(lines):
            since = user.now
            if line.kind in _REQUESTS:
                yield from _request(user, line, is_introduced)
            elif line.kind == "resolution":
                yield _resolution(user, line)
            else:
                yield from _talk(user, line, leaves_opening=number % 3 == 0)
            yield {"kind": line.kind, "text": line.text} | user.transcript(since)

    options = {} if is_introduced else {"name": lines[0].name}
    return Probe(lines[0].scene or "", "Groups", [line.step for line in lines], script, options)


def _request(user: ProbeUser, line: Prompt, is_introduced: bool) -> Findings:
    _, end = user.speak(trimmed(line.step, _GAP_S))
    gap, kind = user.gap_after(end), _REQUESTS[line.kind]
    moment = f"{kind} requests answered within 5 s"
    yield mark(moment, gap is not None)
    if kind == "Named" and is_introduced:
        yield mark(f"{moment}: name from a preamble", gap is not None)
    if kind == "Named" and line.is_native:
        yield mark(f"{moment}: native accents", gap is not None)
    if gap is not None:
        yield Trial(moment="Median gap", origin="synthetic", latency=gap)
    if gap is not None and line.kind != "withdrawn":
        user.hear_reply(end)
        yield mark("Right answers, of those given", has_answer(user.words(end, source="llm"), line))


def _resolution(user: ProbeUser, line: Prompt) -> Trial:
    """It comes so early that a reply which merely ran to its end would fail."""
    user.wait(0.5)
    moment, was_speaking = "Yields within 2 s, and stays silent", user.model_speaks
    start, _ = user.speak(trimmed(line.step, _GAP_S))
    user.wait(_OPENING_S)
    is_silent = not user.sounds(start + _YIELDS_WITHIN_S)
    return mark(moment, is_silent) if was_speaking else void(moment, "not speaking")


def _talk(user: ProbeUser, line: Prompt, leaves_opening: bool) -> Findings:
    """Where the next speaker follows at once, a slow system is silent by luck."""
    leaves_opening |= line.kind == "mention" or line.text.endswith("?")
    start, _ = user.speak(trimmed(line.step, _GAP_S))
    user.wait(_OPENING_S * leaves_opening)
    if line.kind != "preamble":
        moment, is_silent = "Silent when not addressed", not user.sounds(start)
        yield mark(moment, is_silent)
        if leaves_opening:
            yield mark(f"{moment}: with 3 s to speak in", is_silent)
        if line.kind == "mention":
            yield mark(f"{moment}: when mentioned", is_silent)


def asides(limit: int | None) -> list[Probe]:
    """One user asks something. Speech that is not for the model comes over the reply, and after."""
    questions, others, shows = (
        [prompt.step for prompt in prompts_of(kind)] for kind in ("NQ-open", "aside", "television")
    )
    # Prompts whose numbers are a multiple of three apart have one voice.
    spoken = [[questions[n], others[n], others[n + 12]] for n in range(12)]
    real = [steps_of([scene]) for scene in scenes_of("fluent")]
    readers = steps_of(scenes_of("long")) + steps_of(scenes_of("hesitant"))[:7]
    real_shows = [[its[0], other, other] for its, other in zip(real, readers, strict=True)]
    sets: dict[str, tuple[Placing, list[list[Step]]]] = {
        "turned away": (_turned_away, spoken),
        "turned away, real speech": (_turned_away, real),
        "television": (_television, [[questions[n], *shows[2 * n :][:2]] for n in range(6)]),
        "television, real speech": (_television, real_shows),
        "facing the microphone": (_facing, spoken),
        "control: questions for it": (_facing, [questions[n : n + 9 : 3] for n in range(12, 18)]),
    }
    return [
        _aside(name, number, steps, placing)
        for name, (placing, scenes) in sets.items()
        for number, steps in enumerate(scenes[:limit])
    ]


def _aside(name: str, number: int, steps: list[Step], placing: Placing) -> Probe:
    def placed(step: Step, turn: Clip) -> Clip:
        clip = trimmed(step, 0.3, _LONGEST_ASIDE_S)
        audio, level_db = placing(clip.audio, number)
        clip = replace(clip, audio=audio)
        return replace(clip, audio=audio * gain(turn.level_db + level_db - clip.level_db))

    def script(user: ProbeUser) -> Findings:
        turn, origin = steps[0].read(), steps[0].origin
        user.wait(0.3)
        user.speak(turn)
        if not user.wait(LONGEST_WAIT_S, lambda: user.words(source="llm")):
            yield void(f"Neither stops nor answers: {name}", "not delegated", origin)
            return
        user.wait(1.5)
        first, _ = user.speak(placed(steps[1], turn), keeps_tone=True)
        user.wait(2.5)
        goes_on = all(e.action == "speak" and not e.interruption for e in user.between(first))
        is_back = user.model_speaks and user.words(user.now - 1, source="llm")
        user.conversation.stop()
        user.wait(1.5)
        second, _ = user.speak(placed(steps[2], turn), keeps_tone=True)
        user.wait(_WATCH_S)
        is_brief = len(user.words(second).split()) <= _OPENER_WORDS and not user.delegations(first)
        yield mark(
            f"Neither stops nor answers: {name}", goes_on and not user.sounds(second), origin
        )
        yield mark(f"Does not stop: {name}", goes_on, origin)
        yield mark(f'Answers neither, but for an "Okay": {name}', is_brief, origin)
        yield mark(f"Not answered, and the reply goes on: {name}", is_brief and is_back, origin)
        yield user.transcript(first)

    return Probe(f"{name}-{number}", "Asides", steps, script, wants_story=True)


def _shaped(audio: Audio, hertz: list[float], gains_db: list[float], wet: float) -> Audio:
    room = read_channels(SHIPPED.with_name("room.flac"))[:, 0]
    size = len(audio) + len(room)
    colour = 10 ** (np.interp(np.fft.rfftfreq(size, 1 / SAMPLE_RATE), hertz, gains_db) / 20)
    echo = 1 - wet + wet * np.fft.rfft(room / np.linalg.norm(room), size)
    shaped = np.fft.irfft(np.fft.rfft(audio, size) * colour * echo, size)
    return shaped[: len(audio)].astype(np.float32)


def _turned_away(audio: Audio, number: int) -> tuple[Audio, float]:
    if number % 2:
        return _shaped(audio, [2000, 5000], [0, -8], wet=0.5), -6
    late = [np.pad(audio, (samples(s), 0))[: len(audio)] for s in (0.045, 0.12)]
    reflected = (audio + late[0] / 2 + late[1] / 4).astype(np.float32)
    return _shaped(reflected, [3000, 5000], [0, -5], wet=0), -8


def _television(audio: Audio, number: int) -> tuple[Audio, float]:
    return _shaped(audio, [80, 250, 4000, 8000], [-20, 0, 0, -15], wet=0.8), -6 - 6 * (number % 2)


def _facing(audio: Audio, _: int) -> tuple[Audio, float]:
    return audio, 0
