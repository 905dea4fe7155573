"""Open a model in the layout of `transformers`, from the hub or a folder.

Only safetensors are read, since the other formats are pickles.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from tokenizers import Tokenizer

from duplexlm._device import fitting_in_memory, release_freed_memory
from duplexlm._errors import DuplexError, gist
from duplexlm._files import hub_folder, weight_files

SMALLER_LLM = "Give a smaller one, such as --llm HuggingFaceTB/SmolLM2-135M-Instruct or --llm URL."


def load_pretrained(
    name: str, device: torch.device, model_class: Any, processor_class: Any, dtype: Any = None
) -> Any:
    """The model and its processor."""
    import transformers  # It takes seconds, which a model without an embedded LLM is spared.

    transformers.logging.set_verbosity_error()
    transformers.logging.set_tqdm_hook(
        lambda bar, args, kwargs: bar(*args, **kwargs | {"disable": True})
    )
    dtype = dtype or (torch.float32 if device.type == "cpu" else torch.float16)
    with opening(name, device, getattr(dtype, "itemsize", 2), SMALLER_LLM) as folder:
        processor = processor_class.from_pretrained(folder)
        model = model_class.from_pretrained(folder, dtype=dtype, use_safetensors=True)
        return model.to(device).eval(), processor


@contextmanager
def opening(name: str, device: torch.device, bytes_each: float, smaller: str) -> Iterator[Path]:
    """The model's folder, for a block that loads it with `bytes_each` for a weight."""
    folder = Path(name) if Path(name).is_dir() else hub_folder(name)
    try:
        needed = bytes_each * sum(map(_values_in, weight_files(folder)))
        with fitting_in_memory(name, needed, device, smaller):
            yield folder
        release_freed_memory()
    except DuplexError:
        raise
    except Exception as error:  # The libraries that read these files have errors of their own.
        raise DuplexError(
            f"{name}: could not be opened ({gist(error)}). Check that it is the right kind of "
            f"model, with weights in safetensors, and that {folder} is whole."
        ) from error


def read_tokenizer(folder: Path) -> Tokenizer:
    if (folder / "tokenizer.json").is_file():
        return Tokenizer.from_file(str(folder / "tokenizer.json"))
    from transformers import AutoTokenizer  # It converts the older files.

    return AutoTokenizer.from_pretrained(folder).backend_tokenizer


def _values_in(path: Path) -> int:
    with safe_open(path, "pt") as file:
        return sum(math.prod(file.get_slice(key).get_shape()) for key in file.keys())  # noqa: SIM118
