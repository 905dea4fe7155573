"""Find a model's files: shipped, in a folder, or on the hub; in our layout or in Kyutai's."""

import logging
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from duplexlm._errors import DuplexError, gist
from duplexlm._files import cached_file, hub_file, hub_has, shipped
from duplexlm._language import WORDS_FILE
from duplexlm.model import kyutai
from duplexlm.model.config import ModelConfig
from duplexlm.model.stored import StoredFormat

CONFIG, WEIGHTS, TOKENIZER = "config.json", "model.safetensors", "tokenizer.model"
MIMI, EXCHANGES = "mimi.safetensors", "exchanges.jsonl.gz"
_WEIGHTS_FILES = (WEIGHTS, kyutai.Q8_WEIGHTS, "consolidated.safetensors")
_FAULT = "not a whole duplexlm checkpoint ({}). Copy the folder again from where it was trained."
CHECKPOINT = StoredFormat(CONFIG, WEIGHTS, 6, _FAULT)
REPOSITORIES = {
    "moshiko": "kyutai/moshiko-pytorch-bf16",
    "moshika": "kyutai/moshika-pytorch-bf16",
    "personaplex": "nvidia/personaplex-7b-v1",
    "j-moshi": "nu-dialogue/j-moshi",
}
_OPTIONAL_FILES = (
    WORDS_FILE, EXCHANGES,
    "voice.json", "voice.safetensors", "attention.json", "attention.safetensors", "policy.json",
)  # fmt: skip
_TERMS = {
    "nvidia/personaplex": "is gated, and under the NVIDIA Open Model License. Accept that on its "
    "page at huggingface.co, and run `hf auth login`",
    "nu-dialogue/j-moshi": "is under CC BY-NC 4.0, which forbids commercial use",
}
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Source:
    """Each file of a hub model is downloaded when it is first asked for."""

    name: str
    folder: Path | None = None  # None: `name` is on the hub

    def has(self, file: str) -> bool:
        if self.folder:
            return (self.folder / file).is_file()
        # Another program may have filled the cache, and left no note of what the hub lacks.
        needed = [kyutai.TOKENIZER, kyutai.MIMI] + [kyutai.VOICES] * ("personaplex" in self.name)
        cached = partial(cached_file, self.name)
        if all(map(cached, needed)) and any(map(cached, _WEIGHTS_FILES)):
            return bool(cached(file))
        return hub_has(self.name, file)

    def path(self, file: str) -> Path:
        if linked := re.fullmatch(r"hf://([^/]+/[^/]+)/(.+)", file):
            return hub_file(linked[1], linked[2])
        if not self.folder:
            return hub_file(self.name, file)
        if not (path := self.folder / file.removeprefix("file://")).is_file():
            raise DuplexError(f"{self.name}: has no {file}. Copy the whole model's folder.")
        return path

    @cached_property
    def saved(self) -> dict[str, Any]:
        return CHECKPOINT.read_config(self.path(CONFIG).parent) if self.has(CONFIG) else {}

    @property
    def is_ours(self) -> bool:
        return "format_version" in self.saved or "model" in self.saved

    @cached_property
    def config(self) -> ModelConfig:
        with CHECKPOINT.checking(self.name):
            if self.is_ours:
                return ModelConfig.from_dict(self.saved["model"])
            if not self.saved and self.has(TOKENIZER) and not self.has(kyutai.TOKENIZER):
                raise FileNotFoundError(f"it has no {CONFIG}")
        name = Path(self.name).name.lower()
        prompted = self.saved.get("model_type") == "personaplex" or self.has(kyutai.VOICES)
        language = "ja" if "j-moshi" in name else "en"
        with suppress(KeyError, TypeError):
            language = self.saved["model_id"]["language"]
        try:
            return kyutai.config_from(self.saved, prompted or "personaplex" in name, language)
        except (ValueError, TypeError) as error:
            raise DuplexError(
                f"{self.name}: not a model that duplexlm can run ({gist(error)}). "
                "It takes its own checkpoints, and those shaped like Moshi or PersonaPlex."
            ) from error

    @cached_property
    def weights(self) -> Path:
        if named := self.saved.get("moshi_name"):
            return self.path(named)
        for file in _WEIGHTS_FILES:
            if self.has(file):
                return self.path(file)
        if self.lora:
            _log.warning(
                "%s names no base model, so moshiko is taken. If it had another, put that one's "
                "%s beside it.", self.name, WEIGHTS,
            )  # fmt: skip
            return hub_file(REPOSITORIES["moshiko"], WEIGHTS)
        return self.path(WEIGHTS)

    @property
    def lora(self) -> Path | None:
        wanted = self.saved.get("lora") or self.has(kyutai.LORA)
        return self._named("lora_name", kyutai.LORA if wanted else None)

    @property
    def tokenizer(self) -> Path:
        if self.is_ours or (self.has(TOKENIZER) and not self.has(kyutai.TOKENIZER)):
            return self.path(self.saved.get("tokenizer_name", TOKENIZER))
        # moshi-finetune leaves it out of what it writes.
        is_bare = not self.has(WEIGHTS) and not self.has(kyutai.TOKENIZER)
        base = f"hf://{REPOSITORIES['moshiko']}/" * (is_bare and not self.has(kyutai.Q8_WEIGHTS))
        return self.path(self.saved.get("tokenizer_name") or base + kyutai.TOKENIZER)

    @property
    def mimi(self) -> Path | None:
        """None stands for `kyutai/mimi`."""
        own = MIMI if self.is_ours else kyutai.MIMI
        return self._named("mimi_name", own if self.has(own) else None)

    def _named(self, key: str, default: str | None) -> Path | None:
        return self.path(file) if (file := self.saved.get(key) or default) else None


def shipped_models() -> dict[str, Path]:
    configs = sorted(shipped("checkpoints").glob(f"*/{CONFIG}"))
    return {path.parent.name: path.parent for path in configs}


def find(name_or_path: str | Path) -> Source:
    """A shipped name wins over a folder of that name, which `./NAME` still reaches."""
    name, names = str(name_or_path), shipped_models()
    folder = names.get(name, Path(name))
    if (folder / CONFIG).is_file() or any(folder.glob("*.safetensors")):
        return Source(name, folder)
    is_repository = re.fullmatch(r"\w[\w.-]*/[\w.-]+", name) and not Path(name).parent.exists()
    if name not in REPOSITORIES and not is_repository:
        raise DuplexError(
            f"{name}: no such model. Give a name ({', '.join([*names, *REPOSITORIES])}), one on "
            "the hub, or a checkpoint's folder."
        )
    return Source(REPOSITORIES.get(name, name))


def locate(name_or_path: str | Path) -> Path:
    """A model's folder. One on the hub is downloaded."""
    source = find(name_or_path)
    if source.folder:
        return source.folder
    for file in (CONFIG, TOKENIZER, *_OPTIONAL_FILES) if source.is_ours else ():
        if source.has(file):
            source.path(file)
    return source.weights.parent


def state_terms(source: Source) -> None:
    for start, terms in _TERMS.items():
        if source.name.startswith(start):
            _log.warning("%s %s.", source.name, terms)
