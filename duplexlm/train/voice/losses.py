"""What the voice is scored on."""

import torch
import torch.nn.functional as F
from torch import Tensor

from duplexlm.train.voice.dataset import Batch
from duplexlm.tts.native.depth import HALF, PAST_FRAMES
from duplexlm.tts.native.voice import VoiceModel

WEIGHTS = {"length": 2.0, "melody": 1.0, "codes": 1.0, "vector": 10.0}
# The share of frames on which each codebook is trained. The first ones carry most of the sound.
_SHARES = (0.6, 0.5, 0.35, 0.25, 0.15, 0.15, 0.1, 0.1)
_FORGOTTEN = 0.2  # of past frames, so that the plan decides what is said
_PAST_NOISE = 0.8


def voice_losses(voice: VoiceModel, batch: Batch) -> dict[str, Tensor]:
    depth, device = voice.depth, batch.ids.device
    read, guessed = voice.planner.read(batch.ids)
    errors = (guessed - batch.prosody.packed()).square()
    plan = voice.planner(read, batch.prosody, batch.times, batch.pitch)[batch.inside]

    heard = depth.vector(batch.codes.flatten(0, 1)).unflatten(0, batch.codes.shape[:2])
    heard += torch.randn_like(heard) * torch.rand(len(heard), 1, 1, device=device) * _PAST_NOISE
    past = heard[:, :-1].unfold(1, PAST_FRAMES, 1).mT[batch.inside]
    remembered = torch.rand(len(past), 1, device=device) - _FORGOTTEN
    # Of the frames that remember anything, some remember the last frame only.
    past *= (remembered > torch.tensor([0.1, 0.0], device=device))[..., None]
    context = depth.context(plan, past)

    codes = batch.codes[:, PAST_FRAMES:][batch.inside]
    wanted = (batch.vectors[batch.inside].unflatten(-1, (2, HALF)) - depth.mean) / depth.scale
    # A fixed number of rows keeps the matrix products' shapes the same from step to step.
    sizes = [max(1, round(share * batch.inside.numel())) for share in _SHARES]
    rows = (torch.arange(sum(sizes), device=device) % len(codes)).split(sizes)
    so_far = torch.cat([depth.vector(codes[some, :k]) for k, some in enumerate(rows)])
    books = torch.cat([torch.full_like(some, k) for k, some in enumerate(rows)])
    thoughts = depth.think(context[torch.cat(rows)], so_far, books)
    rests = depth.rest(thoughts)
    missed = (so_far + rests - wanted.flatten(1)[torch.cat(rows)]).square().unflatten(1, (2, HALF))
    surprise = [
        F.cross_entropy(depth.logits(thought, rest, k).float(), codes[some, k], reduction="none")
        for k, (thought, rest, some) in enumerate(
            zip(thoughts.split(sizes), rests.split(sizes), rows, strict=True)
        )
    ]
    return {
        "length": errors[..., 0].mean(),
        "melody": errors[..., 1:].mean(),
        "codes": torch.cat(surprise).mean(),
        "vector": missed[:, 1].mean() + missed[: sizes[0], 0].mean() / 4,
    }
