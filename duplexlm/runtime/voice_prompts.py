"""PersonaPlex's voices: a recording, or one that comes packaged with the model."""

import io
import pickle
import tarfile
from pathlib import Path

import numpy as np
import torch

from duplexlm._audio import read_excerpt
from duplexlm._clock import FRAME_SAMPLES, SAMPLE_RATE
from duplexlm._errors import DuplexError, gist
from duplexlm.codec.mimi import Encoder
from duplexlm.model.kyutai import VOICES
from duplexlm.model.lm import DuplexLM
from duplexlm.model.source import Source
from duplexlm.runtime.prefix import VoicePrompt, voice_prompt_of

DEFAULT_VOICE = "NATF2"
_SHORTEST_S, _LONGEST_S, _LOUDNESS = 0.5, 30, -24
_LARGEST_BYTES = 20_000_000


def packaged_voices(source: Source) -> dict[str, bytes]:
    """By name. Nothing is written to disk, so the archive's paths mean nothing."""
    if not source.has(VOICES):
        return {}
    try:
        with tarfile.open(path := source.path(VOICES)) as archive:
            members = (
                m
                for m in archive
                if m.isfile() and m.name.endswith(".pt") and m.size < _LARGEST_BYTES
            )
            return {
                Path(m.name).stem: file.read() for m in members if (file := archive.extractfile(m))
            }
    except (OSError, EOFError, tarfile.TarError) as error:
        raise DuplexError(
            f"{path}: not an archive of voices ({gist(error)}). Download it again."
        ) from error


def load_voice_prompt(
    voice: str, packaged: dict[str, bytes], lm: DuplexLM, encoder: Encoder
) -> VoicePrompt:
    path = Path(voice)
    if not path.is_file():
        if voice.removesuffix(".pt") not in packaged:
            raise DuplexError(
                f"{voice}: no such voice. Give a recording, a .pt file, or one of: "
                f"{', '.join(sorted(packaged)) or '(none)'}."
            )
        return saved_voice(voice, packaged[voice.removesuffix(".pt")], lm)
    if path.suffix.lower() == ".pt":
        with path.open("rb") as file:
            return saved_voice(voice, file.read(_LARGEST_BYTES), lm)
    return _recorded_voice(path, lm, encoder)


def saved_voice(name: str, content: bytes, lm: DuplexLM) -> VoicePrompt:
    config = lm.config
    sizes = torch.tensor([config.text_card] + [config.card] * 2 * config.codebooks)
    try:
        # This reader builds tensors and plain containers only, and calls nothing that a file names.
        saved = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
        embedded, cache = saved["embeddings"].flatten(0, -2), saved["cache"][0].T
        # The cache is a ring of the delayed streams, whose place follows from the number of steps.
        next_row, last_frame = (cache[(len(embedded) + n) % len(cache)].long() for n in (0, 1))
        used = torch.stack([next_row, last_frame * torch.tensor(config.delays)])
        if embedded.shape[1] != config.temporal.dim or not embedded.isfinite().all():
            raise ValueError(f"its width is {embedded.shape[1]}, or it is not finite")
        if ((used < 0) | (used > sizes)).any():
            raise ValueError("its tokens are out of range")
    except (
        pickle.UnpicklingError,
        RuntimeError,
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        EOFError,
    ) as error:
        cause = (
            "it holds more than tensors"
            if isinstance(error, pickle.UnpicklingError)
            else gist(error)
        )
        raise DuplexError(
            f"{name}: not a voice for this model ({cause}). Give a recording instead."
        ) from error
    return VoicePrompt(
        embedded.to(lm.text_emb.weight), next_row.to(lm.device), last_frame.to(lm.device)
    )


def _recorded_voice(path: Path, lm: DuplexLM, encoder: Encoder) -> VoicePrompt:
    import pyloudnorm  # It brings SciPy along.

    audio = read_excerpt(path, 0, None, _LONGEST_S).mean(axis=1)
    is_long_enough = len(audio) >= _SHORTEST_S * SAMPLE_RATE
    loudness = (
        pyloudnorm.Meter(SAMPLE_RATE).integrated_loudness(audio) if is_long_enough else -np.inf
    )
    if not np.isfinite(loudness):
        raise DuplexError(
            f"{path}: is silent or too short for a voice. Give about ten seconds of speech."
        )
    audio = np.pad(audio * 10 ** ((_LOUDNESS - loudness) / 20), (0, -len(audio) % FRAME_SAMPLES))
    state, codes = None, []
    for frame in torch.tensor(audio, dtype=torch.float32, device=lm.device).split(FRAME_SAMPLES):
        (its, _), state = encoder.step(frame[None], state)
        codes.append(its[0])
    return voice_prompt_of(lm, torch.cat(codes))
