"""Speech recognition with any Whisper checkpoint."""

import re
import sys
from collections.abc import Callable
from typing import Any

import soxr
import torch
import torch.nn.functional as F
from torch import nn
from transformers import WhisperForConditionalGeneration, WhisperProcessor
from transformers.modeling_outputs import BaseModelOutput

from duplexlm import _defaults
from duplexlm._clock import SAMPLE_RATE, Audio
from duplexlm._errors import DuplexError
from duplexlm.model.int8 import round_to_int8
from duplexlm.model.pretrained import load_pretrained

_RATE = 16_000
_FULL_S = 30
_SHORTEST_S = 10
_MARGIN_S = 4
_TOKENS_PER_S = 7
# Commas are often all that tells a call from a mention, and Whisper is sparing with them.
_HINT, _COMMA_BIAS = "We could ask {0}. {0}, explain that. What is it for, {0}?", 1.0


class Whisper:
    def __init__(self, name: str, language: str, device: torch.device, fast: bool = False) -> None:
        if name.split(".")[0].split("-")[0] in ("tiny", "base", "small", "medium", "large"):
            name = f"openai/whisper-{name}"
        self._model, self._processor = load_pretrained(
            name, device, WhisperForConditionalGeneration, WhisperProcessor
        )
        if fast and device.type == "cpu":
            self._round_decoder()
        multilingual = getattr(self._model.generation_config, "is_multilingual", False)
        self._options = {"task": "transcribe"} if multilingual else {}
        if multilingual and f"<|{language}|>" in self._model.generation_config.lang_to_id:
            self._options["language"] = language

    @torch.inference_mode()
    def transcribe(self, audio: Audio, shorten: bool = True, name: str | None = None) -> str:
        """At most 30 s. A shortened window is faster, and is redone in full if it loops.

        A `name` is put before it as earlier speech, so that it is likelier to be spelled that way.
        """
        seconds = len(audio) / SAMPLE_RATE
        samples = soxr.resample(audio, SAMPLE_RATE, _RATE)
        features = self._processor(samples, sampling_rate=_RATE, return_tensors="pt").input_features
        window_s = min(_FULL_S, max(_SHORTEST_S, int(seconds) + _MARGIN_S)) if shorten else _FULL_S
        most_tokens = 8 + int(_TOKENS_PER_S * seconds)
        hint = self._hint(name) if name else {}
        tokens = self._model.generate(
            encoder_outputs=self._encode(features[..., : window_s * 100]),
            max_new_tokens=most_tokens,
            **self._options | hint,
        )[0]
        text = self._processor.decode(tokens, skip_special_tokens=True)
        if window_s < _FULL_S and (len(tokens) >= most_tokens or _repeats(text)):
            return self.transcribe(audio, shorten=False)
        if name and text and _words(text) <= _words(_HINT.format(name)):
            return self.transcribe(audio, shorten)  # A noise gets the hint back.
        return " ".join(re.sub(r"\[.*?\]|\(.*?\)|♪", " ", text).split())  # "[MUSIC]" is not speech.

    def word_timer(self) -> Callable[[Audio], list[tuple[str, float, float]]]:
        """A function from at most 30 s at 16 kHz to its words, with their starts and ends."""
        from transformers import pipeline

        parts = {
            name: getattr(self._processor, name) for name in ("tokenizer", "feature_extractor")
        }
        model = self._model
        listen = pipeline("automatic-speech-recognition", model, device=model.device, **parts)

        def timed(audio: Audio) -> list[tuple[str, float, float]]:
            seconds = len(audio) / _RATE
            options = {"num_beams": 1, "max_new_tokens": 16 + int(10 * seconds)} | self._options
            chunks = listen(audio, return_timestamps="word", generate_kwargs=options)["chunks"]
            words = ((chunk["text"].strip(), *chunk["timestamp"]) for chunk in chunks)
            return [
                (text, start, max(start, seconds if end is None else end))
                for text, start, end in words
                if start < seconds and re.search(r"\w", text) and not re.search(r"[\[\]()]", text)
            ]

        return timed

    def _hint(self, name: str) -> dict[str, object]:
        words = " ".join(re.findall(r"[\w'-]+", name))
        prompt = self._processor.get_prompt_ids(_HINT.format(words), "pt").to(self._model.device)
        comma = self._processor.tokenizer.encode(",", add_special_tokens=False)
        return {"prompt_ids": prompt, "sequence_bias": [[comma, _COMMA_BIAS]]}

    def _round_decoder(self) -> None:
        """Only the matrices that take one token at a time, which 8 bits make faster."""
        decoder = self._model.get_decoder()
        for layer in decoder.layers:
            on_audio = layer.encoder_attn.k_proj, layer.encoder_attn.v_proj
            round_to_int8(layer)
            layer.encoder_attn.k_proj, layer.encoder_attn.v_proj = on_audio
        round_to_int8(head := nn.Sequential(self._model.proj_out))
        self._model.proj_out = head[0]
        if not isinstance(head[0], nn.Linear):  # It shared its weights with this table.
            decoder.embed_tokens.half()
        for weight in self._model.parameters():  # Any one of them would keep the whole file mapped.
            weight.data = weight.data.clone()

    def _encode(self, features: torch.Tensor) -> Any:
        """Whisper's encoder, less its demand for exactly 30 s."""
        encoder = self._model.get_encoder()
        x = features.to(self._model.device, self._model.dtype)
        x = F.gelu(encoder.conv2(F.gelu(encoder.conv1(x)))).transpose(1, 2)
        x = x + encoder.embed_positions.weight[: x.shape[1]]
        for layer in encoder.layers:
            output = layer(x, None)
            x = output[0] if isinstance(output, tuple) else output
        return BaseModelOutput(last_hidden_state=encoder.layer_norm(x))


def load_recogniser(name: str, language: str, device: torch.device, fast: bool) -> Whisper:
    if name != "auto":
        return Whisper(name, language, device, fast)
    if language != "en":
        return Whisper(_defaults.ASR, language, device, fast)
    try:
        return Whisper(_defaults.ENGLISH_ASR, language, device, fast)
    except DuplexError:  # An offline machine may have only the multilingual one.
        whisper = Whisper(_defaults.ASR, language, device, fast)
        print(f"{_defaults.ENGLISH_ASR} is out of reach. Using {_defaults.ASR}.", file=sys.stderr)
        return whisper


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.casefold()))


def _repeats(text: str) -> bool:
    words = re.findall(r"\w+", text.casefold())
    return len(set(words)) < 0.67 * len(words)
