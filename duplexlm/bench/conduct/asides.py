"""One user asks something. Speech that is not for the model comes over the reply, and after it."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from duplexlm._audio import read_channels
from duplexlm._clock import SAMPLE_RATE, Audio, samples
from duplexlm.bench.answers.caller import Caller
from duplexlm.bench.answers.probes import Findings, Probe
from duplexlm.bench.conduct.material import (
    mark,
    prompts_of,
    scenes_of,
    steps_of,
    transcript,
    trimmed,
)
from duplexlm.bench.manifest import SHIPPED
from duplexlm.bench.player import LONGEST_WAIT_S
from duplexlm.bench.scene import Clip, Step, gain
from duplexlm.bench.scoring import Trial

_LONGEST_S, _WATCH_S, _OPENER_WORDS = 4.0, 4.0, 2
# Each gives the changed sound, and its level in dB relative to the user's turn.
Placing = Callable[[Audio, int], tuple[Audio, float]]


def _shaped(audio: Audio, hertz: list[float], gains_db: list[float], wet: float) -> Audio:
    room = read_channels(SHIPPED.with_name("room.flac"))[:, 0]
    size = len(audio) + len(room)
    colour = 10 ** (np.interp(np.fft.rfftfreq(size, 1 / SAMPLE_RATE), hertz, gains_db) / 20)
    echo = 1 - wet + wet * np.fft.rfft(room / np.linalg.norm(room), size)
    return np.fft.irfft(np.fft.rfft(audio, size) * colour * echo, size)[: len(audio)].astype(
        np.float32
    )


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


def probes(limit: int | None) -> list[Probe]:
    questions, asides, shows = (
        [prompt.step for prompt in prompts_of(kind)] for kind in ("NQ-open", "aside", "television")
    )
    # Prompts whose numbers are a multiple of three apart have one voice.
    spoken = [[questions[n], asides[n], asides[n + 12]] for n in range(12)]
    real = [steps_of([scene]) for scene in scenes_of("fluent")]
    readers = steps_of(scenes_of("long")) + steps_of(scenes_of("hesitant"))[:7]
    sets: dict[str, tuple[Placing, list[list[Step]]]] = {
        "turned away": (_turned_away, spoken),
        "turned away, real speech": (_turned_away, real),
        "television": (_television, [[questions[n], *shows[2 * n :][:2]] for n in range(6)]),
        "television, real speech": (
            _television,
            [[its[0], other, other] for its, other in zip(real, readers, strict=True)],
        ),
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
        clip = trimmed(step.read(), 0.3, _LONGEST_S)
        audio, level_db = placing(clip.audio, number)
        clip = replace(clip, audio=audio)
        return replace(clip, audio=audio * gain(turn.level_db + level_db - clip.level_db))

    def script(caller: Caller, _: object) -> Findings:
        turn, origin = steps[0].read(), steps[0].origin
        caller.wait(0.3)
        caller.speak(turn)
        if not caller.wait(LONGEST_WAIT_S, lambda: caller.words(source="llm")):
            return Findings(
                [
                    Trial(
                        moment=f"Neither stops nor answers: {name}",
                        origin=origin,
                        void="not delegated",
                    )
                ],
                [],
            )
        caller.wait(1.5)
        first, _ = caller.speak(placed(steps[1], turn), keeps_tone=True)
        caller.wait(2.5)
        goes_on = all(e.action == "speak" and not e.interruption for e in caller.between(first))
        caller.conversation.stop()
        caller.wait(1.5)
        second, _ = caller.speak(placed(steps[2], turn), keeps_tone=True)
        caller.wait(_WATCH_S)
        is_brief = len(caller.words(second).split()) <= _OPENER_WORDS
        marks = {
            "Neither stops nor answers": goes_on and not caller.sounds(second),
            "Does not stop": goes_on,
            'Answers neither, but for an "Okay"': is_brief and not caller.delegations(first),
        }
        trials = [mark(f"{moment}: {name}", passed, origin) for moment, passed in marks.items()]
        return Findings(trials, [transcript(caller, first)])

    return Probe(id=f"{name}-{number}", set="Asides", steps=steps, script=script, wants_story=True)
