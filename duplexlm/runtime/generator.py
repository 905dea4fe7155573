"""The whole tick of a model that writes its own text and audio, as Moshi does, in one step.

Nothing in it waits for the device, so on a GPU it is one graph and one synchronisation.
"""

from collections.abc import Sequence
from dataclasses import astuple, dataclass, field

import numpy as np
import torch
from torch import Tensor

from duplexlm._clock import FRAME_SAMPLES, Audio
from duplexlm.codec.mimi import Decoder, Encoder
from duplexlm.model.config import Sampling
from duplexlm.model.int8 import Int8Linear
from duplexlm.model.lm import DuplexLM
from duplexlm.model.monologue import EPAD, PAD
from duplexlm.model.streams import NOTHING
from duplexlm.model.transformer import Gating, KVRing, RMSNorm
from duplexlm.runtime.pool import Stream
from duplexlm.runtime.prompts import SILENCE, Prefix, read_prefix
from duplexlm.runtime.stage import Accelerator, Stage, streaming_step


@dataclass(frozen=True)
class Cue:
    """How one step is steered. The default leaves it all to the model."""

    text: int = NOTHING  # is forced
    offer: int = NOTHING  # stands in for the next word token that the model chooses
    finishes_word: bool = False  # The offer waits for a token that begins a word.
    hushed: bool = False  # The codes are silence.


@dataclass(frozen=True)
class GeneratedFrame:
    audio: Audio
    codes: tuple[int, ...]
    token: int  # that sounds in it
    next_token: int
    hidden: Tensor = field(repr=False)  # for side heads


class Talker(Stream):
    """One stream of a generator. Its own random numbers make it independent of the batch."""

    def __init__(self, seed: int) -> None:
        self.rng = np.random.default_rng(seed % 2**64)
        self.has_begun = False


def sample(logits: Tensor, uniform: Tensor, temperature: float, candidates: int) -> Tensor:
    """[B, card], and a number from 0 to 1 for each row."""
    if not temperature:
        return logits.argmax(-1)
    best, tokens = logits.float().topk(min(candidates or logits.shape[-1], logits.shape[-1]))
    passed = ((best / temperature).softmax(-1).cumsum(-1)[:, :-1] < uniform[:, None]).sum(-1)
    return tokens.gather(1, passed[:, None])[:, 0]


