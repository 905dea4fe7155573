"""Turn the names on the command line into systems."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from importlib.metadata import version
from typing import Any

import duplexlm
from duplexlm import _defaults
from duplexlm._clock import FRAME_SAMPLES
from duplexlm._device import device_name
from duplexlm._errors import DuplexError
from duplexlm._files import sha256_of
from duplexlm._language import default_llm
from duplexlm.addressee.files import FILES as ATTENTION_FILES
from duplexlm.bench import baselines
from duplexlm.bench.remote import is_address, remote
from duplexlm.bench.system import Stepper, System, strict
from duplexlm.codec.weights import weights_path
from duplexlm.llm.choice import choose_llm
from duplexlm.model.policy_config import POLICY_FILE
from duplexlm.model.source import find, locate
from duplexlm.tts.native import files as native
from duplexlm.tts.piper import piper_voice
from duplexlm.tts.voices import is_native

BASELINES = ("silero", "smart-turn")
CASCADES = ("pipecat", "pipecat-duplexlm")  # They run only when they are named.
_OTHER_PATIENCE = (0.15, 0.85)
_OTHER_TIMERS_MS = (250, 800, 1200, 1800)
_OTHER_THRESHOLDS = (0.1, 0.9, 0.97)


@dataclass
class SystemCatalog:
    """`loading` holds the arguments of `load`, and `options` those of `Model.conversation`."""

    loading: dict[str, Any]
    options: dict[str, Any]
    detector: str = _defaults.MODEL  # the checkpoint that takes the turns in a cascade
    _loaded: dict[str, "duplexlm.Model"] = field(default_factory=dict)
    _llms: dict[str, str] = field(default_factory=dict)
    _hashes: dict[str, dict[str, str]] = field(default_factory=dict)

    def systems(self, name: str) -> list[System]:
        """The system of that name, followed by its other settings for the curve."""
        if is_address(name):
            return [remote(name, self.options["llm_delay"])]
        voice = piper_voice(self.loading["voice"])
        if name in baselines.CONTROLS:
            return [baselines.control(name, voice)]
        if name in BASELINES + CASCADES and not baselines.installed():
            raise DuplexError(f"{name}: not installed. {baselines.INSTALL}")
        if name in CASCADES:
            return [self._cascade(name, voice)]
        if name == "silero":
            return [baselines.silero(ms, voice) for ms in (baselines.TIMER_MS, *_OTHER_TIMERS_MS)]
        if name == "smart-turn":
            thresholds = (baselines.THRESHOLD, *_OTHER_THRESHOLDS)
            return [baselines.smart_turn(threshold, voice) for threshold in thresholds]
        config = find(name).config
        if config.is_moshi and not config.side_heads and not self.loading.get("floor"):
            return [self._checkpoint(name, self.options["patience"])]  # It has no such setting.
        patiences = dict.fromkeys([self.options["patience"], *_OTHER_PATIENCE])
        return [self._checkpoint(name, patience) for patience in patiences]

    def model(self, name: str) -> "duplexlm.Model":
        if name not in self._loaded:
            self.close()  # One model in memory at a time.
            self._loaded[name] = duplexlm.load(name, **self._loading_for(name))
        return self._loaded[name]

    def settings(self, name: str) -> dict[str, Any]:
        """Everything that a checkpoint's behaviour depends on."""
        if name not in self._hashes:
            voice = self.loading["voice"]
            own_voice = native.FILES if voice == "auto" or is_native(voice) else ()
            source, folder = find(name), locate(name)
            files = [
                folder / "config.json",
                source.weights,
                source.lora,
                *map(folder.joinpath, (*own_voice, *ATTENTION_FILES, POLICY_FILE)),
            ]
            hashes = {path.name: sha256_of(path) for path in files if path and path.exists()}
            self._hashes[name] = hashes | {"mimi": sha256_of(weights_path())}
        found = {"llm": self.llm_of(name), "sha256": self._hashes[name]}
        if "llm_options" in self.loading:  # They may hold a password, and reports are shared.
            options = json.dumps(self.loading["llm_options"]).encode()
            found["llm_options"] = hashlib.sha256(options).hexdigest()
        return self.loading | self.options | found

    def llm_of(self, name: str) -> Any:
        """`auto` is settled once, since it goes by the memory that is free."""
        llm, config = self.loading["llm"], find(name).config
        if llm != "auto" or config.is_moshi:
            return default_llm(config.language) if llm == "auto" else llm
        if name not in self._llms:
            self._llms[name] = choose_llm(config.language, device_name(self.loading["device"]))
        return self._llms[name]

    def close(self) -> None:
        while self._loaded:
            self._loaded.popitem()[1].close()

    def _loading_for(self, name: str) -> dict[str, Any]:
        """One run can hold both kinds of model."""
        if find(name).config.is_moshi:
            return self.loading
        own = {k: value for k, value in self.loading.items() if k not in ("floor", "temperature")}
        return own | {"llm": self.llm_of(name)}

    def _cascade(self, name: str, voice: str) -> System:
        from pipecat.turns.user_turn_strategies import UserTurnStrategies

        from duplexlm.bench.cascade import pipeline, whisper
        from duplexlm.pipecat import turn_strategies

        asr, strategies = self.loading["asr"], partial(UserTurnStrategies)
        settings = {"voice": voice, "asr": asr, "pipecat-ai": version("pipecat-ai")}
        if name == "pipecat-duplexlm":
            patience = self.options["patience"]
            settings |= {"patience": patience, "sha256": self.settings(self.detector)["sha256"]}
            strategies = partial(turn_strategies, self.detector, patience=patience)
        return baselines.reciter(name, settings, lambda: pipeline(strategies(), whisper(asr)))

    def _checkpoint(self, name: str, patience: float) -> System:
        options: dict[str, Any] = self.options | {"patience": patience}

        @contextmanager
        def open_call() -> Iterator[Stepper]:
            with self.model(name).conversation(**options) as conversation:
                yield strict(conversation.step)

        label = name if patience == self.options["patience"] else f"{name}@{patience:g}"
        return System(label, name, self.settings(name) | options, FRAME_SAMPLES, open_call)
