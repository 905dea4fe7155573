"""Open a `transformers` model from the hub or a folder."""

from pathlib import Path
from typing import Any

import torch
from huggingface_hub import try_to_load_from_cache

from duplexlm._files import downloading


def load_pretrained(name: str, device: torch.device, model_class: Any, processor_class: Any) -> Any:
    """The model and its processor. Only safetensors are read, since other formats are pickles."""
    dtype = torch.float32 if device.type == "cpu" else torch.float16
    with downloading(name):
        # Asking the hub about a model that is already here stalls every start when offline.
        cached = not Path(name).is_dir() and try_to_load_from_cache(name, "model.safetensors")
        options = {"local_files_only": isinstance(cached, str)}
        processor = processor_class.from_pretrained(name, **options)
        model = model_class.from_pretrained(name, dtype=dtype, use_safetensors=True, **options)
    return model.to(device).eval(), processor
