"""Everything that conversations share: the weights and the background process."""

import math
import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Literal, Self

from numpy.typing import ArrayLike

from duplexlm import _defaults
from duplexlm._clock import Audio
from duplexlm._device import choose_device
from duplexlm._errors import DuplexError
from duplexlm.background.jobs import Setup
from duplexlm.background.mailbox import Mailbox
from duplexlm.codec.vectors import no_code_vectors
from duplexlm.conversation.conversation import Conversation
from duplexlm.conversation.event import Event
from duplexlm.conversation.mind import Mind
from duplexlm.conversation.tick import checked, tick
from duplexlm.delegation.desk import Desk, Dispatcher, is_embedded
from duplexlm.delegation.llms import AnswerFunction
from duplexlm.model.checkpoint import Checkpoint, load_checkpoint, locate
from duplexlm.native.voice import resolve_voice
from duplexlm.runtime.engine import Blueprint, Engine


class Model:
    """Made by `load`. Any number of conversations can share one."""

    def __init__(self, checkpoint: Checkpoint, engine: Engine, desk: Desk) -> None:
        self._checkpoint, self._engine, self._desk = checkpoint, engine, desk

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
    ) -> Conversation:
        """Open a conversation.

        say: words to open with. Without them the model never speaks first.
        seed: picks among the model's own phrases, and varies the voice.
        llm_delay: seconds until each answer arrives, in place of the time it really took.
            Recognition and the voice then take fixed times too, so that a run repeats exactly.
        live: frames come from a device, in real time, so `step` never waits. Otherwise `step`
            waits whenever the audio would get ahead of the background.
        patience: from 0, which answers soonest, to 1, which cuts in least.
        backchannels: whether it may say "yeah" during a long turn.
        instructions: the LLM's role.
        tools: typed functions, plain or async, that the LLM may call. It reads their docstrings.
        """
        if llm_delay is not None and not 0 <= llm_delay < math.inf:
            raise ValueError(f"llm_delay is a number of seconds from 0 up, not {llm_delay}")
        if not 0 <= patience <= 1:
            raise ValueError(f"patience is a number from 0 to 1, not {patience}")
        if not isinstance(backchannels, bool):
            raise ValueError(f"backchannels is True or False, not {backchannels!r}")
        mind = Mind(self._checkpoint, patience, backchannels)
        dispatcher = Dispatcher(self._desk, tools)
        mailbox = Mailbox(dispatcher.submit, live, llm_delay)
        return Conversation(self._engine, mind, dispatcher, mailbox, seed, say, instructions)

    def step(
        self, frames: Mapping[Conversation, ArrayLike]
    ) -> dict[Conversation, tuple[Audio, Event]]:
        """Step these conversations as one batch, each with its frame. The others stand still.

        Each gives what its own `step` would, but together they take less time.
        """
        if any(getattr(each, "_engine", None) is not self._engine for each in frames):
            raise ValueError("the keys of `frames` are conversations that this model opened")
        heard = {conversation: checked(frame) for conversation, frame in frames.items()}
        return tick(self._engine, heard) if heard else {}

    def close(self) -> None:
        """End the background process and any MCP servers, as the program's exit also does."""
        self._desk.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def load(
    model: str | os.PathLike[str] = _defaults.MODEL,
    *,
    voice: str | os.PathLike[str] = _defaults.VOICE,
    asr: str | os.PathLike[str] = _defaults.ASR,
    llm: str | os.PathLike[str] | AnswerFunction = _defaults.LLM,
    llm_model: str | None = None,
    device: str = "auto",
    mcp: Sequence[str] = (),
    precision: Literal["fast", "exact"] = _defaults.PRECISION,
) -> Model:
    """Load a model, downloading what is missing. The arguments are the command line's flags.

    `llm` may also be an async function that takes the chat messages, and returns or yields text.
    """
    llm = llm if callable(llm) else os.fspath(llm)
    is_url = isinstance(llm, str) and "://" in llm
    if is_url and not re.fullmatch(r"https?://.+/v1/*", str(llm)):
        raise DuplexError(f"{llm}: an LLM's URL ends in /v1, as in http://localhost:11434/v1.")
    if llm_model and not is_url:
        raise DuplexError(f"--llm-model {llm_model} needs --llm to be that model's server URL.")
    if precision not in ("fast", "exact"):
        raise ValueError(f"precision is 'fast' or 'exact', not {precision!r}")
    where, fast, folder = choose_device(device), precision == "fast", locate(os.fspath(model))
    checkpoint = load_checkpoint(folder, no_code_vectors)  # The engine reads the audio.
    if checkpoint.lm.heads is None:
        raise DuplexError(f"{model}: has no action head, so it cannot take turns. Use `mini`.")
    setup = Setup(
        checkpoint=folder,
        voice=resolve_voice(os.fspath(voice), folder),
        asr=os.fspath(asr),
        llm=str(llm) if is_embedded(llm) else None,
        language=checkpoint.lm.config.language,
        device=str(where),
        fast=fast,
    )
    plan = Blueprint(checkpoint=folder, own_voice=setup.voice == "native", device=where, fast=fast)
    # First exports come before the background loads, so that their memory does not add up.
    exported = plan.export()
    desk = Desk(setup, llm, llm_model, [mcp] if isinstance(mcp, str) else mcp)
    try:
        engine = Engine(plan, exported, checkpoint.lm.heads.words)
        desk.background.wait_until_loaded()
    except BaseException:
        desk.close()
        raise
    return Model(checkpoint, engine, desk)
