"""The model: summed stream embeddings, a temporal transformer, a depth transformer, and heads.

Step n reads what sounded during frame n and decides frame n + 1.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from duplexlm.model import memory, prosody
from duplexlm.model.config import ModelConfig
from duplexlm.model.features import READING_WIDTH, Ending
from duplexlm.model.streams import NOTHING, Action, Status
from duplexlm.model.transformer import KVRing, RMSNorm, Transformer
from duplexlm.model.words import EndingReader, WordEncoder

LATENT_WIDTH = 512
_SIDE_WIDTH, _MOVES, _SITUATIONS = 256, 5, 9
# Predicted for these ranges of frames from now: whether the user sounds, then who has the floor.
ACTIVITY_RANGES = ((0, 1), (1, 4), (4, 9), (9, 16), (16, 26))


@dataclass(frozen=True, kw_only=True)
class Inputs:
    tokens: Tensor  # [B, T, 1 + 2K] before delays: text, the agent's codes, the user's codes
    # [B, T, 512], which "vectors" reads in place of user codes; for a memory, with the prosody
    user_latent: Tensor | None = None
    last_action: Tensor | None = None  # [B, T]
    status: Tensor | None = None  # [B, T]
    words: Tensor | None = None  # [N, L] features of N utterances
    meanings: Tensor | None = None  # [N, width] of the same
    words_at: Tensor | None = None  # [B, T]: a row of `words`, or NOTHING
    word_vectors: Tensor | None = None  # [B, T, D], in place of the three above
    ending: Tensor | None = None  # [B, T, features] of the words before this silence, once known
    reading: Tensor | None = None  # [B, T, width] of those words in context, in place of that
    # Before a window that is cut from a recording: the memory's counts [B, 2], and the latents
    # [B, N, width] of speech that was answered, padded with zeros.
    talked: Tensor | None = None
    earlier: Tensor | None = None

    def to(self, device: torch.device) -> "Inputs":
        return Inputs(**{k: v.to(device) for k, v in vars(self).items() if v is not None})


@dataclass(frozen=True)
class Outputs:
    hidden: Tensor  # [B, T, D], for `text_linear` and the depth transformer
    action: Tensor | None = None  # logits [B, T, 3]
    delegate: Tensor | None = None  # logits [B, T]
    activity: Tensor | None = None  # logits [B, T, 2 x ranges]
    aside: Tensor | None = None  # logits [B, T] that the latest speech was not aimed at it
    addressed: Tensor | None = None  # logits [B, T, situations] that the words are for it
    speech: Tensor | None = None  # logits [B, T] by which its memory counts
    patient: Tensor | None = None  # logits [B, T] of starting, from a `patient_head`


@dataclass
class State:
    """Batch first, and changed in place."""

    ring: KVRing
    recent: Tensor  # [B, delay, 1 + 2K]: tokens that the delay pattern has yet to let in
    listener: Tensor  # [B, D], and then any memory

    @property
    def tensors(self) -> list[Tensor]:
        return [self.ring.position, self.ring.entries, self.recent, self.listener]


def _embed(table: nn.Module, tokens: Tensor) -> Tensor:
    return table(tokens.clamp(min=0)) * (tokens != NOTHING)[..., None]


def _table(size: int, dim: int) -> nn.Embedding:
    table = nn.Embedding(size, dim)
    nn.init.normal_(table.weight, std=0.2)
    return table


def _linears(inputs: int, outputs: int, count: int) -> nn.ModuleList:
    return nn.ModuleList(nn.Linear(inputs, outputs, bias=False) for _ in range(count))


def prosody_layers(dim: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(prosody.WIDTH, dim), nn.GELU(), nn.Linear(dim, dim))


def _peaks(frames: Tensor) -> Tensor:
    """Each band's highest level in a frame."""
    levels = frames[..., LATENT_WIDTH:][..., : prosody.SLICES * prosody.BANDS]
    return levels.unflatten(-1, (prosody.SLICES, prosody.BANDS)).amax(-2)


