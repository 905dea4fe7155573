"""Time a fresh program's start, and weigh it. The timing code's own imports stay out of both."""

import json
import subprocess
import time
from pathlib import Path
from typing import Any

import numpy as np
import psutil

import duplexlm
from duplexlm._audio import read_frames
from duplexlm._child import python_command
from duplexlm._clock import ticks

_ANSWER_S = 4


def fresh_start(loading: dict[str, Any], question: Path) -> tuple[float | None, int | None]:
    """The seconds from launch to the first tick, and the megabytes once it has answered."""
    arguments = json.dumps(loading), str(question), str(time.time())
    command = python_command(__name__, "_converse", *arguments)
    child = subprocess.run(command, capture_output=True, check=False)
    return (None, None) if child.returncode else tuple(json.loads(child.stdout))


def _converse(loading: str, question: str, launched: str) -> None:
    silence = np.zeros(duplexlm.FRAME_SAMPLES, np.float32)
    with duplexlm.load(**json.loads(loading)) as model, model.conversation() as conversation:
        conversation.step(silence)
        seconds = time.time() - float(launched)
        for frame in [*read_frames(Path(question))] + [silence] * ticks(_ANSWER_S):
            conversation.step(frame)
        processes = [own := psutil.Process(), *own.children()]
        resident = sum(process.memory_info().rss for process in processes)
        print(json.dumps([round(seconds, 1), resident // 10**6]))
