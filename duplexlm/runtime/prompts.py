"""What a Moshi-shaped model reads before a conversation: for PersonaPlex, a voice and a role."""

import io
import pickle
import tarfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from sentencepiece import SentencePieceProcessor
from torch import Tensor

from duplexlm._audio import read_excerpt
from duplexlm._clock import FRAME_SAMPLES, SAMPLE_RATE
from duplexlm._errors import DuplexError, gist
from duplexlm.codec.mimi import Encoder
from duplexlm.model.kyutai import VOICES
from duplexlm.model.lm import DuplexLM
from duplexlm.model.monologue import PAD
from duplexlm.model.source import Source

# PersonaPlex was trained with these: the agent's silence, and a 440 Hz tone in the user's place.
SILENCE = (948, 243, 1178, 546, 1736, 1030, 1978, 2008)
_TONE = (430, 1268, 381, 1611, 1095, 1495, 56, 472)
_PAUSE = 6  # frames, on both sides of the role
DEFAULT_VOICE = "NATF2"
_SHORTEST_S, _LONGEST_S, _LOUDNESS = 0.5, 30, -24
_LARGEST_BYTES = 20_000_000
_MISREAD = (RuntimeError, ValueError, LookupError, TypeError, AttributeError, EOFError)


@dataclass(frozen=True, eq=False)
class VoicePrompt:
    """The first steps as the transformer reads them, and the two frames that overlap their end."""

    embedded: Tensor  # [N, D]
    next_row: Tensor  # [1 + 2K], delayed
    last_frame: Tensor  # [1 + 2K], of which only the delayed streams count


@dataclass(frozen=True)
class Prefix:
    entries: Tensor  # [layers, 2, H, steps, D / H]
    hidden: Tensor  # [1, D], after its last step
    next_row: Tensor | None  # [1 + 2K], delayed; None if the model is to choose it


def voice_prompt_of(lm: DuplexLM, codes: Tensor) -> VoicePrompt:
    """From a clip's codes [T, K]. As in PersonaPlex, the initial tokens replace its first."""
    frames = _frames([PAD] * len(codes), lm.device)
    frames[:, 1 : 1 + codes.shape[1]] = codes
    frames[0] = lm.initial_tokens(1)[0, 0]
    rows = lm.delayed(frames[None])[0]
    return VoicePrompt(lm.embed(rows[:-1]), rows[-1], frames[-1])


def role_tokens(tokenizer: SentencePieceProcessor, role: str) -> list[int]:
    text = role.replace("<system>", "").strip()
    return tokenizer.encode(f"<system> {text} <system>") if text else []


def steps_of(voice: VoicePrompt | None, role: list[int]) -> int:
    return (len(voice.embedded) + 1 if voice else 0) + len(role) + 2 * _PAUSE


def read_prefix(lm: DuplexLM, voice: VoicePrompt | None, role: Sequence[int]) -> Prefix:
    initial, next_row = lm.initial_tokens(1)[0], None
    x = lm.embed(initial)
    if lm.config.takes_prompts:
        frames = _frames([PAD] * _PAUSE + list(role) + [PAD] * _PAUSE, lm.device)
        if voice:
            rows = lm.delayed(torch.cat([voice.last_frame[None], frames])[None])[0]
            rows[0] = voice.next_row
        else:
            rows = lm.delayed(torch.cat([initial, frames[1:]])[None])[0]
        x = torch.cat([*([voice.embedded] if voice else []), lm.embed(rows[:-1])])
        next_row = rows[-1]
    outputs, entries = lm.transformer.read_prefix(x[None])
    return Prefix(entries[0], lm.out_norm(outputs[:, -1]), next_row)


def _frames(text: list[int], device: torch.device) -> Tensor:
    return torch.tensor([[token, *SILENCE, *_TONE] for token in text], device=device)


def packaged_voices(source: Source) -> dict[str, bytes]:
    """By name. Nothing is written to disk, so the archive's paths mean nothing."""
    if not source.has(VOICES):
        return {}
    try:
        with tarfile.open(path := source.path(VOICES)) as archive:
            small = (m for m in archive if m.isfile() and m.size < _LARGEST_BYTES)
            files = ((Path(m.name), archive.extractfile(m)) for m in small)
            return {name.stem: file.read() for name, file in files if file and name.suffix == ".pt"}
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
    except (pickle.UnpicklingError, *_MISREAD) as error:
        cause = gist(error) if isinstance(error, _MISREAD) else "it holds more than tensors"
        raise DuplexError(
            f"{name}: not a voice for this model ({cause}). Give a recording instead."
        ) from error
    return VoicePrompt(
        embedded.to(lm.text_emb.weight), next_row.to(lm.device), last_frame.to(lm.device)
    )


def _recorded_voice(path: Path, lm: DuplexLM, encoder: Encoder) -> VoicePrompt:
    import pyloudnorm  # It brings SciPy along.

    audio = read_excerpt(path, 0, None, _LONGEST_S).mean(axis=1)
    is_short = len(audio) < _SHORTEST_S * SAMPLE_RATE
    loudness = -np.inf if is_short else pyloudnorm.Meter(SAMPLE_RATE).integrated_loudness(audio)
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
