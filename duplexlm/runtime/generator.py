"""The whole tick of a model that writes its own text and audio, as Moshi does, in one step.

Nothing in it waits for the device, so on a GPU it is one graph and one synchronisation.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from duplexlm._clock import FRAME_SAMPLES, Audio
from duplexlm.codec.mimi import Decoder, Encoder
from duplexlm.model.int8 import Int8Linear
from duplexlm.model.lm import DuplexLM, Inputs, State
from duplexlm.model.transformer import Gating, RMSNorm
from duplexlm.runtime.graphs import Accelerator
from duplexlm.runtime.pool import Stream
from duplexlm.runtime.stage import Stage, streaming_step

_TEXT, _AUDIO = (0.7, 25), (0.8, 250)  # Moshi's temperatures and numbers of candidates


class Talker(Stream):
    """Its own random numbers make it independent of the rest of the batch."""

    def __init__(self, seed: int) -> None:
        self.rng = np.random.default_rng(seed)


def sample(logits: Tensor, uniform: Tensor, temperature: float, candidates: int) -> Tensor:
    """[B, card], and a number from 0 to 1 for each row. Zero picks the likeliest."""
    best, tokens = logits.float().topk(min(candidates, logits.shape[-1]))
    passed = ((best / temperature).softmax(-1).cumsum(-1)[:, :-1] < uniform[:, None]).sum(-1)
    return tokens.gather(1, passed[:, None])[:, 0]


class Generator:
    @torch.inference_mode()
    def __init__(
        self,
        lm: DuplexLM,
        encoder: Encoder,
        decoder: Decoder,
        capacity: int,
        accelerator: Accelerator | None,
    ) -> None:
        self._lm, books, device = lm, lm.config.codebooks, lm.device
        silence = torch.zeros(1, FRAME_SAMPLES, device=device)
        self._encode, hearing = streaming_step(encoder, silence)
        self._decode, sounding = streaming_step(decoder, silence.new_zeros(1, 1, books).long())
        last = torch.tensor([[lm.config.text_card] + [lm.config.card] * books], device=device)
        parts = [[last], lm.new_state(1).tensors, hearing, sounding]
        self._sizes, fresh = [len(part) for part in parts], [t for part in parts for t in part]

        def trial() -> None:
            for size in (1, 2):  # Compiled code treats a batch of one as a case of its own.
                inputs = [torch.zeros(size, n, device=device) for n in (FRAME_SAMPLES, 1 + books)]
                self._step(inputs, [torch.cat([tensor] * size) for tensor in fresh])

        if accelerator:
            layers = [m for m in lm.modules() if isinstance(m, Gating | RMSNorm | Int8Linear)]
            accelerator.compile(layers, trial)
        self.stage = Stage(self._step, fresh, accelerator, capacity)

    @torch.inference_mode()
    def step(self, talkers: Sequence[Talker], frames: Audio) -> tuple[Audio, list[int]]:
        """Each one's next frame and text token. Acoustic codes lag, so frame 0 is silent."""
        draws = 1 + self._lm.config.codebooks
        uniform = np.stack([talker.rng.random(draws, np.float32) for talker in talkers])
        (packed,) = self.stage(talkers, torch.from_numpy(frames), torch.from_numpy(uniform))
        both = packed.to("cpu", copy=True).numpy()
        return both[:, 1:], both[:, 0].astype(int).tolist()

    def _step(self, inputs: list[Tensor], state: list[Tensor]) -> list[Tensor]:
        (frames, uniform), lm, tensors = inputs, self._lm, iter(state)
        (last,), thinking, hearing, sounding = (
            [next(tensors) for _ in range(n)] for n in self._sizes
        )
        user_codes, _ = self._encode([frames], hearing)
        memory = State.of(thinking)
        # The agent's acoustic codes were made a step late, and so need no further delay.
        memory.recent[:, -1, 2 : last.shape[1]] = last[:, 2:]
        tokens = torch.cat([last[:, None], user_codes], dim=-1)
        hidden = lm(Inputs(tokens=tokens), memory).hidden[:, 0]
        draws = iter(uniform.unbind(1))

        def choose(manner: tuple[float, int], logits: Tensor) -> Tensor:
            return sample(logits, next(draws), *manner)

        text = choose(_TEXT, lm.text_linear(hidden))
        codes = lm.depth_decode(hidden, text, partial(choose, _AUDIO))
        semantic = last[:, 1:2]
        has_begun = semantic < lm.config.card
        frame = torch.cat([semantic * has_begun, codes[:, 1:]], dim=1)
        (audio,) = self._decode([frame[:, None]], sounding)
        last.copy_(torch.cat([text[:, None], codes], dim=1))
        return [torch.cat([text[:, None].float(), audio * has_begun], dim=1)]
