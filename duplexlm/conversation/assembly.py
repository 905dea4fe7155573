"""Put a model together from its checkpoint, its engine and its background."""

from collections.abc import Sequence
from subprocess import Popen

from duplexlm._device import choose_device
from duplexlm._errors import DuplexError
from duplexlm.background.jobs import Setup
from duplexlm.background.process import Background
from duplexlm.codec.vectors import no_code_vectors
from duplexlm.conversation.model import Model
from duplexlm.delegation.desk import Desk, is_embedded
from duplexlm.delegation.llms import AnswerFunction
from duplexlm.model.checkpoint import load_checkpoint, locate
from duplexlm.native.voice import resolve_voice
from duplexlm.runtime.engine import Blueprint, Engine


def assemble(
    process: Popen[bytes],
    model: str,
    voice: str,
    asr: str,
    llm: str | AnswerFunction,
    llm_model: str | None,
    mcp: Sequence[str],
    device: str,
    fast: bool,
) -> Model:
    where, folder = choose_device(device), locate(model)
    checkpoint = load_checkpoint(folder, no_code_vectors)  # The engine reads the audio.
    if checkpoint.lm.heads is None:
        raise DuplexError(f"{model}: has no action head, so it cannot take turns. Use `mini`.")
    setup = Setup(
        checkpoint=folder,
        voice=resolve_voice(voice, folder),
        asr=asr,
        llm=str(llm) if is_embedded(llm) else None,
        language=checkpoint.lm.config.language,
        device=str(where),
        fast=fast,
    )
    plan = Blueprint(checkpoint=folder, own_voice=setup.voice == "native", device=where, fast=fast)
    # First exports come before the background loads, so that their memory does not add up.
    exported = plan.export()
    desk = Desk(Background(setup, process), llm, llm_model, mcp)
    try:
        engine = Engine(plan, exported, checkpoint.lm.heads.words)
        desk.background.wait_until_loaded()
    except BaseException:
        desk.close()
        raise
    return Model(checkpoint, engine, desk)
