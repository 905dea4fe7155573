"""Sound from a checkpoint, to hear what training did."""

import numpy as np
import torch

from duplexlm._clock import FRAME_SAMPLES, Audio
from duplexlm.codec.mimi import SILENCE
from duplexlm.codec.weights import load_decoder
from duplexlm.model.source import Source
from duplexlm.native.phrasing import Phraser
from duplexlm.native.voice import Voice
from duplexlm.runtime.generator import Talker
from duplexlm.runtime.large import load_generator

_REPLY_FRAMES = 100


@torch.inference_mode()
def said(voice: Voice, text: str) -> Audio:
    state, codes = None, [torch.tensor([[SILENCE]])] * 3
    for plan in Phraser(voice.planner).render(text).plan:
        (frame,), state = voice.depth.step(torch.from_numpy(plan)[None, None], state)
        codes.append(frame)
    (audio,), _ = load_decoder().step(torch.cat(codes, dim=1))
    return audio[0, 2 * FRAME_SAMPLES :].numpy()


def conversed(source: Source, user: Audio, device: torch.device) -> Audio:
    """A Moshi-shaped model against the start of a user's channel, with both voices mixed."""
    generator, _ = load_generator(source, device, "fast", capacity=1)
    frames = user[: min(_REPLY_FRAMES, len(user) // FRAME_SAMPLES) * FRAME_SAMPLES].reshape(
        -1, 1, FRAME_SAMPLES
    )
    talker = Talker(0)
    return np.concatenate(
        [generator.step([talker], frame.copy())[0].audio + frame[0] for frame in frames]
    )
