"""The backend of a Moshi-shaped model, beside what listens for it: a small model or its heads."""

import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from sentencepiece import SentencePieceProcessor
from torch import Tensor

from duplexlm._clock import Audio
from duplexlm._errors import DuplexError, PromptError
from duplexlm.model.lm import Inputs
from duplexlm.runtime.backend import Observation, Prediction, Slot, Voiced
from duplexlm.runtime.generator import Generator, Talker
from duplexlm.runtime.mini import MiniBackend
from duplexlm.runtime.prefix import Prefix, VoicePrompt, read_prefix, role_tokens, steps_of
from duplexlm.runtime.temporal import predictions_of
from duplexlm.runtime.voice_prompts import saved_voice

_REMEMBERED_PREFIXES = 4


@dataclass
class _Stream:
    talker: Talker
    voice: VoicePrompt | None
    role: list[int] = field(default_factory=list)
    heard: Audio | None = None
    hidden: Tensor | None = None


class MoshiBackend:
    """`packaged` holds the voices that callers may ask for."""

    speaks = True

    def __init__(
        self,
        generator: Generator,
        tokenizer: SentencePieceProcessor,
        listener: MiniBackend | None,
        room: int,
        voice: VoicePrompt | None,
        packaged: dict[str, bytes],
    ) -> None:
        self._generator, self.tokenizer, self._listener = generator, tokenizer, listener
        self.room, self._voice, self._packaged, self.config = (
            room,
            voice,
            packaged,
            generator.lm.config,
        )
        self._places, self._lock = WeakKeyDictionary[Slot, _Stream](), threading.Lock()
        self._prefix = lru_cache(_REMEMBERED_PREFIXES)(self._read_prefix)
        self._named_voice = lru_cache(None)(
            lambda name: saved_voice(name, packaged[name], generator.lm)
        )
        self.stages: dict[str, Any] = listener.stages if listener else {}
        self.stages["generator"] = generator.stage

    def admit(self, slot: Slot, seed: int) -> None:
        with self._lock:
            if len(self._places) >= self.room:
                raise DuplexError(f"there is memory for only {self.room} conversations. Close one.")
            self._places[slot] = _Stream(Talker(seed), self._voice)

    def prompt(self, slot: Slot, role: str | None = None, voice: str | None = None) -> None:
        """It holds if the model takes prompts, and has yet to step."""
        place = self._places.get(slot)
        if not place or not self.config.takes_prompts or place.talker.has_begun:
            return
        if voice and self._packaged and voice not in self._packaged:
            raise PromptError(f"no such voice. Choose one of {', '.join(sorted(self._packaged))}.")
        chosen = self._named_voice(voice) if voice in self._packaged else place.voice
        tokens = place.role if role is None else role_tokens(self.tokenizer, role)
        if (steps := steps_of(chosen, tokens)) > (most := self.config.temporal.context // 2):
            raise PromptError(
                f"the role and the voice take {steps} frames, but only {most} fit. Shorten them."
            )
        place.voice, place.role = chosen, tokens

    @torch.inference_mode()
    def listen(self, observations: Sequence[Observation]) -> list[Prediction]:
        if any(observation.slot not in self._places for observation in observations):
            raise ValueError("the conversation is closed")
        for observation in observations:
            self._places[observation.slot].heard = observation.user
        return (
            self._listener.listen(observations)
            if self._listener
            else list(map(self._own_chances, observations))
        )

    @torch.inference_mode()
    def speak(self, cues: Mapping[Slot, Any]) -> Voiced:
        if not cues:
            return {}
        places = [self._places[slot] for slot in cues]
        with self._lock:
            for place, cue in zip(places, cues.values(), strict=True):
                if not place.talker.has_begun:
                    self._generator.begin(
                        place.talker, self._prefix(place.voice, tuple(place.role)), cue
                    )
            self._generator.stage = self.stages["generator"]  # A benchmark may have wrapped it.
            heard = np.stack([np.asarray(place.heard) for place in places])
            frames = self._generator.step([p.talker for p in places], heard, list(cues.values()))
        for place, frame in zip(places, frames, strict=True):
            place.hidden = frame.hidden
        return {
            s: (f.audio.clip(-1, 1), f.codes, (f.token, f.next_token))
            for s, f in zip(cues, frames, strict=True)
        }

    def begin_speaking(self, _: Mapping[Slot, Any]) -> Future[Voiced]:
        """Its next frame depends on what it hears now, so none can be made ahead."""
        (done := Future[Voiced]()).set_result({})
        return done

    def hush(self, slot: Slot) -> None:
        """Its streams run on through silence."""

    def leave(self, slot: Slot) -> None:
        if self._listener:
            self._listener.leave(slot)
        with self._lock:
            if place := self._places.pop(slot, None):
                self._generator.stage.release(place.talker)

    def _read_prefix(self, voice: VoicePrompt | None, role: tuple[int, ...]) -> Prefix:
        return read_prefix(self._generator.lm, voice, list(role))

    def _own_chances(self, observation: Observation) -> Prediction:
        """From the last step's output, so that a tick still waits for the device only once."""
        heads, hidden = self._generator.lm.side, self._places[observation.slot].hidden
        assert heads
        inputs = Inputs(
            tokens=torch.empty(0),
            last_action=torch.tensor([[observation.action]]),
            status=torch.tensor([[observation.status]]),
            word_vectors=heads.words(torch.tensor([observation.words or [0]]))[None],
            ending=torch.tensor([[observation.ending]]),
        )
        if hidden is None:
            return Prediction(0, 0, 0, 0, 0)
        return Prediction(*predictions_of(heads(hidden[None, None], inputs))[0, 0].tolist())
