"""Where files come from and how they are written."""

import hashlib
import json
import os
import shutil
import sys
import threading
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import platformdirs

from duplexlm._errors import DuplexError, gist

# The commits that our models were trained and measured with. Other models come from `main`.
REVISIONS = {
    "kyutai/mimi": "89091b3e466eb6a9d11e537bf26b144f194978f7",
    "openai/whisper-base": "e37978b90ca9030d5170a5c07aadb050351a65bb",
    "openai/whisper-base.en": "911407f4214e0e1d82085af863093ec0b66f9cd6",
    "openai/whisper-small": "973afd24965f72e36ca33b3055d56a652f456b4d",
    "sentence-transformers/all-MiniLM-L6-v2": "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2": (
        "e8f8c211226b894fcb81acc59f3b34ba3efd5f42"
    ),
    "facebook/wav2vec2-base-960h": "22aad52d435eb6dbaf354bdad9b0da84ce7d6156",
    "HuggingFaceTB/SmolLM2-135M-Instruct": "12fd25f77366fa6b3b4b768ec3050bf629380bac",
    "HuggingFaceTB/SmolLM2-360M-Instruct": "a10cc1512eabd3dde888204e902eca88bddb4951",
    "HuggingFaceTB/SmolLM2-1.7B-Instruct": "31b70e2e869a7173562077fd711b654946d38674",
    "ibm-granite/granite-4.0-350m": "bd8a1497065c0d6ba1ef19af6b0d2b14bacf71c2",
    "rhasspy/piper-voices": "787e2bde51f316fdd6727dbe37b765f37c766413",
    "onnx-community/Kokoro-82M-v1.0-ONNX": "1939ad2a8e416c0acfeecc08a694d14ef25f2231",
}
_SHARDS = "model.safetensors.index.json"
_WANTED = [
    "*.json", "*.txt", "*.jinja", "*.model", "additional_chat_templates/*",
    "model.safetensors", "model-*.safetensors", "model.safetensors-*",
]  # fmt: skip
_UNWANTED = ["*/*.json", "*/*.txt", "*/*.model"]
_downloading = threading.Lock()


def cache_folder() -> Path:
    return Path(os.environ.get("DUPLEXLM_CACHE") or platformdirs.user_cache_dir("duplexlm"))


def shipped(name: str) -> Path:
    """`checkpoints` or `configs`: inside the package when installed, beside it in a checkout."""
    package = Path(__file__).parent
    return package / name if (package / name).is_dir() else package.parent / name


