"""Answer one recording through the Python API: python answer_recording.py IN OUT.wav"""

import sys

import numpy as np
import soundfile
import soxr

import duplexlm


def main(source: str, destination: str) -> None:
    audio, rate = soundfile.read(source, dtype="float32", always_2d=True)
    audio = soxr.resample(audio.mean(axis=1), rate, duplexlm.SAMPLE_RATE)
    time_to_answer = 200 * duplexlm.FRAME_SAMPLES
    audio = np.pad(audio, (0, -len(audio) % duplexlm.FRAME_SAMPLES + time_to_answer))

    reply = [np.zeros(duplexlm.FRAME_SAMPLES, np.float32)]  # Each step returns the next frame.
    with duplexlm.load() as model, model.conversation() as conversation:
        for frame in audio.reshape(-1, duplexlm.FRAME_SAMPLES):
            sound, event = conversation.step(frame)
            reply.append(sound)
            print(event.text, end="", flush=True)
    print()
    soundfile.write(destination, np.concatenate(reply), duplexlm.SAMPLE_RATE)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
