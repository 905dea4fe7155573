"""Whisper's network, from a checkpoint in the layout of `transformers`.

That library takes seconds to import, and its encoder wants exactly 30 s. Shapes: frames T, tokens
N, width D, heads H.
"""

import json
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import TypeVar

import numpy as np
import soundfile
import soxr
import torch
import torch.nn.functional as F
from safetensors import safe_open
from torch import Tensor

from duplexlm._clock import Audio
from duplexlm._files import weight_files
from duplexlm.model.int8 import Int8Linear, Int8Product, has_x86_kernel

RATE = 16_000
_WINDOW, _HOP = 400, 160
_LONGEST, _MARGIN = 30 * RATE, RATE // 2  # samples
_SAMPLE = Path(__file__).parents[1] / "samples/sample.flac"
_SAMPLE_FRAMES, _PADDED_TO, _LEAST_PADDING = 100, 500, 200  # frames of 20 ms
_HALVES = ("encoder", "decoder")
Outcome = TypeVar("Outcome")
_Layer = Callable[[Tensor], Tensor]


@dataclass
class DecoderState:
    """Each layer's keys and values, [2, H, T or N, D / H]."""

    audio: list[Tensor]
    text: dict[int, Tensor] = field(default_factory=dict)
    length: int = 0  # Lowering it takes tokens back.


