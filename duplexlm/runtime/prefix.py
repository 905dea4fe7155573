"""What a Moshi-shaped model reads before a conversation. It is computed once, and shared."""

from dataclasses import dataclass

import torch
from sentencepiece import SentencePieceProcessor
from torch import Tensor

from duplexlm.model.lm import DuplexLM
from duplexlm.model.monologue import PAD

# PersonaPlex was trained with these: the agent's silence, and a 440 Hz tone in the user's place.
SILENCE = (948, 243, 1178, 546, 1736, 1030, 1978, 2008)
_TONE = (430, 1268, 381, 1611, 1095, 1495, 56, 472)
_PAUSE = 6  # frames, on both sides of the role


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
    return (
        tokenizer.encode(f"<system> {text} <system>")
        if (text := role.replace("<system>", "").strip())
        else []
    )


def steps_of(voice: VoicePrompt | None, role: list[int]) -> int:
    return (len(voice.embedded) + 1 if voice else 0) + len(role) + 2 * _PAUSE


def read_prefix(lm: DuplexLM, voice: VoicePrompt | None, role: list[int]) -> Prefix:
    initial, next_row = lm.initial_tokens(1)[0], None
    x = lm.embed(initial)
    if lm.config.takes_prompts:
        frames = _frames([PAD] * _PAUSE + role + [PAD] * _PAUSE, lm.device)
        if voice:
            rows = lm.delayed(torch.cat([voice.last_frame[None], frames])[None])[0]
            rows[0] = voice.next_row
        else:
            rows = lm.delayed(torch.cat([initial, frames[1:]])[None])[0]
        x, next_row = (
            torch.cat([*([voice.embedded] if voice else []), lm.embed(rows[:-1])]),
            rows[-1],
        )
    outputs, entries = lm.transformer.read_prefix(x[None])
    return Prefix(entries[0], lm.out_norm(outputs[:, -1]), next_row)


def _frames(text: list[int], device: torch.device) -> Tensor:
    return torch.tensor([[token, *SILENCE, *_TONE] for token in text], device=device)
