"""The backend of `mini`: Mimi's encoder, the transformer and, for its own voice, two more steps."""

import logging
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

import numpy as np
import torch
from torch import Tensor

from duplexlm._errors import DuplexError
from duplexlm.codec.mimi import SILENCE
from duplexlm.model.lm import DuplexLM
from duplexlm.runtime.backend import Observation, Prediction, Slot, Voiced
from duplexlm.runtime.exported import graph_file
from duplexlm.runtime.parts import Part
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
                list(
                    pool.map(lambda part: graph_file(part, self.fast, self.checkpoint), self.parts)
                )
        except DuplexError as error:
            _log.warning("Going on in plain PyTorch, which may not keep up. %s", error)
            return False
        return True


class MiniBackend:
    """`lm` is the checkpoint on the CPU, of which it takes the encoder of recognised words."""

    def __init__(self, plan: MiniSpec, exported: bool, lm: DuplexLM) -> None:
        assert lm.heads
        words = lm.heads.words
        self._words, self._device, self.speaks = words, plan.device, plan.own_voice
        self._listening, self._speaking = threading.Lock(), threading.Lock()
        self._no_words, self._second_core = torch.zeros(words.dim), ThreadPoolExecutor(1)
        self.stages: dict[str, Stage] = {
            part: streaming_stage(part, plan.checkpoint, plan.device, plan.fast, exported)
            for part in plan.parts
        }

    def admit(self, slot: Slot, seed: int) -> None:
        """A slot takes its rows when it first steps."""

    def prompt(self, slot: Slot, role: str | None = None, voice: str | None = None) -> None:
        """Its networks take no prompts."""

    @torch.inference_mode()
    def listen(self, observations: Sequence[Observation]) -> list[Prediction]:
        encoder, users = self.stages["encoder"], [p.slot.user for p in observations]
        # The agent's sound is encoded only if a synthesiser made it.
        foreign = [n for n, p in enumerate(observations) if not p.agent_codes and p.agent.any()]
        audio = np.stack(
            [*(p.user for p in observations), *(observations[n].agent for n in foreign)]
        )
        known = torch.stack(list(map(self._known, observations))).to(
            self._device, non_blocking=True
        )
        with self._listening:
            for observation in (p for n, p in enumerate(observations) if n not in foreign):
                encoder.release(observation.slot.agent)
            streams = users + [observations[n].slot.agent for n in foreign]
            codes, latents = encoder(streams, torch.from_numpy(audio))
            for row, n in enumerate(foreign, start=len(users)):
                known[n, 1 : 1 + len(SILENCE)] = codes[row, 0]
            read = torch.cat([known[:, None], codes[: len(users)], latents[: len(users)]], dim=-1)
            (chances,) = self.stages["temporal"](users, read)
            return [Prediction(*row) for (row,) in chances.tolist()]

    @torch.inference_mode()
    def speak(self, plans: Mapping[Slot, Plan]) -> Voiced:
        if not plans:
            return {}
        streams, rows = [slot.agent for slot in plans], np.stack(list(plans.values()))
        with self._speaking:
            (codes,) = self.stages["depth"](streams, torch.from_numpy(rows)[:, None])
            (audio,) = self.stages["decoder"](streams, codes)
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

    def _known(self, p: Observation) -> Tensor:
        """The temporal step's input, but for the audio. Words are never padded to a batch."""
        facts = [p.token, *(p.agent_codes or SILENCE), p.action, p.status, *p.ending]
        words = self._words(torch.tensor([p.words]))[0] if p.words else self._no_words
        return torch.cat([torch.tensor(facts, dtype=torch.float32), words])
