"""Time a fresh program from its launch to the end of its first tick, with the caches filled."""

import json
import subprocess
import time
from typing import Any

import numpy as np

import duplexlm
from duplexlm._child import python_command


def seconds_to_first_tick(loading: dict[str, Any]) -> float | None:
    """None if it failed."""
    command = python_command(__name__, "_first_tick", json.dumps(loading), str(time.time()))
    child = subprocess.run(command, capture_output=True, check=False)
    return None if child.returncode else round(float(child.stdout), 1)


def _first_tick(loading: str, launched: str) -> None:
    with duplexlm.load(**json.loads(loading)) as model, model.conversation() as conversation:
        conversation.step(np.zeros(duplexlm.FRAME_SAMPLES))
        print(time.time() - float(launched))
