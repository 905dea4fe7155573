"""The shortest microphone loop. Wear headphones: unlike `duplexlm talk`, it cancels no echo."""

from contextlib import suppress

import sounddevice

import duplexlm


def main() -> None:
    with (
        duplexlm.load() as model,
        model.conversation(say="Hello! Ask me anything.", live=True) as conversation,
        sounddevice.Stream(duplexlm.SAMPLE_RATE, channels=1, dtype="float32", latency=0.16) as card,
        suppress(KeyboardInterrupt),
    ):
        while True:
            frame, _ = card.read(duplexlm.FRAME_SAMPLES)
            sound, event = conversation.step(frame)
            card.write(sound)
            print(event.text, end="", flush=True)


if __name__ == "__main__":
    main()
