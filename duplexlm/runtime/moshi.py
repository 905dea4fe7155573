"""The backend of a Moshi-shaped model, beside what listens for it: a small model or its heads."""

import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from functools import cache, lru_cache, partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from sentencepiece import SentencePieceProcessor
from torch import Tensor

from duplexlm._clock import FRAME_SAMPLES
from duplexlm._errors import DuplexError, PromptError
from duplexlm.model.features import WordFeatures
from duplexlm.model.lm import Inputs
from duplexlm.model.words import pad_features
from duplexlm.runtime.backend import Observation, Prediction, Slot, Voiced
from duplexlm.runtime.generator import Generator, Talker
from duplexlm.runtime.mini import MiniBackend
from duplexlm.runtime.prompts import (
    VoicePrompt,
    read_prefix,
    role_tokens,
    saved_voice,
    steps_of,
)
from duplexlm.runtime.temporal import predictions_of

_REMEMBERED_PREFIXES = 4


class _PromptedTalker(Talker):
    """One conversation: its prompts, what it has just heard, and its last step's output."""

    def __init__(self, seed: int, voice: VoicePrompt | None) -> None:
        super().__init__(seed)
        self.voice, self.role = voice, list[int]()
        self.heard = np.zeros(FRAME_SAMPLES, np.float32)
        self.hidden: Tensor | None = None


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
        self.room, self._voice, self._packaged = room, voice, packaged
        lm, self.config = generator.lm, generator.lm.config
        self._talkers, self._lock = WeakKeyDictionary[Slot, _PromptedTalker](), threading.Lock()
        self._prefix = lru_cache(_REMEMBERED_PREFIXES)(partial(read_prefix, lm))
        self._named_voice = cache(lambda name: saved_voice(name, packaged[name], lm))
        self.stages: dict[str, Any] = listener.stages if listener else {}
        self.stages["generator"] = generator.stage

    def admit(self, slot: Slot, seed: int) -> None:
        with self._lock:
            if len(self._talkers) >= self.room:
                raise DuplexError(f"there is memory for only {self.room} conversations. Close one.")
            self._talkers[slot] = _PromptedTalker(seed, self._voice)

    def prompt(self, slot: Slot, role: str | None = None, voice: str | None = None) -> None:
        """It holds if the model takes prompts, and has yet to step."""
        talker = self._talkers.get(slot)
        if not talker or not self.config.takes_prompts or talker.has_begun:
            return
        if voice and self._packaged and voice not in self._packaged:
            raise PromptError(f"no such voice. Choose one of {', '.join(sorted(self._packaged))}.")
        chosen = self._named_voice(voice) if voice in self._packaged else talker.voice
        tokens = talker.role if role is None else role_tokens(self.tokenizer, role)
        if (steps := steps_of(chosen, tokens)) > (most := self.config.temporal.context // 2):
            raise PromptError(
                f"the role and the voice take {steps} frames, but only {most} fit. Shorten them."
            )
        talker.voice, talker.role = chosen, tokens

    @torch.inference_mode()
    def listen(self, observations: Sequence[Observation]) -> list[Prediction]:
        if any(observation.slot not in self._talkers for observation in observations):
            raise ValueError("the conversation is closed")
        for observation in observations:
            self._talkers[observation.slot].heard = observation.user
        if self._listener:
            return self._listener.listen(observations)
        return list(map(self._side_prediction, observations))

    @torch.inference_mode()
    def speak(self, cues: Mapping[Slot, Any]) -> Voiced:
        if not cues:
            return {}
        talkers = [self._talkers[slot] for slot in cues]
        with self._lock:
            for talker, cue in zip(talkers, cues.values(), strict=True):
                if not talker.has_begun:
                    prefix = self._prefix(talker.voice, tuple(talker.role))
                    self._generator.begin(talker, prefix, cue)
            heard = np.stack([talker.heard for talker in talkers])
            frames = self._generator.step(talkers, heard, list(cues.values()))
        voiced: Voiced = {}
        for slot, talker, frame in zip(cues, talkers, frames, strict=True):
            talker.hidden = frame.hidden
            voiced[slot] = frame.audio.clip(-1, 1), frame.codes, (frame.token, frame.next_token)
        return voiced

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
            if talker := self._talkers.pop(slot, None):
                self._generator.stage.release(talker)

    def _side_prediction(self, observation: Observation) -> Prediction:
        """From the last step's output, so that a tick still waits for the device only once."""
        heads, hidden = self._generator.lm.side, self._talkers[observation.slot].hidden
        assert heads
        inputs = Inputs(
            tokens=torch.empty(0),
            last_action=torch.tensor([[observation.action]]),
            status=torch.tensor([[observation.status]]),
            word_vectors=heads.words(*pad_features([observation.words or WordFeatures((0,))]))[
                None
            ],
            ending=torch.tensor([[observation.ending]]),
        )
        if hidden is None:
            return Prediction(0, 0, 0, 0)
        return Prediction(*predictions_of(heads(hidden[None, None], inputs))[0, 0].tolist())