class AudioVectors(nn.Module):
    """Reads audio through Mimi's own vectors: the user's latent and the agent's centroids."""

    code_vectors: Tensor
    mean: Tensor
    scale: Tensor

    def __init__(self, dim: int, code_vectors: Tensor, has_memory: bool) -> None:
        super().__init__()
        # One extra row of zeros serves both the initial token and NOTHING.
        self.register_buffer("code_vectors", F.pad(code_vectors, (0, 0, 0, 1)), persistent=False)
        self.register_buffer("mean", torch.zeros(LATENT_WIDTH))
        self.register_buffer("scale", torch.ones(LATENT_WIDTH))
        self.user = nn.Sequential(nn.Linear(LATENT_WIDTH, dim), nn.GELU(), nn.Linear(dim, dim))
        # On a few hours of speech, this learns the shape of a phrase before attention does.
        self.listener = nn.GRU(dim, dim, batch_first=True)
        self.agent: nn.Module = nn.Linear(LATENT_WIDTH, dim, bias=False)
        self.memory = memory.TurnMemory(dim) if has_memory else None
        self.prosody = prosody_layers(dim) if has_memory else None

    @torch.no_grad()
    def fold(self) -> None:
        """For inference: project the table once, which leaves a quarter of its size."""
        self.code_vectors, self.agent = self.agent(self.code_vectors), nn.Identity()

    def forward(
        self, agent_codes: Tensor, inputs: Inputs, state: State | None
    ) -> tuple[Tensor, Tensor | None]:
        """Its part of the transformer's input, and `Outputs.speech`."""
        books, rows, _ = self.code_vectors.shape
        flat = agent_codes % rows + rows * torch.arange(books, device=agent_codes.device)
        table = self.code_vectors.flatten(0, 1)
        if state:  # A bag saves memory on whole sequences, but exports as a slow loop.
            x = self.agent(F.embedding(flat, table).sum(-2))
        else:
            summed = F.embedding_bag(flat.flatten(0, 1), table, mode="sum")
            x = self.agent(summed).unflatten(0, agent_codes.shape[:2])
        if inputs.user_latent is None:
            return x, None
        heard, dim, speech = self._heard(inputs.user_latent), x.shape[-1], None
        before = state.listener[None, :, :dim].contiguous() if state else None  # cuDNN wants that.
        followed, last = self.listener(heard, before)
        user, last = heard + 2 * followed, last[0]
        if self.memory:
            start = state.listener[:, dim:] if state else self._before(inputs, heard)
            peaks = _peaks(inputs.user_latent)
            remembered, speech, end = self.memory(heard, peaks, user, inputs.last_action, start)
            user, last = user + remembered, torch.cat([last, end], dim=-1)
        if state:
            state.listener.copy_(last)
        return x + user, speech

    def _heard(self, frames: Tensor) -> Tensor:
        heard = self.user((frames[..., :LATENT_WIDTH] - self.mean) / self.scale)
        return heard + self.prosody(frames[..., LATENT_WIDTH:]) if self.prosody else heard

    def _before(self, inputs: Inputs, heard: Tensor) -> Tensor:
        if self.memory and inputs.talked is not None and (earlier := inputs.earlier) is not None:
            vectors, is_real = self._heard(earlier), earlier.any(-1)
            return self.memory.after(inputs.talked, vectors, _peaks(earlier), is_real)
        return heard.new_zeros(len(heard), sum(memory.WIDTHS))


class DuplexHeads(nn.Module):
    """What duplexlm adds to Moshi: more inputs, and the decisions."""

    def __init__(self, dim: int, reading_width: int = len(Ending), meaning_width: int = 0) -> None:
        super().__init__()
        self.last_action, self.status = _table(len(Action), dim), _table(len(Status), dim)
        self.words, self.ending = WordEncoder(dim, meaning_width), EndingReader(dim, reading_width)
        self.action = nn.Linear(dim, len(Action))
        self.delegate = nn.Linear(dim, 1)
        self.activity = nn.Linear(dim, 2 * len(ACTIVITY_RANGES))

    def word_vectors(self, inputs: Inputs) -> Tensor | float:
        if inputs.word_vectors is not None:
            return inputs.word_vectors
        if inputs.words is None or inputs.words_at is None:
            return 0.0
        return F.pad(self.words(inputs.words, inputs.meanings), (0, 0, 0, 1))[inputs.words_at]