class Generator:
    """`starts_word` [text_card] tells a word's first tokens from those that go on with one."""

    @torch.inference_mode()
    def __init__(
        self,
        lm: DuplexLM,
        encoder: Encoder,
        decoder: Decoder,
        capacity: int,
        accelerator: Accelerator | None,
        sampling: Sampling | None = None,
        starts_word: Tensor | None = None,
    ) -> None:
        self.lm, self.encoder, self._sampling = lm, encoder, sampling or lm.config.sampling
        config, device, self._books = lm.config, lm.device, lm.config.codebooks
        every = torch.ones(config.text_card, dtype=torch.bool)
        self._starts_word = (every if starts_word is None else starts_word).to(device)
        self._silence = torch.tensor(SILENCE, device=device)
        silence = torch.zeros(1, FRAME_SAMPLES, device=device)
        self._encode, encoding = streaming_step(encoder, silence)
        codes = silence.new_zeros(1, 1, self._books).long()
        self._decode, decoding = streaming_step(decoder, codes)
        shape, number = config.temporal, torch.zeros(1, dtype=torch.long, device=device)
        ring = 1, shape.layers, 2, shape.heads, shape.context, shape.dim // shape.heads
        row, held = lm.initial_tokens(1)[0], lm.initial_tokens(1)[0, :, 1 + self._books :]
        # Its next input; the user's last codes; whether it was hushed; and its ring.
        own = [row, held, number, number, lm.text_emb.weight.new_zeros(()).expand(ring), number]
        self._sizes, fresh = (len(own), len(encoding), len(decoding)), [*own, *encoding, *decoding]
        self._unprompted = read_prefix(lm, None, [])

        def trial() -> None:
            for size in (1, 2):  # Compiled code treats a batch of one as a case of its own.
                widths = FRAME_SAMPLES, 1 + self._books, 4
                inputs = [torch.zeros(size, n, device=device) for n in widths]
                self._step(inputs, [torch.cat([tensor] * size) for tensor in fresh])

        if accelerator:
            layers = [m for m in lm.modules() if isinstance(m, Gating | RMSNorm | Int8Linear)]
            accelerator.compile(layers, trial)
        self.stage = Stage(self._step, fresh, accelerator, capacity)

    @torch.inference_mode()
    def begin(self, talker: Talker, prefix: Prefix | None = None, cue: Cue | None = None) -> None:
        prefix, device = prefix or self._unprompted, self.lm.device
        row, held, hushed, position, entries, pinned, *_ = self.stage.state_of(talker)
        steps, talker.has_begun = prefix.entries.shape[3], True
        entries[0, ..., :steps, :] = prefix.entries
        position.fill_(steps)
        if prefix.next_row is None:
            # The acoustic codes of this first step would belong to a frame before the first.
            steering = self._draws([talker]).to(device), _packed([cue or Cue()]).to(device)
            row[:, :2] = self._choose(prefix.hidden, row[:, 0], hushed, *steering)[:, :2]
        else:
            row[0], held[0] = prefix.next_row, prefix.next_row[1 + self._books :]
            pinned.fill_(steps + 1)
            hushed.fill_(1)  # The prompt's last frame is silence.

    @torch.inference_mode()
    def step(
        self, talkers: Sequence[Talker], frames: Audio, cues: Sequence[Cue] | None = None
    ) -> list[GeneratedFrame]:
        cues = cues or [Cue()] * len(talkers)
        for talker, cue in zip(talkers, cues, strict=True):
            if not talker.has_begun:
                self.begin(talker, cue=cue)
        inputs = torch.from_numpy(frames), self._draws(talkers), _packed(cues)
        (packed,) = self.stage(talkers, *inputs)
        sizes = [2 + self._books, FRAME_SAMPLES, packed.shape[1] - 2 - self._books - FRAME_SAMPLES]
        tokens, audio, hidden = packed.to("cpu", copy=True).split(sizes, dim=1)
        return [
            GeneratedFrame(sound.numpy(), tuple(codes), token, upcoming, state)
            for (upcoming, token, *codes), sound, state in zip(
                tokens.long().tolist(), audio, hidden, strict=True
            )
        ]

    def _draws(self, talkers: Sequence[Talker]) -> Tensor:
        draws = [each.rng.random(1 + self._books, np.float32) for each in talkers]
        return torch.from_numpy(np.stack(draws))

    def _step(self, inputs: list[Tensor], state: list[Tensor]) -> list[Tensor]:
        (frames, uniform, cues), lm, tensors, users = inputs, self.lm, iter(state), 1 + self._books
        own, encoding, decoding = ([next(tensors) for _ in range(n)] for n in self._sizes)
        row, held, hushed, position, entries, pinned = own
        heard = self._encode([frames], encoding)[0][:, 0]
        # Moshi reads the user's semantic code at once, and PersonaPlex a step later.
        if not lm.config.takes_prompts:
            row[:, users] = heard[:, 0]
        ring = KVRing(position, entries, pinned=pinned if lm.config.takes_prompts else None)
        hidden = lm.out_norm(lm.transformer(lm.embed(row[:, None]), ring))[:, 0]
        chosen = self._choose(hidden, row[:, 0], hushed, uniform, cues)
        sounds = torch.cat([row[:, :2], chosen[:, 2:]], dim=1)
        (audio,) = self._decode([sounds[:, None, 1:].clamp(max=lm.config.card - 1)], decoding)
        acoustic = (held if lm.config.takes_prompts else heard)[:, 1:]
        row.copy_(torch.cat([chosen, heard[:, :1], acoustic], dim=1))
        held.copy_(heard)
        for_heads = hidden.float() if lm.side else audio[:, :0]
        return [torch.cat([chosen[:, :1].float(), sounds.float(), audio, for_heads], dim=1)]

    def _choose(
        self, hidden: Tensor, last_text: Tensor, was_hushed: Tensor, uniform: Tensor, cues: Tensor
    ) -> Tensor:
        """The text, this frame's semantic code, and the last frame's acoustic ones."""
        sampling, steps = self._sampling, iter(range(self._books))
        forced, offer, finishes_word, hushed = cues.long().unbind(1)
        text_logits = self.lm.text_linear(hidden)
        text = sample(text_logits, uniform[:, 0], sampling.temp_text, sampling.top_k_text)
        is_word = (text != PAD) & (text != EPAD) & (self._starts_word[text] | (finishes_word == 0))
        text = torch.where((is_word | (last_text == EPAD)) & (offer != NOTHING), offer, text)
        text = torch.where(forced != NOTHING, forced, text)

        def choose(logits: Tensor) -> Tensor:
            k = next(steps)
            code = sample(logits, uniform[:, 1 + k], sampling.temp, sampling.top_k)
            return torch.where((was_hushed if k else hushed) > 0, self._silence[k], code)

        codes = self.lm.depth_decode(hidden, text, choose)
        was_hushed.copy_(hushed)
        return torch.cat([text[:, None], codes], dim=1)


def _packed(cues: Sequence[Cue]) -> Tensor:
    return torch.tensor(list(map(astuple, cues)), dtype=torch.float32)
