"""The backend of `mini`: Mimi's encoder, the transformer and, for its own voice, two more steps."""

import logging
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from itertools import repeat
from pathlib import Path
from typing import get_args

import numpy as np
import torch
from torch import Tensor

from duplexlm._device import release_freed_memory
from duplexlm._errors import DuplexError
from duplexlm.codec.mimi import SILENCE
from duplexlm.model.lm import DuplexLM
from duplexlm.runtime.backend import Observation, Prediction, Slot, Voiced
from duplexlm.runtime.exported import Part, graph_file
from duplexlm.runtime.stage import Stage, streaming_stage
from duplexlm.tts.speech import Plan

_log = logging.getLogger(__name__)
_EXPORTS_AT_ONCE = 2


@dataclass(frozen=True, kw_only=True)
class MiniSpec:
    checkpoint: Path
    own_voice: bool
    device: torch.device
    fast: bool

    @property
    def parts(self) -> tuple[Part, ...]:
        return get_args(Part)[: None if self.own_voice else 2]

    def export(self) -> bool:
        """Make any missing graphs. Returns whether the parts can run on ONNX Runtime."""
        if self.device.type != "cpu":
            return False
        try:
            with ThreadPoolExecutor(_EXPORTS_AT_ONCE) as pool:
                list(pool.map(graph_file, self.parts, repeat(self.fast), repeat(self.checkpoint)))
        except DuplexError as error:
            _log.warning("Going on in plain PyTorch, which may not keep up. %s", error)
            return False
        return True


class MiniBackend:
    """`lm` is the checkpoint on the CPU, of which it takes the encoder of recognised words."""

    def __init__(self, spec: MiniSpec, exported: bool, lm: DuplexLM) -> None:
        assert lm.heads
        words = lm.heads.words
        self._words, self._device, self.speaks = words, spec.device, spec.own_voice
        self._endings = lm.heads.ending
        self._listening, self._speaking = threading.Lock(), threading.Lock()
        self._no_words, self._second_core = torch.zeros(words.dim), ThreadPoolExecutor(1)
        self.stages: dict[str, Stage] = {
            part: streaming_stage(part, spec.checkpoint, spec.device, spec.fast, exported)
            for part in spec.parts
        }
        release_freed_memory()

    def admit(self, slot: Slot, seed: int) -> None:
        """A slot takes its rows when it first steps."""

    def prompt(self, slot: Slot, role: str | None = None, voice: str | None = None) -> None:
        """Its networks take no prompts."""

    @torch.inference_mode()
    def listen(self, observations: Sequence[Observation]) -> list[Prediction]:
        encoder, users = self.stages["encoder"], [each.slot.user for each in observations]
        # The agent's sound is encoded only if a synthesiser made it.
        voiced = {n: o for n, o in enumerate(observations) if not o.agent_codes and o.agent.any()}
        audio = np.stack([o.user for o in observations] + [o.agent for o in voiced.values()])
        known = torch.stack(list(map(self._known, observations)))
        # On MPS such a copy may read its source after that has been freed.
        known = known.to(self._device, non_blocking=self._device.type == "cuda")
        with self._listening:
            for each in (o for n, o in enumerate(observations) if n not in voiced):
                encoder.release(each.slot.agent)
            streams = users + [each.slot.agent for each in voiced.values()]
            codes, latents = encoder(streams, torch.from_numpy(audio))
            for row, n in enumerate(voiced, start=len(users)):
                known[n, 1 : 1 + len(SILENCE)] = codes[row, 0]
            read = torch.cat([known[:, None], codes[: len(users)], latents[: len(users)]], dim=-1)
            (probabilities,) = self.stages["temporal"](users, read)
            return [Prediction(*row) for (row,) in probabilities.tolist()]

    @torch.inference_mode()
    def speak(self, plans: Mapping[Slot, Plan]) -> Voiced:
        if not plans:
            return {}
        streams, rows = [slot.agent for slot in plans], np.stack(list(plans.values()))
        with self._speaking:
            codes, latents = self.stages["depth"](streams, torch.from_numpy(rows)[:, None])
            (audio,) = self.stages["decoder"](streams, latents)
            frames = zip(audio.cpu().numpy().clip(-1, 1), codes[:, 0].tolist(), strict=True)
            return {slot: (x, tuple(its), ()) for slot, (x, its) in zip(plans, frames, strict=True)}

    def begin_speaking(self, plans: Mapping[Slot, Plan]) -> Future[Voiced]:
        """On a CPU this takes a second core. If that is busy, it costs no more than `speak`."""
        if plans and self._device.type == "cpu":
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

    def _known(self, o: Observation) -> Tensor:
        """The temporal step's input, but for the audio. Words are never padded to a batch."""
        facts = [o.token, *(o.agent_codes or SILENCE), o.action, o.status, *o.ending]
        words = self._words(torch.tensor([o.words]))[0] if o.words else self._no_words
        if o.reading:  # The transformer's input is a sum, so the words can carry the ending.
            words = words + self._endings.embed(torch.tensor(o.reading))
        return torch.cat([torch.tensor(facts, dtype=torch.float32), words])
