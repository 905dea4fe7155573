"""Record docs/samples: each voice reads a text, and a scripted user talks to the default model."""

import argparse
from collections.abc import Callable
from pathlib import Path

import numpy as np
import soundfile

import duplexlm
from duplexlm._clock import FRAME_SAMPLES, SAMPLE_RATE, Audio, ticks
from duplexlm._files import atomic
from duplexlm.model.source import locate
from duplexlm.tts.kokoro import Kokoro
from training.mini.evaluate_voice import voices_of
from training.mini.hums import hummed_backchannel

_HUM, _HUM_SEED = "Mm-hmm.", 8  # Kokoro garbles it, so it is hummed at a man's pitch.
_READING = (
    "Bees find their way home by remembering the angle of the sun. Your table is booked for "
    "7:30 pm on March 3, and the code is 40772. Yes. Would you like me to look for a later train?"
)
# Each line, the voice that answers, and how many of the LLM's words pass. None: all of them.
_SCRIPT = [
    ("Can you tell me how bees make honey?", "female", 4),
    (_HUM, "female", 4),
    ("Sorry, hold on. What is the capital of Australia?", "female", None),
    ("And what is twelve times fourteen?", "male", None),
    ("Great, thank you.", "male", None),
]
_LONGEST_WAIT = ticks(15)


def _hum() -> Audio:
    hum = hummed_backchannel(np.random.default_rng(_HUM_SEED))
    return np.pad(0.3 * hum / np.abs(hum).max(), (0, -len(hum) % FRAME_SAMPLES)).astype(np.float32)


def _save(path: Path, audio: Audio) -> None:
    with atomic(path) as partial:
        options = {"format": "OGG", "compression_level": 0.9}
        soundfile.write(partial, audio.clip(-1, 1), SAMPLE_RATE, "OPUS", **options)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--user", default="am_michael", help="a Kokoro voice's name or file")
    args = parser.parse_args()

    for name, read in voices_of(locate("mini")).items():
        _save(args.folder / f"{name}.ogg", read(_READING))
    user, mixed, events = Kokoro(args.user), list[Audio](), list[duplexlm.Event]()
    with duplexlm.load() as model, model.conversation(llm_delay=0.8) as conversation:

        def step(frame: Audio) -> None:
            audio, event = conversation.step(frame)
            mixed.append(0.8 * (audio + frame))
            events.append(event)
            if event.text or event.interruption:
                print(event.time, event.source, event.text, event.interruption or "")

        def listen(is_over: Callable[[], bool], longest: int = _LONGEST_WAIT) -> None:
            for _ in range(longest):
                if not is_over():
                    step(np.zeros(FRAME_SAMPLES, np.float32))

        def say(line: str, words: int | None) -> None:
            listen(lambda: False, ticks(0.3) * conversation.idle)
            print(events[-1].time, "user", line)
            audio = _hum() if line == _HUM else user.render(line).audio
            for frame in audio.reshape(-1, FRAME_SAMPLES):
                step(frame)
            end = len(events)
            if words:
                listen(
                    lambda: sum(e.source == "llm" and e.text != "" for e in events[end:]) >= words
                )
            else:
                listen(lambda: any(event.text for event in events[end:]) and conversation.idle)

        step(np.zeros(FRAME_SAMPLES, np.float32))
        for line, voice, words in _SCRIPT:
            conversation.voice = voice
            say(line, words)
    _save(args.folder / "conversation.ogg", np.concatenate(mixed))


if __name__ == "__main__":
    main()
