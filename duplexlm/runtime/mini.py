"""The backend of `mini`: Mimi's encoder, the transformer and, for its own voice, two more steps."""

import logging
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from itertools import repeat
from pathlib import Path
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from duplexlm._device import release_freed_memory
from duplexlm.codec.codes import SILENCE
from duplexlm.model.features import READING_WIDTH
from duplexlm.model.prosody import prosody_of
from duplexlm.runtime.backend import Observation, Prediction, Slot, Voiced
from duplexlm.runtime.exported import Exported, ExportError, Part, exported_listener, graph_file
from duplexlm.tts.speech import Plan

_log = logging.getLogger(__name__)
_EXPORTS_AT_ONCE = 2


@dataclass(frozen=True, kw_only=True)
class MiniSpec:
    checkpoint: Path
    own_voice: bool
    device: str
    fast: bool

    @property
    def parts(self) -> tuple[Part, ...]:
        return get_args(Part)[: None if self.own_voice else 2]

    def export(self) -> bool:
        """Make any missing graphs. Returns whether the parts can run on ONNX Runtime."""
        if self.device != "cpu":
            return False
        try:
            with ThreadPoolExecutor(_EXPORTS_AT_ONCE) as pool:
                graphs = ("words", *self.parts)
                list(pool.map(graph_file, graphs, repeat(self.fast), repeat(self.checkpoint)))
        except ExportError as error:
            _log.warning("Going on in plain PyTorch, which may not keep up. %s", error)
            return False
        return True


class MiniBackend:
    def __init__(self, spec: MiniSpec, exported: bool) -> None:
        self.speaks, self._is_on_cpu = spec.own_voice, spec.device == "cpu"
        self._listening, self._speaking = threading.Lock(), threading.Lock()
        self._second_core, folder = ThreadPoolExecutor(1), spec.checkpoint
        self.stages: dict[str, Any]
        if exported:
            self.listener = exported_listener(folder)
            self.stages = {part: Exported(part, spec.fast, folder) for part in spec.parts}
        else:
            from duplexlm.runtime.networks import TorchStage, load_listener

            self.listener = load_listener(folder)
            self.stages = {p: TorchStage(p, spec.fast, folder, spec.device) for p in spec.parts}
        self._no_words = np.zeros(self.listener.config.temporal.dim)
        release_freed_memory()

    def admit(self, slot: Slot, seed: int) -> None:
        """A slot takes its rows when it first steps."""

    def prompt(self, slot: Slot, role: str | None = None, voice: str | None = None) -> None:
        """Its networks take no prompts."""

    def listen(self, observations: Sequence[Observation]) -> list[Prediction]:
        encoder, users = self.stages["encoder"], [each.slot.user for each in observations]
        # The agent's sound is encoded only if a synthesiser made it.
        voiced = {n: o for n, o in enumerate(observations) if not o.agent_codes and o.agent.any()}
        audio = np.stack([o.user for o in observations] + [o.agent for o in voiced.values()])
        known = np.stack(list(map(self._known, observations)))
        with self._listening:
            for each in (o for n, o in enumerate(observations) if n not in voiced):
                encoder.release(each.slot.agent)
            streams = users + [each.slot.agent for each in voiced.values()]
            codes, latents = encoder.run(streams, audio)
            for row, n in enumerate(voiced, start=len(users)):
                known[n, 1 : 1 + len(SILENCE)] = codes[row, 0]
            heard = [known[:, None], codes[: len(users)], latents[: len(users)]]
            if self.listener.config.has_memory:
                heard.append(prosody_of(audio[: len(users)])[:, None])
            read = np.concatenate(heard, axis=-1, dtype=np.float32)
            (probabilities,) = self.stages["temporal"].run(users, read)
            return [Prediction(*row) for (row,) in probabilities.tolist()]

    def speak(self, plans: Mapping[Slot, Plan]) -> Voiced:
        if not plans:
            return {}
        streams, rows = [slot.agent for slot in plans], np.stack(list(plans.values()))
        with self._speaking:
            codes, latents = self.stages["depth"].run(streams, rows[:, None])
            (audio,) = self.stages["decoder"].run(streams, latents)
            frames = zip(audio.clip(-1, 1), codes[:, 0].tolist(), strict=True)
            return {slot: (x, tuple(its), ()) for slot, (x, its) in zip(plans, frames, strict=True)}

    def begin_speaking(self, plans: Mapping[Slot, Plan]) -> Future[Voiced]:
        """On a CPU this takes a second core. If that is busy, it costs no more than `speak`."""
        if plans and self._is_on_cpu:
            with suppress(RuntimeError):  # Executors refuse work once the main thread has ended.
                return self._second_core.submit(self.speak, plans)
        (done := Future[Voiced]()).set_result(self.speak(plans))
        return done

    def hush(self, slot: Slot) -> None:
        with self._speaking:
            for name in self.stages.keys() & {"depth", "decoder"}:
                self.stages[name].release(slot.agent)

    def leave(self, slot: Slot) -> None:
        self.hush(slot)
        with self._listening:
            self.stages["temporal"].release(slot.user)
            self.stages["encoder"].release(slot.user)
            self.stages["encoder"].release(slot.agent)

    def _known(self, o: Observation) -> NDArray:
        """The temporal step's input, but for the audio."""
        facts = [o.token, *(o.agent_codes or SILENCE), o.action, o.status, *o.ending, *o.reading]
        words = self.listener.vector(o.words) if o.words else self._no_words
        return np.concatenate([facts, np.zeros(READING_WIDTH - len(o.reading)), words])
