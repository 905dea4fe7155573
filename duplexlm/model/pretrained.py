"""Open a `transformers` model from the hub or a folder."""

from pathlib import Path
from typing import Any

import torch
from huggingface_hub import try_to_load_from_cache

from duplexlm._files import announce_download, downloading


def load_pretrained(
    name: str, device: torch.device, model_class: Any, processor_class: Any, dtype: Any = None
) -> Any:
    """The model and its processor. Only safetensors are read, since other formats are pickles."""
    dtype = dtype or (torch.float32 if device.type == "cpu" else torch.float16)
    with downloading(name):
        # Asking the hub about a model that is already here stalls every start when offline.
        here = Path(name).is_dir() or isinstance(
            try_to_load_from_cache(name, "model.safetensors"), str
        )
        if not here:
            announce_download(name)
        options = {"local_files_only": here}
        processor = processor_class.from_pretrained(name, **options)
        model = model_class.from_pretrained(name, dtype=dtype, use_safetensors=True, **options)
    return model.to(device).eval(), processor
