"""What the completion head makes of a recorded user's words at each silence, as it would live."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from duplexlm._clock import TICK_S
from duplexlm._files import sha256_of
from duplexlm.addressee.files import WEIGHTS_FILE
from duplexlm.addressee.reader import TurnReader
from duplexlm.model.features import READING_WIDTH
from duplexlm.train.prepared import Labels, Prepared, labels_path, save_array
from duplexlm.train.rollout import SHORTEST_SILENCE, silences_of
from duplexlm.train.transcripts import AGENT, USER


class CompletionReader:
    def __init__(self, checkpoint: Path) -> None:
        self._reader = TurnReader(checkpoint)
        self._digest = sha256_of(checkpoint / WEIGHTS_FILE)[:16]

    def file_of(self, recording: Prepared) -> Path | None:
        """It holds [frames, width], filled where a silence begins. None if there are no words."""
        path = labels_path(f"{recording.key}-{self._digest}").with_suffix(".npy")
        if self._reader.head and not path.exists():
            save_array(path, self._readings(recording))
        return path if self._reader.head and np.load(path, mmap_mode="r").any() else None

    def _readings(self, recording: Prepared) -> NDArray[np.float16]:
        labels, side = recording.labels(), recording.user_side()
        readings = np.zeros((recording.frames, READING_WIDTH), np.float16)
        for begin, end in silences_of(side.sounding):
            if begin and end - begin >= SHORTEST_SILENCE and side.in_turn[begin - 1]:
                agent, user = exchange_at(labels, begin * TICK_S)
                readings[begin] = self._reader.completion(agent, user) if user else 0
        return readings


def exchange_at(labels: Labels, time: float) -> tuple[str, str]:
    """The agent's last turn before the user's, and the user's words in theirs up to `time`."""
    start = max((start for start, _ in labels.floor.user_turns if start < time), default=0)
    reply = max((span for span in labels.floor.agent_turns if span[0] < start), default=(0, 0))
    partials = [text for text, reach in labels.partials if start < reach < time + TICK_S]
    user = partials[-1:] or [word.text for word in labels.said(USER, (start, time))]
    agent = [word.text for word in labels.said(AGENT, reply)]
    return " ".join(agent), " ".join(user).strip()