class SideHeads(DuplexHeads):
    """The same decisions, for a model whose own input is to stay as it was trained."""

    def __init__(self, dim: int) -> None:
        super().__init__(_SIDE_WIDTH)
        self.read = nn.Linear(dim, _SIDE_WIDTH)
        self.mix = nn.Sequential(nn.GELU(), nn.Linear(_SIDE_WIDTH, _SIDE_WIDTH), nn.GELU())
        self.move = nn.Linear(_SIDE_WIDTH, _MOVES)

    def forward(self, hidden: Tensor, inputs: Inputs) -> Outputs:
        x = self.read(hidden) + self.last_action(inputs.last_action) + self.status(inputs.status)
        mixed = self.mix(x if inputs.ending is None else x + self.ending(inputs.ending))
        delegate = self.delegate(torch.zeros_like(x) + self.word_vectors(inputs))[..., 0]
        return Outputs(hidden, self.action(mixed), delegate, self.activity(mixed))


def _leaning(dim: int, outputs: int, bias: float) -> nn.Linear:
    """Until it has learned otherwise, all speech is for the model."""
    head = nn.Linear(dim, outputs)
    nn.init.zeros_(head.weight)
    nn.init.constant_(head.bias, bias)
    return head


def aside_head(dim: int) -> nn.Module:
    return _leaning(dim, 1, -2)


def addressee_head(dim: int) -> nn.Module:
    return _leaning(dim, _SITUATIONS, 2)


def patient_head(dim: int) -> nn.Module:
    hidden = [nn.Linear(dim, dim), nn.GELU(), nn.Linear(dim, dim), nn.GELU()]
    return nn.Sequential(*hidden, nn.Linear(dim, 1))


