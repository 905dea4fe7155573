"""The public surface. It imports PyTorch late, so that both processes import theirs at once."""

import asyncio
import math
import os
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from duplexlm import _defaults
from duplexlm._clock import FRAME_SAMPLES, Audio
from duplexlm._echo import EchoCanceller
from duplexlm._errors import DuplexError
from duplexlm.dialogue.event import Event
from duplexlm.dialogue.settings import Listening, TurnSettings
from duplexlm.tts.speech import checked_speed
from duplexlm.worker.process import WorkerProcess

if TYPE_CHECKING:
    from duplexlm.dialogue.session import Session
    from duplexlm.llm.providers import AnswerFunction
    from duplexlm.loading import Pipeline

__all__ = ["Conversation", "Event", "Model", "load"]


def load(
    model: str | os.PathLike[str] = _defaults.MODEL,
    *,
    voice: str | os.PathLike[str] = _defaults.VOICE,
    asr: str | os.PathLike[str] = "auto",
    llm: "str | os.PathLike[str] | AnswerFunction" = "auto",
    llm_model: str | None = None,
    llm_options: Mapping[str, object] | None = None,
    llm_reasoning: Literal["marked", "first"] = "marked",
    device: str = "auto",
    mcp: Sequence[str] = (),
    precision: Literal["fast", "exact", "int8"] = _defaults.PRECISION,
    floor: str | os.PathLike[str] | None = None,
    temperature: float | None = None,
    pronunciations: str | os.PathLike[str] | None = None,
) -> "Model":
    """Load a model, downloading what is missing. The arguments are the command line's flags.

    `llm` may also be an async function that takes the chat messages, and returns or yields text.
    """
    llm = llm if callable(llm) else os.fspath(llm)
    is_url = isinstance(llm, str) and "://" in llm
    if is_url and not re.fullmatch(r"https?://.+", str(llm)):
        raise DuplexError(f"{llm}: an LLM's URL begins with http, as in http://localhost:11434/v1.")
    if (llm_model or llm_options) and not is_url:
        flag = f"--llm-model {llm_model}" if llm_model else "--llm-options"
        raise DuplexError(f"{flag} needs --llm to be that model's server URL.")
    if llm_reasoning not in ("marked", "first"):
        raise ValueError(f"llm_reasoning is 'marked' or 'first', not {llm_reasoning!r}")
    if precision not in ("fast", "exact", "int8"):
        raise ValueError(f"precision is 'fast', 'exact' or 'int8', not {precision!r}")
    if temperature is not None and not 0 <= temperature < float("inf"):
        raise ValueError(f"temperature is a number from 0 up, not {temperature}")
    worker = WorkerProcess("duplexlm.background")
    try:
        from duplexlm.loading import LoadOptions, assemble
        from duplexlm.tts.pronunciation import read_pronunciations

        options = LoadOptions(
            model=os.fspath(model),
            voice=os.fspath(voice),
            pronunciations=read_pronunciations(Path(pronunciations)) if pronunciations else {},
            asr=os.fspath(asr),
            llm=llm,
            llm_model=llm_model,
            llm_options=llm_options,
            llm_reasoning=llm_reasoning,
            mcp=[mcp] if isinstance(mcp, str) else mcp,
            device=device,
            precision=precision,
            floor=None if floor is None else os.fspath(floor),
            temperature=temperature,
        )
        return Model(assemble(worker, options))
    except BaseException:
        worker.close()
        raise


