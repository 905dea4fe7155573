"""Time tool calls from the user's last sound, on the bench's real turns, and count early ones."""

import argparse
from collections.abc import Iterator

import numpy as np

import duplexlm
from duplexlm._clock import FRAME_SAMPLES, samples
from duplexlm.bench.manifest import SHIPPED, read_manifest
from duplexlm.bench.scene import Clip
from duplexlm.jobs import Ask, Call, Result
from duplexlm.llm.providers import Results
from training.figures import rate, table

_SETS, _AFTER_S = ("fluent", "hesitant", "lengthened", "telephone"), 3


def act() -> str:
    """Do what was asked."""
    return "Done."


async def always_calls(job: Ask) -> Results:
    has_called = job.messages[-1]["role"] == "tool"
    yield Result(text="Done.") if has_called else Result(calls=(Call("1", "act", "{}"),))


def starts(model: duplexlm.Model, clip: Clip) -> Iterator[float]:
    """Of calls, in seconds after the turn's last sound, until the first that is not early."""
    end = clip.speech[-1][1]
    audio = np.pad(clip.audio, (0, samples(_AFTER_S) + -len(clip.audio) % FRAME_SAMPLES))
    with model.conversation(llm_delay=0.2, tools=[act]) as conversation:
        for frame in audio[: len(audio) // FRAME_SAMPLES * FRAME_SAMPLES].reshape(
            -1, FRAME_SAMPLES
        ):
            event = conversation.step(frame)[1]
            if any(call["state"] == "started" for call in event.tool_calls):
                yield event.time - end
                if event.time > end:
                    return


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--split", choices=["test", "tune"], default="test")
    parser.add_argument("--model", default="mini")
    args = parser.parse_args()
    scenes, rows = [each for each in read_manifest(SHIPPED) if each.split == args.split], []
    with duplexlm.load(args.model, llm="story") as model:
        model._services.llm, model._services.can_judge = always_calls, True
        for name in (name for name in _SETS if any(scene.set == name for scene in scenes)):
            steps = (step for scene in scenes if scene.set == name for step in scene.steps)
            turns = [list(starts(model, step.read())) for step in steps if step.kind == "turn"]
            waits = [times[-1] for times in turns if times and times[-1] > 0]
            early = sum(bool(times) and times[0] <= 0 for times in turns)
            median = f"{np.median(waits):.2f} (n={len(waits)})" if waits else ""
            rows.append([name.title(), median, rate(early, len(turns))])
    print(table(["Turns", "Median start, s", "Started in a pause"], rows))


if __name__ == "__main__":
    main()