class DuplexLM(nn.Module):
    """`code_vectors` [K, card, 512] are Mimi's, and needed when the config reads "vectors"."""

    def __init__(self, config: ModelConfig, code_vectors: Tensor | None = None) -> None:
        super().__init__()
        self.config, dim, books = config, config.temporal.dim, config.codebooks
        self.text_emb = _table(config.text_card + 1, dim)
        if config.audio_input == "tables":
            self.emb = nn.ModuleList(_table(config.card + 1, dim) for _ in range(2 * books))
        elif code_vectors is None:
            raise ValueError("this config reads Mimi's vectors, so it needs `code_vectors`")
        else:
            self.audio = AudioVectors(dim, code_vectors, config.has_memory)
        self.transformer = Transformer(config.temporal)
        self.out_norm = RMSNorm(dim)
        self.text_linear = nn.Linear(dim, config.text_card, bias=False)
        reading_width = READING_WIDTH if config.reads_completion else len(Ending)
        widths = dim, reading_width, config.meaning_width
        self.heads = DuplexHeads(*widths) if config.duplex_heads else None
        self.side = SideHeads(dim) if config.side_heads else None
        self.aside = aside_head(dim) if config.has_memory else None
        self.addressed = addressee_head(dim) if config.judges_sentences else None
        self.patient = patient_head(dim) if config.patient_head else None
        if config.depth:
            width, codes = config.depth.dim, config.card + 1
            self.depformer_in = _linears(dim, width, books)
            self.depformer_text_emb = _table(config.text_card + 1, width)
            self.depformer_emb = nn.ModuleList(_table(codes, width) for _ in range(books - 1))
            self.depformer = Transformer(config.depth, steps=books)
            self.linears = _linears(width, config.card, books)

    @property
    def device(self) -> torch.device:
        return self.text_emb.weight.device

    @property
    def deciding_heads(self) -> DuplexHeads | None:
        return self.heads or self.side

    def new_state(self, batch: int) -> State:
        width = self.config.temporal.dim + sum(memory.WIDTHS) * self.config.has_memory
        listener = self.text_emb.weight.new_zeros(batch, width)
        return State(self.transformer.new_ring(batch), self.initial_tokens(batch), listener)

    def forward(self, inputs: Inputs, state: State | None = None) -> Outputs:
        """Whole sequences; or with a state, which it updates, the next frame of each stream."""
        tokens = self.delayed(inputs.tokens, state)
        x, speech = self.embed(tokens), None
        if self.config.audio_input == "vectors":
            sounds, speech = self.audio(tokens[..., 1 : 1 + self.config.codebooks], inputs, state)
            x = x + sounds
        ring = state.ring if state else None
        if self.heads is None:
            hidden = self.out_norm(self.transformer(x, ring))
            decides = inputs.status is not None
            return self.side(hidden, inputs) if self.side and decides else Outputs(hidden)

        words = self.heads.word_vectors(inputs)
        x = x + words + self.heads.last_action(inputs.last_action)
        x = x + self.heads.status(inputs.status)
        if inputs.ending is not None:
            x = x + self.heads.ending(inputs.ending)
        if inputs.reading is not None:
            x = x + self.heads.ending.embed(inputs.reading)
        hidden = self.out_norm(self.transformer(x, ring))
        return Outputs(
            hidden,
            self.heads.action(hidden),
            self.heads.delegate(hidden + words)[..., 0],
            self.heads.activity(hidden),
            aside=self.aside(hidden)[..., 0] if self.aside else None,
            addressed=self.addressed(hidden + words) if self.addressed else None,
            speech=speech,
            patient=self.patient(hidden)[..., 0] if self.patient else None,
        )

    def embed(self, tokens: Tensor) -> Tensor:
        """The sum over the streams that have tables, of tokens that are delayed already."""
        x = _embed(self.text_emb, tokens[..., 0])
        for k, table in enumerate(self.emb if self.config.audio_input == "tables" else (), start=1):
            x = x + _embed(table, tokens[..., k])
        return x

    def delayed(self, tokens: Tensor, state: State | None = None) -> Tensor:
        """Shift each stream by its delay. A stream reads its initial token until then."""
        recent = state.recent if state else self.initial_tokens(tokens.shape[0])
        window = torch.cat([recent, tokens], 1)
        frames, longest = tokens.shape[1], self.config.acoustic_delay
        if state:
            state.recent.copy_(window[:, frames:])
        streams = [
            window[:, longest - delay : longest - delay + frames, k]
            for k, delay in enumerate(self.config.delays)
        ]
        return torch.stack(streams, dim=-1)

    def depth_logits(self, hidden: Tensor, chosen: Tensor) -> Tensor:
        """Teacher-forced: hidden [N, D], and the step's tokens [N, 1 + K] -> [N, K, card]."""
        steps = range(self.config.codebooks)
        inputs = [self._depth_input(hidden, chosen[:, k], k) for k in steps]
        y = self.depformer(torch.stack(inputs, 1))
        return torch.stack([self.linears[k](y[:, k]) for k in steps], dim=1)

    def depth_decode(
        self, hidden: Tensor, text: Tensor, choose: Callable[[Tensor], Tensor]
    ) -> Tensor:
        """The agent's codes [N, K], each picked from its logits by `choose`."""
        ring, tokens = self.depformer.new_ring(len(hidden)), [text]
        for k in range(self.config.codebooks):
            y = self.depformer(self._depth_input(hidden, tokens[-1], k)[:, None], ring, k)
            tokens.append(choose(self.linears[k](y[:, 0])))
        return torch.stack(tokens[1:], dim=1)

    def _depth_input(self, hidden: Tensor, previous: Tensor, k: int) -> Tensor:
        table = self.depformer_emb[k - 1] if k else self.depformer_text_emb
        return self.depformer_in[k](hidden) + _embed(table, previous)

    def initial_tokens(self, batch: int) -> Tensor:
        c = self.config
        is_text = torch.arange(1 + 2 * c.codebooks, device=self.device) == 0
        initial = torch.where(is_text, c.text_card, c.card)
        return initial.repeat(batch, c.acoustic_delay, 1)
