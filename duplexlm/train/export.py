"""Write a Moshi-shaped model in Kyutai's layout, for the `moshi` package and its kin."""

import json
import logging
import shutil
import tempfile
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file

from duplexlm._errors import DuplexError, gist
from duplexlm.codec.kyutai import as_original
from duplexlm.codec.weights import weights_path
from duplexlm.model import kyutai
from duplexlm.model.checkpoint import load_moshi
from duplexlm.model.source import CONFIG, Source

_log = logging.getLogger(__name__)


def export(source: Source, out: Path) -> None:
    try:
        if not source.config.is_moshi:
            raise ValueError("it has a voice and heads that Moshi has no place for")
        saved = kyutai.config_for(source.config)
    except ValueError as error:
        raise DuplexError(
            f"{source.name}: not shaped like Moshi ({error}). Copy its folder instead."
        ) from error
    try:
        if out.exists() and any(out.iterdir()):
            raise DuplexError(f"{out}: already holds files. Give -o a new folder.")
        out.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=out.parent) as scratch:
            _write(source, saved, whole := Path(scratch, "model"))
            whole.replace(out)
    except (OSError, SafetensorError) as error:
        raise DuplexError(
            f"{out}: not written ({gist(error)}). Check the path and the disk's space."
        ) from error
    if source.config.side_heads:
        _log.warning("Its action and DELEGATE heads are left out, since Kyutai's layout has none.")


def _write(source: Source, saved: dict[str, object], folder: Path) -> None:
    with safe_open(source.weights, "pt") as file:
        types = {name: file.get_slice(name).get_dtype() for name in file.keys()}  # noqa: SIM118
    is_full = types.get("text_emb.weight") == "F32"
    lm = load_moshi(source, torch.device("cpu"), torch.float32 if is_full else torch.bfloat16).lm
    folder.mkdir()
    weights = {k: w.contiguous() for k, w in lm.state_dict().items() if not k.startswith("side.")}
    save_file(weights, folder / kyutai.WEIGHTS)
    mimi = load_file(source.mimi or weights_path())
    save_file(as_original(mimi) if "downsample.conv.weight" in mimi else mimi, folder / kyutai.MIMI)
    shutil.copyfile(source.tokenizer, folder / kyutai.TOKENIZER)
    for name in (kyutai.WEIGHTS, kyutai.MIMI):  # safetensors leaves them to their owner alone.
        shutil.copymode(folder / kyutai.TOKENIZER, folder / name)
    if source.has(kyutai.VOICES):
        shutil.copyfile(source.path(kyutai.VOICES), folder / kyutai.VOICES)
    (folder / CONFIG).write_text(json.dumps(saved, indent=2) + "\n", encoding="utf-8")
