"""The networks of the tick, which all of a model's conversations step through together."""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from duplexlm._clock import Audio
from duplexlm.codec.mimi import SILENCE
from duplexlm.model.lm import Action, DuplexLM, Status
from duplexlm.runtime.exported import Part
from duplexlm.runtime.pool import Stream
from duplexlm.runtime.stage import Stage, streaming_stage
from duplexlm.runtime.temporal import temporal_stage
from duplexlm.voice.speech import Plan

Codes = tuple[int, ...]


class Seat:
    """One conversation's streams."""

    def __init__(self) -> None:
        self.user, self.agent = Stream(), Stream()


@dataclass(frozen=True, kw_only=True)
class Percept:
    """What the model reads on one tick."""

    seat: Seat
    user: Audio
    agent: Audio
    agent_codes: Codes | None  # known if the model made the sound itself
    token: int
    action: Action
    status: Status
    words: list[int] | None
    ending: list[int]


@dataclass(frozen=True)
class Chances:
    speak: float
    backchannel: float
    user_speech: float
    delegate: float


class Engine:
    """`voice` is the checkpoint whose own voice it speaks with, if any."""

    def __init__(self, lm: DuplexLM, voice: Path | None, fast: bool) -> None:
        self._lm, self._lock, self.speaks = lm, threading.Lock(), bool(voice)
        parts: list[Part] = ["encoder", "depth", "decoder"] if voice else ["encoder"]
        self._no_words = torch.zeros(lm.config.temporal.dim, device=lm.device)
        self.stages: dict[str, Stage] = {
            part: streaming_stage(part, voice or Path(), lm.device, fast) for part in parts
        }
        self.stages["temporal"] = temporal_stage(lm)

    @torch.inference_mode()
    def listen(self, percepts: Sequence[Percept]) -> list[Chances]:
        encoder, users = self.stages["encoder"], [p.seat.user for p in percepts]
        # The agent's sound is encoded only if a synthesiser made it.
        foreign = [n for n, p in enumerate(percepts) if not p.agent_codes and p.agent.any()]
        audio = np.stack([*(p.user for p in percepts), *(percepts[n].agent for n in foreign)])
        facts = [
            [p.token, *(p.agent_codes or SILENCE), p.action, p.status, *p.ending] for p in percepts
        ]
        with self._lock:
            for percept in (p for n, p in enumerate(percepts) if n not in foreign):
                encoder.release(percept.seat.agent)
            streams = users + [percepts[n].seat.agent for n in foreign]
            codes, latents = encoder(streams, torch.from_numpy(audio))
            known = torch.tensor(facts).to(codes.device, non_blocking=True)
            for row, n in enumerate(foreign, start=len(users)):
                known[n, 1 : 1 + len(SILENCE)] = codes[row, 0]
            words = torch.stack([self._word_vector(p.words) for p in percepts])
            heard = codes[: len(users)], latents[: len(users)]
            (chances,) = self.stages["temporal"](users, known, words, *heard)
            return [Chances(*row) for row in chances.tolist()]

    @torch.inference_mode()
    def speak(self, plans: Mapping[Seat, Plan]) -> list[tuple[Audio, Codes]]:
        """The next frame of each. A seat goes on from its last one, unless it was hushed."""
        streams, rows = [seat.agent for seat in plans], np.stack(list(plans.values()))
        with self._lock:
            (codes,) = self.stages["depth"](streams, torch.from_numpy(rows)[:, None])
            (audio,) = self.stages["decoder"](streams, codes)
            sounds = audio.cpu().numpy().clip(-1, 1)
            return list(zip(sounds, map(tuple, codes[:, 0].tolist()), strict=True))

    def hush(self, seat: Seat) -> None:
        with self._lock:
            for name in self.stages.keys() & {"depth", "decoder"}:
                self.stages[name].release(seat.agent)

    def leave(self, seat: Seat) -> None:
        with self._lock:
            for stage in self.stages.values():
                stage.release(seat.user)
                stage.release(seat.agent)

    def _word_vector(self, words: list[int] | None) -> Tensor:
        """Apart from the step, whose shapes are fixed, and so that no batch pads it."""
        if not words or not self._lm.heads:
            return self._no_words
        return self._lm.heads.words(torch.tensor([words], device=self._lm.device))[0]
