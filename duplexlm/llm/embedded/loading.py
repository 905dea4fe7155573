"""Open an embedded LLM. One that is rounded for a CPU is cached, which halves the next start."""

import hashlib
import json
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import transformers
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer

from duplexlm._device import has_bfloat16
from duplexlm._errors import DuplexError
from duplexlm._files import atomic, cache_folder, hub_folder
from duplexlm.llm.embedded.quantised import QuantisedNetwork
from duplexlm.llm.embedded.torch_network import TorchNetwork
from duplexlm.model.pretrained import SMALLER_LLM, load_pretrained, opening


class Loaded(NamedTuple):
    network: QuantisedNetwork | TorchNetwork
    tokenizer: Any
    parameters: int
    logits: int
    stops: list[int]


def load_llm(name: str, device: torch.device) -> Loaded:
    cached = _cache_file(name) if device.type == "cpu" else None
    if cached and cached.exists():
        with opening(name, device, 1, SMALLER_LLM), suppress(SafetensorError):  # It is made again.
            return _read(cached)
    from duplexlm.llm.embedded.graph import is_supported, quantise

    # Activations of models that were trained in bfloat16 can overflow float16.
    dtype = "auto" if cached else torch.bfloat16 if has_bfloat16(device) else torch.float32
    classes = transformers.AutoModelForCausalLM, transformers.AutoTokenizer
    model, tokenizer = load_pretrained(name, device, *classes, dtype)
    if not tokenizer.chat_template:
        raise DuplexError(f"{name}: has no chat template. Choose an instruction-tuned model.")
    stops = [tokenizer.eos_token_id, *np.ravel(model.generation_config.eos_token_id).tolist()]
    sizes = model.num_parameters(), len(model.get_output_embeddings().weight), stops
    if not (cached and is_supported(model)):
        return Loaded(TorchNetwork(model.float() if cached else model), tokenizer, *sizes)
    tensors, facts = quantise(model)
    if tokenizer.is_fast:
        saved = {"network": facts, "sizes": sizes, "tokenizer": _described(tokenizer)}
        with suppress(OSError, SafetensorError), atomic(cached) as partial:  # It runs without.
            save_file(tensors, partial, {"saved": json.dumps(saved)})
        with suppress(OSError, SafetensorError):
            return _read(cached)  # so that the original's weights leave memory
    return Loaded(QuantisedNetwork(tensors, facts), tokenizer, *sizes)


def _cache_file(name: str) -> Path:
    """Its name changes with the model's files, and with the code that converts them."""
    folder = Path(name).resolve() if Path(name).is_dir() else hub_folder(name)
    files = ((path, path.stat()) for path in sorted(folder.iterdir()) if path.is_file())
    stamps = [(str(path), stat.st_size, stat.st_mtime_ns) for path, stat in files]
    code = [Path(__file__).with_name(each).read_bytes() for each in ("graph.py", "loading.py")]
    key = hashlib.sha256(repr((stamps, code, version("transformers"))).encode()).hexdigest()
    return cache_folder() / f"llm-{key[:16]}.safetensors"


def _described(tokenizer: Any) -> dict[str, Any]:
    """`AutoTokenizer` takes seconds to import, so what it found is kept."""
    names = "chat_template", "clean_up_tokenization_spaces"
    settings = {name: getattr(tokenizer, name) for name in names} | tokenizer.special_tokens_map
    return settings | {"backend": tokenizer.backend_tokenizer.to_str()}


def _read(path: Path) -> Loaded:
    with safe_open(path, "pt") as file:
        # Mapped apart from the matrices, whose pages can then leave memory.
        saved, embeddings = json.loads(file.metadata()["saved"]), file.get_tensor("embeddings")
    network = QuantisedNetwork(load_file(path) | {"embeddings": embeddings}, saved["network"])
    backend = Tokenizer.from_str(saved["tokenizer"].pop("backend"))
    tokenizer = transformers.TokenizersBackend(tokenizer_object=backend, **saved["tokenizer"])
    return Loaded(network, tokenizer, *saved["sizes"])
