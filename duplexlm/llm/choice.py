"""`--llm auto`: the best LLM that this machine runs fast enough."""

import logging

from duplexlm import _defaults
from duplexlm._device import free_bytes, has_bfloat16, usable_cores
from duplexlm._language import default_llm, name_of

LARGER = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
# On one core its first word takes a second. The worker leaves one core to the speech model.
_LEAST_CORES = 6
_LEAST_GB = {"cpu": 8, "cuda": 6}
_log = logging.getLogger(__name__)


def choose_llm(language: str, device: str) -> str:
    """It goes by the hardware, since a timing would change the model from one start to the next."""
    cores, free_gb = usable_cores(), free_bytes(device) / 1e9
    kind = device.partition(":")[0]
    name, least_gb = _defaults.LLM, _LEAST_GB.get(kind)
    if language != "en":
        name, why = default_llm(language), f"is the default for {name_of(language)}"
    elif least_gb is None or (kind == "cuda" and not has_bfloat16(device)):
        why = f"is small, since {LARGER} would run in float32 on this GPU"
    elif kind == "cpu" and cores < _LEAST_CORES:
        why = f"is small, since {LARGER} needs {_LEAST_CORES} cores to keep up, not {cores}"
    elif free_gb < least_gb:
        why = f"is small, since {LARGER} needs {least_gb} GB free, not {free_gb:.1f}"
    else:
        where = f"{cores} cores" if kind == "cpu" else "the GPU"
        name, why = LARGER, f"suits {where} and {free_gb:.0f} GB free"
    _log.info("LLM: %s, which %s. --llm chooses another.", name, why)
    return name
