"""Where files come from and how they are written."""

import hashlib
import os
import shutil
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs

from duplexlm._errors import DuplexError, gist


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
        raise DuplexError(
            f"{model}: could not be downloaded or opened ({gist(error)}). Check the name "
            "and your connection to huggingface.co; a gated model needs `hf auth login`. "
            "To work offline, copy the Hugging Face cache here and set HF_HUB_OFFLINE=1."
        ) from error


def announce_download(name: str) -> None:
    """The hub's progress bars name no model, and show only on a terminal."""
    print(f"Downloading {name} ...", file=sys.stderr, flush=True)


def hub_file(model: str, filename: str) -> Path:
    """A file of a hub model. A cached copy is used without asking the network."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    with downloading(model):
        if isinstance(cached := try_to_load_from_cache(model, filename), str):
            return Path(cached)
        announce_download(f"{model}/{filename}")
        return Path(hf_hub_download(model, filename))


def hub_has(model: str, filename: str) -> bool:
    """Like `hub_file`, it asks the network only about what the cache does not know."""
    from huggingface_hub import (
        get_hf_file_metadata,
        hf_hub_download,
        hf_hub_url,
        try_to_load_from_cache,
    )
    from huggingface_hub.errors import RemoteEntryNotFoundError

    with downloading(model):
        if (cached := try_to_load_from_cache(model, filename)) is not None:
            return isinstance(cached, str)
        try:
            get_hf_file_metadata(hf_hub_url(model, filename))
        except RemoteEntryNotFoundError:
            with suppress(RemoteEntryNotFoundError):
                hf_hub_download(model, filename)  # This has the cache note that it is missing.
            return False
        return True