class Model:
    """Made by `load`. Any number of conversations can share one."""

    def __init__(self, pipeline: "Pipeline") -> None:
        self._pipeline = pipeline
        self._backend, self._services = pipeline.backend, pipeline.services

    def conversation(
        self,
        *,
        say: str | None = None,
        seed: int = 0,
        llm_delay: float | None = None,
        live: bool = False,
        patience: float = _defaults.PATIENCE,
        backchannels: bool = True,
        instructions: str | None = None,
        tools: Sequence[Callable[..., object]] = (),
        name: str | None = None,
        listening: Listening = "normal",
        speak_up: str | None = None,
        guesses: bool = True,
        echo_cancellation: bool | None = None,
        speed: float = 1.0,
    ) -> "Conversation":
        """Open a conversation.

        say: words to open with. Without them the model never speaks first.
        seed: picks among the model's own phrases, and varies the voice.
        llm_delay: seconds until each answer arrives, in place of the time it really took.
            Recognition and the voice then take fixed times too, so that a run repeats exactly.
        live: frames come from a device, in real time, so `step` never waits. Otherwise `step`
            waits whenever the audio would get ahead of the background.
        patience: from 0, which answers soonest, to 1, which cuts in least.
        backchannels: whether it may say "yeah" during a long turn.
        instructions: the LLM's role, and PersonaPlex's.
        tools: typed functions, plain or async, that the LLM may call. It reads their docstrings.
        name, listening, speak_up, speed: the first values of the conversation's settings.
        guesses: whether a request may go to the LLM before the turn is surely over.
        echo_cancellation: by default it comes on once the model hears its own voice come back.
        """
        if llm_delay is not None and not 0 <= llm_delay < math.inf:
            raise ValueError(f"llm_delay is a number of seconds from 0 up, not {llm_delay}")
        if not 0 <= patience <= 1:
            raise ValueError(f"patience is a number from 0 to 1, not {patience}")
        settings = TurnSettings(
            name=name, listening=listening, backchannels=backchannels, speak_up=speak_up
        )
        role, greeting = _checked_text("instructions", instructions or ""), say or ""
        session = self._pipeline.new_session(
            settings, patience, tools, seed, live, llm_delay, guesses
        )
        session.echo = (
            None if echo_cancellation is False else EchoCanceller(bool(echo_cancellation))
        )
        session.dialogue.set_speed(checked_speed(speed))
        self._backend.admit(session.slot, seed)
        try:
            self._backend.prompt(session.slot, role=role)
            session.open(role or None, _checked_text("say", greeting))
        except BaseException:
            self._backend.leave(session.slot)
            raise
        return Conversation(self._pipeline, session, role or None)

    def step(
        self, frames: Mapping["Conversation", ArrayLike]
    ) -> dict["Conversation", tuple[Audio, Event]]:
        """Step these conversations as one batch, each with its frame. The others stand still.

        Each gives what its own `step` would, but together they take less time.
        """
        if any(getattr(each, "_backend", None) is not self._backend for each in frames):
            raise ValueError("the keys of `frames` are conversations that this model opened")
        heard = {each._session: _checked_frame(frame) for each, frame in frames.items()}
        steps = self._pipeline.tick(heard) if heard else {}
        return {each: steps[each._session] for each in frames}

    @property
    def _worker_state(self) -> str:
        return "restarting" if self._services.worker.is_restarting else "ready"

    def close(self) -> None:
        """End the background process and any MCP servers, as the program's exit also does."""
        self._services.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Conversation:
    """Made by `Model.conversation`.

    One `step` runs at a time. `say`, `stop`, `history` and the settings work from any thread or
    tool, and take effect on the next step.
    """

    def __init__(self, pipeline: "Pipeline", session: "Session", role: str | None) -> None:
        self._pipeline, self._backend = pipeline, pipeline.backend
        self._session, self._instructions = session, role

    def step(self, frame: ArrayLike) -> tuple[Audio, Event]:
        """Hear 1,920 mono floats at 24 kHz; return the 1,920 to play next, and their event."""
        return self._step(_checked_frame(frame), None)

    async def astep(self, frame: ArrayLike) -> tuple[Audio, Event]:
        """`step` on another thread. Your async tools and `llm` then run on this event loop."""
        return await asyncio.to_thread(
            self._step, _checked_frame(frame), asyncio.get_running_loop()
        )

    def say(self, text: str, *, urgent: bool = False) -> None:
        """Speak these words, after any that are queued. The user can interrupt them.

        `urgent` words come at once, and for 8 s do not stop for the user's speech.
        """
        speak = self._session.cut_in if urgent else self._session.dialogue.say
        self._session.orders.append(partial(speak, _checked_text("text", text)))

    def stop(self) -> None:
        """Fade out, and cancel the open request. Tools that have started run to their end."""
        self._session.orders.append(self._session.dialogue.stop)

    @property
    def instructions(self) -> str | None:
        """The LLM's role, from the next request on; and PersonaPlex's, if set before any step."""
        return self._instructions

    @instructions.setter
    def instructions(self, text: str | None) -> None:
        self._backend.prompt(self._session.slot, role=_checked_text("instructions", text or ""))
        self._instructions = text or None
        self._session.orders.append(partial(self._session.instruct, self._instructions))

    @property
    def name(self) -> str | None:
        """With one, it follows a group, and speaks only when it is spoken to."""
        return self._session.settings.name

    @name.setter
    def name(self, name: str | None) -> None:
        self._change(name=name)

    @property
    def listening(self) -> Listening:
        """`patient` sits out pauses. `hold` is silent until it is next spoken to."""
        return self._session.settings.listening

    @listening.setter
    def listening(self, how: Listening) -> None:
        self._change(listening=how)

    @property
    def backchannels(self) -> bool:
        return self._session.settings.backchannels

    @backchannels.setter
    def backchannels(self, allowed: bool) -> None:
        self._change(backchannels=allowed)

    @property
    def speak_up(self) -> str | None:
        """When it should cut in on the user. The LLM checks each sentence against this."""
        return self._session.settings.speak_up

    @speak_up.setter
    def speak_up(self, instruction: str | None) -> None:
        self._change(speak_up=instruction)

    @property
    def speed(self) -> float:
        """The speaking rate, from 0.5 to 2. Clauses that are already rendered keep their own."""
        return self._session.dialogue.speed

    @speed.setter
    def speed(self, speed: float) -> None:
        with self._session.changing:
            self._session.dialogue.set_speed(checked_speed(speed))

    @property
    def voice(self) -> str | None:
        """Which of the model's own voices speaks, if it has several. A reply ends as it began."""
        return self._session.dialogue.speaker or None

    @voice.setter
    def voice(self, name: str) -> None:
        with self._session.changing:
            self._session.dialogue.set_speaker(_checked_text("voice", name))

    @property
    def history(self) -> list[dict[str, Any]]:
        """A copy of the turns as they were heard, and of tool calls, as OpenAI chat messages."""
        dialogue = self._session.dialogue
        with self._session.changing:
            return dialogue.history.transcript(dialogue.turn_with("")[0])

    @property
    def idle(self) -> bool:
        """The model is silent, and no speech, order or tool is waiting to be dealt with."""
        return self._session.idle

    def close(self) -> None:
        """Cancel this conversation's background work, and give up its place in the batch."""
        self._session.close()
        self._backend.leave(self._session.slot)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _change(self, **settings: Any) -> None:
        self._session.check(TurnSettings(**settings))
        with self._session.changing:
            self._session.addressing.change(**settings)

    def _step(self, frame: Audio, loop: asyncio.AbstractEventLoop | None) -> tuple[Audio, Event]:
        self._session.router.users_loop = loop
        return self._pipeline.tick({self._session: frame})[self._session]


def _checked_frame(frame: ArrayLike) -> Audio:
    samples = np.asarray(frame)
    if samples.shape not in ((FRAME_SAMPLES,), (FRAME_SAMPLES, 1)):
        raise ValueError(
            f"a frame is {FRAME_SAMPLES} mono samples (80 ms at 24 kHz), not shape {samples.shape}"
        )
    if samples.dtype.kind != "f":
        raise ValueError(f"a frame holds floats from -1 to 1, not {samples.dtype}")
    if not np.isfinite(samples).all():
        raise ValueError("the frame holds non-finite samples")
    return samples.ravel().clip(-1, 1).astype(np.float32)


def _checked_text(name: str, text: str) -> str:
    if not isinstance(text, str):
        raise TypeError(f"{name} is a string, not {type(text).__name__}")
    return text