def copy_file(source: Path, target: Path) -> None:
    with atomic(target) as partial:
        shutil.copyfile(source, partial)


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a hidden sibling to write, which becomes `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def downloading(model: str) -> Iterator[None]:
    """Turn a failure to fetch `model` into a message with the remedy."""
    try:
        yield
    except DuplexError:
        raise
    except Exception as error:  # The hub client passes on its HTTP library's errors as they are.
        cause = gist(error.__cause__ or error)
        raise DuplexError(
            f"{model}: could not be downloaded ({cause}). Check the name "
            "and your connection to huggingface.co; a gated model needs `hf auth login`. "
            "To work offline, copy the Hugging Face cache here and set HF_HUB_OFFLINE=1."
        ) from error


def cached_file(model: str, filename: str) -> Path | None:
    found = _look_up(model, filename)
    return Path(found) if isinstance(found, str) else None


def hub_file(model: str, filename: str) -> Path:
    """A file of a hub model. A cached copy is used without asking the network."""
    download([(model, filename)])
    return Path(_look_up(model, filename))


def hub_folder(model: str) -> Path:
    """The same, for all that `transformers` reads of a model."""
    download([(model, None)])
    return hub_file(model, "config.json").parent


def weight_files(folder: Path) -> list[Path]:
    """Of a model in the layout of `transformers`, which may be sharded."""
    if (folder / "model.safetensors").is_file() or not (folder / _SHARDS).is_file():
        return [folder / "model.safetensors"]
    names = json.loads((folder / _SHARDS).read_bytes())["weight_map"].values()
    return [folder / name for name in sorted(set(names))]


def download(wanted: Sequence[tuple[str, str | None]]) -> None:
    """Fetch what the cache lacks of these files or whole models, under one progress bar."""
    with _downloading:  # so that threads which want one file name it once
        missing: dict[str, dict[str, int]] = {}
        for model, filename in dict.fromkeys(wanted):
            with downloading(model):
                if not (cached_file(model, filename) if filename else _is_whole(model)):
                    missing[model] = missing.get(model, {}) | _sizes(model, filename)
        if missing := {model: sizes for model, sizes in missing.items() if sizes}:
            _fetch(missing)


def hub_has(model: str, filename: str) -> bool:
    """Like `hub_file`, it asks the network only about what the cache does not know."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url
    from huggingface_hub.errors import RemoteEntryNotFoundError

    revision = REVISIONS.get(model)
    with downloading(model):
        if (cached := _look_up(model, filename)) is not None:
            return isinstance(cached, str)
        try:
            get_hf_file_metadata(hf_hub_url(model, filename, revision=revision))
        except RemoteEntryNotFoundError:
            with suppress(RemoteEntryNotFoundError):  # This has the cache note that it is missing.
                hf_hub_download(model, filename, revision=revision)
            return False
        return True


def _look_up(model: str, filename: str) -> Any:
    """Its path; None if the cache knows nothing of it; or a mark that the hub lacks it."""
    from huggingface_hub import try_to_load_from_cache

    return try_to_load_from_cache(model, filename, revision=REVISIONS.get(model))


def _is_whole(model: str) -> bool:
    """The weights are fetched last, so with them an interrupted download has the rest."""
    config = cached_file(model, "config.json")
    if not config or not any(config.parent.glob("*token*.json")):
        return False
    return all(path.is_file() for path in weight_files(config.parent))


def _sizes(model: str, filename: str | None) -> dict[str, int]:
    """The bytes of each file that is to be fetched."""
    from huggingface_hub import hf_hub_download, snapshot_download

    options: dict[str, Any] = {"revision": REVISIONS.get(model), "dry_run": True}
    if filename:
        files = [hf_hub_download(model, filename, **options)]
    else:
        options |= {"allow_patterns": _WANTED, "tqdm_class": _reporting_to(None)}
        files = snapshot_download(model, ignore_patterns=_UNWANTED, **options)
    return {file.filename: file.file_size * file.will_download for file in files}


def _fetch(missing: dict[str, dict[str, int]]) -> None:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.utils import tqdm

    totals = {model: sum(sizes.values()) for model, sizes in missing.items()}
    # A small file beside a large one, such as a voice's settings, is not worth a line.
    if named := [f"{model} ({size / 1e6:,.0f} MB)" for model, size in totals.items() if size > 1e6]:
        print(f"Downloading {', '.join(named)} ...", file=sys.stderr, flush=True)
    style = {"unit": "B", "unit_scale": True, "leave": False, "disable": None}
    with tqdm(total=sum(totals.values()), **style) as bar:
        for model, sizes in missing.items():
            options = {"revision": REVISIONS.get(model), "tqdm_class": _reporting_to(bar)}
            with downloading(model):
                for filename in sorted(sizes, key=lambda name: name.endswith(".safetensors")):
                    hf_hub_download(model, filename, **options)


def _reporting_to(bar: Any) -> Any:
    """A class of progress bar that shows nothing itself."""
    from huggingface_hub.utils import tqdm

    class Hidden(tqdm):
        def __init__(self, *args: Any, **options: Any) -> None:
            super().__init__(*args, **options | {"disable": True})

        def update(self, n: float | None = 1) -> None:
            if bar is not None:
                bar.update(n)

    return Hidden
