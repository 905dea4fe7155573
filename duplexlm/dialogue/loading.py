"""`load`. It imports PyTorch late, so that both processes can import theirs side by side."""

import os
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

from duplexlm import _defaults
from duplexlm._errors import DuplexError
from duplexlm.worker.process import WorkerProcess

if TYPE_CHECKING:
    from duplexlm.dialogue.model import Model
    from duplexlm.llm.providers import AnswerFunction


def load(
    model: str | os.PathLike[str] = _defaults.MODEL,
    *,
    voice: str | os.PathLike[str] = _defaults.VOICE,
    asr: str | os.PathLike[str] = "auto",
    llm: "str | os.PathLike[str] | AnswerFunction" = "auto",
    llm_model: str | None = None,
    device: str = "auto",
    mcp: Sequence[str] = (),
    precision: Literal["fast", "exact", "int8"] = _defaults.PRECISION,
    floor: str | os.PathLike[str] | None = None,
    temperature: float | None = None,
) -> "Model":
    """Load a model, downloading what is missing. The arguments are the command line's flags.

    `llm` may also be an async function that takes the chat messages, and returns or yields text.
    """
    llm = llm if callable(llm) else os.fspath(llm)
    is_url = isinstance(llm, str) and "://" in llm
    if is_url and not re.fullmatch(r"https?://.+/v1/*", str(llm)):
        raise DuplexError(f"{llm}: an LLM's URL ends in /v1, as in http://localhost:11434/v1.")
    if llm_model and not is_url:
        raise DuplexError(f"--llm-model {llm_model} needs --llm to be that model's server URL.")
    if precision not in ("fast", "exact", "int8"):
        raise ValueError(f"precision is 'fast', 'exact' or 'int8', not {precision!r}")
    if temperature is not None and not 0 <= temperature < float("inf"):
        raise ValueError(f"temperature is a number from 0 up, not {temperature}")
    worker = WorkerProcess("duplexlm.background")
    try:
        from duplexlm.dialogue.assembly import Order, assemble

        order = Order(
            model=os.fspath(model),
            voice=os.fspath(voice),
            asr=os.fspath(asr),
            llm=llm,
            llm_model=llm_model,
            mcp=[mcp] if isinstance(mcp, str) else mcp,
            device=device,
            precision=precision,
            floor=None if floor is None else os.fspath(floor),
            temperature=temperature,
        )
        return assemble(worker, order)
    except BaseException:
        worker.close()
        raise