class WhisperNetwork:
    """With `rounds`, its matrices have 8 bits, on a CPU."""

    def __init__(self, folder: Path, device: torch.device, rounds: bool) -> None:
        self.config = json.loads((folder / "config.json").read_bytes())
        self._device, self._rounds = device, rounds and device.type == "cpu"
        self._dtype = torch.float32 if device.type == "cpu" else torch.float16
        self._filters = _mel_filters(self.config["num_mel_bins"])
        self._heads = self.config["encoder_attention_heads"]
        self._files: dict[str, tuple[Path, str]] = {}
        for path in weight_files(folder):
            with safe_open(path, "pt") as file:
                self._files |= {key.removeprefix("model."): (path, key) for key in file.keys()}  # noqa: SIM118
        self._stem = [self._pair(f"encoder.conv{n}") for n in (1, 2)]
        self._places = [self._read(f"{half}.embed_positions.weight") for half in _HALVES]
        self._last_norms = [self._norm(f"{half}.layer_norm") for half in _HALVES]
        self._encoder, self._decoder = (
            [self._block(f"{half}.layers.{n}") for n in range(self.config[f"{half}_layers"])]
            for half in _HALVES
        )
        self._head = self._linear(self._read("decoder.embed_tokens.weight"), None, False)

    def encode(self, samples: Audio, shorten: bool) -> Generator[None, None, DecoderState]:
        """Of at most 30 s at 16 kHz. It yields between layers.

        Whisper loops unless it can attend to seconds of padding. To `shorten` is to compute only
        the sound, and to reuse keys and values that were computed once for padding.
        """
        length = min(len(samples) + _MARGIN, _LONGEST) if shorten else _LONGEST
        mel = self._log_mel(samples, length)
        if not shorten:
            return DecoderState((yield from self._keys_and_values(mel))[len(self._encoder) :])
        first = np.clip(mel.shape[1] // 2, _SAMPLE_FRAMES, _PADDED_TO - _LEAST_PADDING)
        padding = [pair[:, :, first:] for pair in self._padding]
        made = yield from self._keys_and_values(_levelled(mel), padding)
        return DecoderState(made[len(self._encoder) :])

    @cached_property
    def _padding(self) -> list[Tensor]:
        """It must follow real speech. After silence or a noise, one transcript in seven loops."""
        speech, rate = soundfile.read(_SAMPLE, dtype="float32")
        speech = soxr.resample(speech, rate, RATE)[: _SAMPLE_FRAMES * 2 * _HOP - _MARGIN]
        return finished(
            self._keys_and_values(_levelled(self._log_mel(speech, _PADDED_TO * 2 * _HOP)))
        )

    def _keys_and_values(
        self, mel: Tensor, padding: Sequence[Tensor] = ()
    ) -> Generator[None, None, list[Tensor]]:
        """Of the audio, for each of the encoder's layers and then the decoder's."""
        x, made = mel.to(self._device, self._dtype), list[Tensor]()

        def padded(pair: Tensor) -> Tensor:
            made.append(torch.cat([pair, *padding[len(made) : len(made) + 1]], dim=2))
            return made[-1]

        for stride, (weight, bias) in enumerate(self._stem, start=1):
            x = F.gelu(F.conv1d(x, weight, bias, stride, padding=1))
        x = x.T.contiguous() + self._places[0][: x.shape[1]]
        for block in self._encoder:
            yield
            qkv = self._split(block["qkv"](block["norm"](x)))
            x = x + block["out"](_attend(qkv[0], *padded(qkv[1:])))
            x = x + block["fc2"](F.gelu(block["fc1"](block["mlp_norm"](x))))
        x = self._last_norms[0](x)
        for block in self._decoder:
            padded(self._split(block["audio_kv"](x)))
        return made

    def decode(self, tokens: list[int], state: DecoderState) -> Tensor:
        """Read on, and return the outputs [N, D] for `logits`."""
        start, state.length = state.length, state.length + len(tokens)
        at = torch.arange(state.length, device=self._device)
        visible = at[start:, None] >= at if len(tokens) > 1 else None
        x = self._embed(tokens) + self._places[1][start : state.length]
        for n, block in enumerate(self._decoder):
            qkv = self._split(block["qkv"](block["norm"](x)))
            past = [state.text[n][:, :, :start]] if start else []
            keys, values = state.text[n] = torch.cat([*past, qkv[1:]], dim=2)
            x = x + block["out"](_attend(qkv[0], keys, values, visible))
            (query,) = self._split(block["audio_q"](block["audio_norm"](x)))
            x = x + block["audio_out"](_attend(query, *state.audio[n]))
            x = x + block["fc2"](F.gelu(block["fc1"](block["mlp_norm"](x))))
        return self._last_norms[1](x)

    def logits(self, outputs: Tensor) -> Tensor:
        return self._head(outputs).float().cpu()

    def _embed(self, tokens: list[int]) -> Tensor:
        """The head shares its matrix with this table."""
        if isinstance(self._head, Int8Linear):
            return self._head.steps[tokens] * self._head.scales[tokens, None].float()
        assert isinstance(self._head, partial)
        return self._head.keywords["weight"][tokens]

    def _split(self, x: Tensor) -> Tensor:
        """[T, n D] -> [n, H, T, D / H]"""
        size = self.config["d_model"] // self._heads
        return x.reshape(len(x), -1, self._heads, size).permute(1, 2, 0, 3)

    def _log_mel(self, samples: Audio, length: int) -> Tensor:
        audio = torch.tensor(samples[:length], dtype=torch.float32)
        audio = F.pad(audio, (0, length - len(audio)))
        window = torch.hann_window(_WINDOW)
        spectrum = torch.stft(audio, _WINDOW, _HOP, window=window, return_complex=True)[:, :-1]
        mel = (self._filters @ spectrum.abs().square()).clamp(min=1e-10).log10()
        return (mel.clamp(min=mel.max() - 8) + 4) / 4

    def _block(self, at: str) -> dict[str, _Layer]:
        is_encoder = at.startswith("encoder")

        def linear(*names: str, reads_audio: bool = is_encoder) -> _Layer:
            weights, biases = zip(*(self._pair(f"{at}.{name}") for name in names), strict=True)
            return self._linear(torch.cat(weights), torch.cat(biases), reads_audio)

        block = {
            "norm": self._norm(f"{at}.self_attn_layer_norm"),
            "qkv": linear("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
            "out": linear("self_attn.out_proj"),
            "mlp_norm": self._norm(f"{at}.final_layer_norm"),
            "fc1": linear("fc1"),
            "fc2": linear("fc2"),
        }
        if is_encoder:
            return block
        return block | {
            "audio_norm": self._norm(f"{at}.encoder_attn_layer_norm"),
            "audio_q": linear("encoder_attn.q_proj"),
            "audio_kv": linear("encoder_attn.k_proj", "encoder_attn.v_proj", reads_audio=True),
            "audio_out": linear("encoder_attn.out_proj"),
        }

    def _linear(self, weight: Tensor, bias: Tensor | None, reads_audio: bool) -> _Layer:
        """Hundreds of frames at once are bound by arithmetic, and single tokens by memory."""
        if self._rounds and reads_audio:
            return Int8Product(weight, bias)
        if self._rounds and has_x86_kernel(weight):
            return Int8Linear(weight, bias)
        return partial(F.linear, weight=weight, bias=bias)

    def _norm(self, name: str) -> _Layer:
        weight, bias = self._pair(name)
        return partial(F.layer_norm, normalized_shape=weight.shape, weight=weight, bias=bias)

    def _pair(self, name: str) -> tuple[Tensor, Tensor]:
        weight = self._read(f"{name}.weight")
        has_bias = f"{name}.bias" in self._files
        return weight, self._read(f"{name}.bias") if has_bias else weight.new_zeros(len(weight))

    def _read(self, name: str) -> Tensor:
        """Each tensor maps the file anew, so that what was read leaves memory along with it."""
        path, key = self._files[name]
        with safe_open(path, "pt") as file:
            return file.get_tensor(key).to(self._device, self._dtype)


def finished(steps: Generator[None, None, Outcome]) -> Outcome:
    try:
        while True:
            next(steps)
    except StopIteration as done:
        return done.value


def _levelled(mel: Tensor) -> Tensor:
    """The floor follows the peak, and must be the padding's. Faint noise gains 40 dB at most."""
    return mel + (1 - mel.max()).clamp(max=1)


def _attend(q: Tensor, k: Tensor, v: Tensor, visible: Tensor | None = None) -> Tensor:
    attended = F.scaled_dot_product_attention(q[None], k[None], v[None], visible)
    return attended[0].transpose(0, 1).flatten(1)


def _mel_filters(bands: int) -> Tensor:
    """Triangles of equal area on Slaney's scale, which is linear up to 1 kHz (15 mels)."""
    step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(RATE / 2000) / step, bands + 2)[:, None]
    edges = np.where(mels < 15, mels * 200 / 3, 1000 * np.exp(step * (mels - 15)))
    low, middle, high = edges[:-2], edges[1:-1], edges[2:]
    hertz = np.fft.rfftfreq(_WINDOW, 1 / RATE)
    triangles = np.minimum((hertz - low) / (middle - low), (high - hertz) / (high - middle))
    return torch.tensor(triangles.clip(0) * 2 / (high - low), dtype=torch.float32)
