"""The plug-in for Duplex-MPE: `--model duplexlm.mpe:factory`."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

import duplexlm
from duplexlm._clock import FRAME_SAMPLES, SAMPLE_RATE, Audio

__all__ = ["factory"]


def factory(config: Mapping[str, Any] | None = None) -> Callable[[], "_Scenario"]:
    """`config` holds any arguments of `duplexlm.load` and of `Model.conversation`."""
    config = config or {}
    loading, options = (
        {name: config[name] for name in inspect.signature(function).parameters if name in config}
        for function in (duplexlm.load, duplexlm.Model.conversation)
    )
    if unknown := config.keys() - loading.keys() - options.keys():
        raise duplexlm.DuplexError(
            f"{min(unknown)}: is no argument of `load` or `Model.conversation`. Correct the config."
        )
    model = duplexlm.load(**loading)
    return lambda: _Scenario(model.conversation(**options))


class _Scenario:
    sr = out_sr = SAMPLE_RATE

    def __init__(self, conversation: "duplexlm.Conversation") -> None:
        self._conversation, self._heard = conversation, np.zeros(0, np.float32)
        self._said = np.zeros(FRAME_SAMPLES, np.float32)  # The reply to a frame comes after it.

    def feed(self, audio: ArrayLike) -> Audio:
        """Returns as many samples as it is given."""
        chunk = np.asarray(audio, np.float32)
        self._heard = np.concatenate([self._heard, chunk])
        while len(self._heard) >= FRAME_SAMPLES:
            frame, self._heard = np.split(self._heard, [FRAME_SAMPLES])
            self._said = np.concatenate([self._said, self._conversation.step(frame)[0]])
        said, self._said = np.split(self._said, [len(chunk)])
        return said

    def close(self) -> None:
        self._conversation.close()
