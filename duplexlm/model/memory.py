"""What the transformer keeps from beyond its window: how long the user has talked, and how."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from duplexlm.model.streams import Action

_VOICE = 32
WIDTHS = [1, 1, *[_VOICE + 1] * 3]  # Each running mean of the voice carries its own weight.
# A reply forgets this much of the user's turn with each frame, so a false start leaves most.
FORGOTTEN = 0.1
_NOW, _TURN, _ANSWERED = 0.25, 0.03, 0.1  # how far one frame moves each mean
_COUNT_SCALES = (40, 120, 300)  # frames


def _scan(kept: Tensor, added: Tensor, start: Tensor) -> Tensor:
    """s[t] = kept[t] s[t - 1] + added[t], for [B, T, 1], [B, T, C] and [B, C]."""
    if kept.shape[1] == 1:
        return kept * start[:, None] + added
    logs = kept.float().clamp(min=1e-4).log().cumsum(1)
    shares = (logs - logs.mT).clamp(-30, 0).exp().tril()  # Denormal numbers are slow.
    return shares @ added + logs.clamp(min=-30).exp() * start[:, None]


def _mean(weighted: Tensor) -> Tensor:
    return weighted[..., 1:] / (weighted[..., :1] + 0.02)


class TurnMemory(nn.Module):
    """Sums over the frames that it takes for speech. What to make of them is learned."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.speech, self.voice = nn.Linear(dim, 1), nn.Linear(dim, _VOICE)
        self.compare = nn.Sequential(nn.Linear(2 * _VOICE + 1, dim), nn.GELU(), nn.Linear(dim, dim))
        self.counts = nn.Linear(2 * len(_COUNT_SCALES), dim, bias=False)

    def after(self, talked: Tensor, earlier: Tensor, is_real: Tensor) -> Tensor:
        """Its state with those counts [B, 2], once it has answered the real frames of [B, N, D]."""
        voice = (F.pad(self.voice(earlier), (1, 0), value=1) * is_real[..., None]).sum(1)
        frames = voice[:, :1].detach()
        voice = voice / frames.clamp(min=1) * (1 - (1 - _TURN) ** frames)
        return torch.cat([talked, 0 * voice, voice, voice], dim=-1)

    def forward(
        self, heard: Tensor, followed: Tensor, action: Tensor, start: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """What it adds to the input, logits that the user sounds, and its last state."""
        logits = self.speech(heard + 2 * followed)
        speech = (2.5 * logits.detach().sigmoid() - 0.75).clamp(0, 1)  # Silence adds up to nothing.
        speaks, is_silent = (
            (action == a)[..., None].float() for a in (Action.SPEAK, Action.SILENCE)
        )
        voice = self.voice(heard)
        voice, listens = torch.cat([torch.ones_like(speech), voice], dim=-1), speech * (1 - speaks)
        old = start.split(WIDTHS, dim=-1)
        unanswered = _scan(1 - FORGOTTEN * speaks, speech, old[0])
        unacknowledged = _scan(is_silent, is_silent * speech, old[1])
        now = _scan(1 - _NOW * speech, _NOW * speech * voice, old[2])
        turn = _scan(1 - _TURN * listens, _TURN * listens * voice, old[3])
        answered = _scan(1 - _ANSWERED * speaks, _ANSWERED * speaks * turn, old[4])

        is_known = (4 * answered[..., :1]).tanh()
        change = (_mean(now) - _mean(answered)) * is_known
        compared = self.compare(torch.cat([change, _mean(answered), is_known], dim=-1))
        counts = [(n / each).tanh() for n in (unanswered, unacknowledged) for each in _COUNT_SCALES]
        last = torch.cat([unanswered, unacknowledged, now, turn, answered], dim=-1)[:, -1]
        return compared + 3 * self.counts(torch.cat(counts, dim=-1)), logits[..., 0], last
