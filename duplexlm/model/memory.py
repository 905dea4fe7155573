"""What the transformer keeps from beyond its window: how long the user has talked, and how."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from duplexlm.model import prosody
from duplexlm.model.streams import Action

_LEARNED = 20
_VOICE = _LEARNED + prosody.BANDS
WIDTHS = [1, 1, *[_VOICE + 1] * 3]  # Each running mean of the voice carries its own weight.
# A reply forgets this much of the user's turn with each frame, so a false start leaves most.
FORGOTTEN = 0.1
_TURN, _ANSWERED = 0.03, 0.1  # how far one frame moves each mean
_PAUSED = 0.3  # and how much of the present utterance's a silent one forgets
_CONTRAST = 2  # A voice that turns away changes little.
_QUIETEST = 0.02  # Levels are averaged as amplitudes, and silence needs a finite logarithm.
_COUNT_SCALES = (40, 120, 300)  # frames


def _scan(kept: Tensor, added: Tensor, start: Tensor) -> Tensor:
    """s[t] = kept[t] s[t - 1] + added[t], for [B, T, 1], [B, T, C] and [B, C]."""
    if kept.shape[1] == 1:
        return kept * start[:, None] + added
    logs = kept.float().clamp(min=1e-4).log().cumsum(1)
    shares = (logs - logs.mT).clamp(-30, 0).exp().tril()  # Denormal numbers are slow.
    return shares @ added + logs.clamp(min=-30).exp() * start[:, None]


def _mean(weighted: Tensor) -> Tensor:
    """The learned traits, and each band's level."""
    mean = weighted[..., 1:] / (weighted[..., :1] + 0.02)
    return torch.cat([mean[..., :_LEARNED], (mean[..., _LEARNED:] + _QUIETEST).log10()], dim=-1)


class TurnMemory(nn.Module):
    """Sums over the frames that it takes for speech. What to make of them is learned."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.speech, self.voice = nn.Linear(dim, 1), nn.Linear(dim, _LEARNED)
        compared = 2 * _VOICE + prosody.BANDS + 1
        self.compare = nn.Sequential(nn.Linear(compared, dim), nn.GELU(), nn.Linear(dim, dim))
        self.counts = nn.Linear(2 * len(_COUNT_SCALES), dim, bias=False)

    def after(self, talked: Tensor, heard: Tensor, peaks: Tensor, is_real: Tensor) -> Tensor:
        """Its state with those counts [B, 2], once it has answered the real frames of [B, N, D]."""
        voice = (self._voice_in(heard, peaks) * is_real[..., None]).sum(1)
        frames = voice[:, :1].detach()
        voice = voice / frames.clamp(min=1) * (1 - (1 - _TURN) ** frames)
        return torch.cat([talked, 0 * voice, voice, voice], dim=-1)

    def forward(
        self, heard: Tensor, peaks: Tensor, followed: Tensor, action: Tensor, start: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """What it adds to the input, logits that the user sounds, and its last state."""
        logits = self.speech(followed)
        speech = (2.5 * logits.detach().sigmoid() - 0.75).clamp(0, 1)  # Silence adds up to nothing.
        speaks, is_silent = (
            (action == a)[..., None].float() for a in (Action.SPEAK, Action.SILENCE)
        )
        voice, listens = self._voice_in(heard, peaks), speech * (1 - speaks)
        old = start.split(WIDTHS, dim=-1)
        unanswered = _scan(1 - FORGOTTEN * speaks, speech, old[0])
        unacknowledged = _scan(is_silent, is_silent * speech, old[1])
        now = _scan(1 - _TURN - _PAUSED * (1 - speech), _PAUSED * speech * voice, old[2])
        turn = _scan(1 - _TURN * listens, _TURN * listens * voice, old[3])
        answered = _scan(1 - _ANSWERED * speaks, _ANSWERED * speaks * turn, old[4])

        is_known = (4 * answered[..., :1]).tanh()
        usual = _mean(answered)
        lately = (_mean(now) - usual) * (4 * now[..., :1]).tanh()
        at_once = (peaks - usual[..., _LEARNED:]).clamp(min=-1.5) * speech
        changes = [_CONTRAST * is_known * each for each in (lately, at_once)]
        compared = self.compare(torch.cat([*changes, usual * is_known, is_known], dim=-1))
        counts = [(n / each).tanh() for n in (unanswered, unacknowledged) for each in _COUNT_SCALES]
        last = torch.cat([unanswered, unacknowledged, now, turn, answered], dim=-1)[:, -1]
        return compared + 3 * self.counts(torch.cat(counts, dim=-1)), logits[..., 0], last

    def _voice_in(self, heard: Tensor, peaks: Tensor) -> Tensor:
        """A weight of 1, learned traits and each band's amplitude."""
        return F.pad(torch.cat([self.voice(heard), 10**peaks], dim=-1), (1, 0), value=1)
