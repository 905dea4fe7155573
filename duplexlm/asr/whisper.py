"""Speech recognition with any Whisper checkpoint."""

import json
import re
import sys
from collections.abc import Callable, Generator
from dataclasses import dataclass, replace

import numpy as np
import soxr
import torch
from torch import Tensor

from duplexlm import _defaults
from duplexlm._clock import SAMPLE_RATE, Audio
from duplexlm._errors import DuplexError
from duplexlm.asr.network import RATE, DecoderState, WhisperNetwork, finished
from duplexlm.model.pretrained import load_pretrained, opening, read_tokenizer

_FULL_S = 30
_TOKENS_PER_S = 7
_MULTILINGUAL_TOKENS = 51_865  # or more
_LIKELY_TAG, _UNSURE, _MOST_MADE_UP_WORDS = 0.1, -0.55, 4
_FOREIGN, _LEAST_FOREIGN_WORDS = -0.8, 6
# Commas are often all that tells a call from a mention, and Whisper is sparing with them.
_HINT, _COMMA_BIAS = "We could ask {0}. {0}, explain that. What is it for, {0}?", 1.0


@dataclass(frozen=True)
class Recognition:
    text: str
    mean_logprob: float  # of its tokens, and of the end
    is_cut_off: bool  # It had more tokens than speech of that length can hold.
    sound_tag: float  # the probability that it would have begun with "[", as in "[MUSIC]"

    @property
    def is_no_speech(self) -> bool:
        """Whisper may not write a tag, so for a sneeze or a tune it makes up a word or two."""
        is_unsure = self.mean_logprob < _UNSURE and len(self.text.split()) <= _MOST_MADE_UP_WORDS
        return is_unsure and self.sound_tag > _LIKELY_TAG

    @property
    def may_be_foreign(self) -> bool:
        """Another language makes it this unsure of a whole sentence, and so can a strong accent."""
        return self.mean_logprob < _FOREIGN and len(self.text.split()) >= _LEAST_FOREIGN_WORDS


def hub_name(name: str) -> str:
    is_size = name.split(".")[0].split("-")[0] in ("tiny", "base", "small", "medium", "large")
    return f"openai/whisper-{name}" if is_size else name


class Whisper:
    @torch.inference_mode()
    def __init__(self, name: str, language: str, device: torch.device, fast: bool = False) -> None:
        self._name, self._device = hub_name(name), device
        bytes_each = 2 if device.type != "cpu" else 1 if fast else 4
        with opening(self._name, device, bytes_each, "Give a smaller --asr, such as tiny.") as at:
            self._network, self._tokenizer = WhisperNetwork(at, device, fast), read_tokenizer(at)
            config, later = self._network.config, at / "generation_config.json"
            config = config | (json.loads(later.read_bytes()) if later.is_file() else {})
            self._start, self._end = self._token("startoftranscript"), self._token("endoftext")
            codes = range(self._start + 1, self._token("translate"))
        is_multilingual = config["vocab_size"] >= _MULTILINGUAL_TOKENS
        self._languages = {
            str(self._tokenizer.id_to_token(n))[2:-2]: n for n in codes if is_multilingual
        }
        self._language = language if language in self._languages else None
        self._not_first = config.get("begin_suppress_tokens") or []
        self._bias = torch.zeros(config["vocab_size"])
        suppressed = config.get("suppress_tokens") or []
        self._bias[suppressed] = -torch.inf
        self._bias[self._end + 1 :] = -torch.inf
        self._tags = [n for n in suppressed if self._tokenizer.decode([n]).strip()[:1] in {*"([*♪"}]

    @torch.inference_mode()
    def warm_up(self) -> None:
        """Run each kind of layer once."""
        self._network.decode([self._start], finished(self._network.encode(np.zeros(1, "f"), True)))

    def transcribe(self, audio: Audio, shorten: bool = True, name: str | None = None) -> str:
        return self.recognise(audio, shorten, name).text

    def recognise(
        self, audio: Audio, shorten: bool = True, name: str | None = None, draft: str = ""
    ) -> Recognition:
        return finished(self.steps(audio, shorten, name, draft))

    @torch.inference_mode()
    def steps(
        self, audio: Audio, shorten: bool = True, name: str | None = None, draft: str = ""
    ) -> Generator[None, None, Recognition]:
        """At most 30 s. It yields after each layer and token, so that it can be put off or dropped.

        A shortened window is faster, and is redone in full if it loops. A `name` is put before it
        as earlier speech, so that it is likelier to be spelled that way. A `draft`, such as the
        transcript of its first part, is checked in one pass: that saves time, and changes nothing.
        """
        seconds = len(audio) / SAMPLE_RATE
        most_tokens = 8 + int(_TOKENS_PER_S * min(seconds, _FULL_S))
        state = yield from self._network.encode(soxr.resample(audio, SAMPLE_RATE, RATE), shorten)
        heard = yield from self._decode(state, name, draft, most_tokens)
        loops = heard.is_cut_off or _repeats(heard.text)
        if name and not loops and heard.text and _words(heard.text) <= _words(_HINT.format(name)):
            heard = yield from self._decode(state, None, "", most_tokens)  # A noise gets the hint.
            loops = heard.is_cut_off or _repeats(heard.text)
        if shorten and loops:
            return (yield from self.steps(audio, shorten=False))
        words = re.sub(r"\[.*?\]|\(.*?\)|♪", " ", heard.text).split()  # "[MUSIC]" is not speech.
        return replace(heard, text=" ".join(words))

    def _decode(
        self, state: DecoderState, name: str | None, draft: str, most_tokens: int
    ) -> Generator[None, None, Recognition]:
        """Greedily."""
        network, bias = self._network, self._bias.clone()
        prompt = [self._start, self._token("notimestamps")]
        if self._languages:
            prompt[1:1] = [self._language_token(state), self._token("transcribe")]
        if name:
            hint = self._encode(_HINT.format(" ".join(re.findall(r"[\w'-]+", name))))
            prompt = [self._token("startofprev"), *hint, *prompt]
            bias[self._tokenizer.token_to_id(",")] += _COMMA_BIAS
        guesses, state.length = self._encode(draft)[:most_tokens] if draft else [], 0
        outputs = network.decode(prompt + guesses, state)[len(prompt) - 1 :]
        ahead, start = list(network.logits(outputs)), state.length - len(guesses)
        sound_tag = ahead[0].softmax(-1)[self._tags].sum().item()
        tokens, logprobs = list[int](), list[float]()
        while len(tokens) < most_tokens:
            logits: Tensor = ahead.pop(0) + bias
            logits[[] if tokens else self._not_first] = -torch.inf
            logprob, token = (each.item() for each in logits.log_softmax(-1).max(-1))
            logprobs.append(logprob)
            if token == self._end:
                break
            tokens.append(int(token))
            if not ahead or token != guesses[len(tokens) - 1]:
                yield
                state.length = start + len(tokens) - 1
                ahead = list(network.logits(network.decode(tokens[-1:], state)))
        text, mean = self._tokenizer.decode(tokens), sum(logprobs) / len(logprobs)
        return Recognition(text, mean, len(tokens) == most_tokens, sound_tag)

    def _language_token(self, state: DecoderState) -> int:
        """Its own guess, for a language that it does not know."""
        if self._language:
            return self._languages[self._language]
        state.length = 0
        logits = self._network.logits(self._network.decode([self._start], state))[0]
        return max(self._languages.values(), key=lambda token: logits[token].item())

    def _token(self, name: str) -> int:
        if (token := self._tokenizer.token_to_id(f"<|{name}|>")) is None:
            raise ValueError(f"its tokenizer lacks <|{name}|>")
        return token

    def _encode(self, text: str) -> list[int]:
        return self._tokenizer.encode(f" {text}", add_special_tokens=False).ids

    def word_timer(self) -> Callable[[Audio], list[tuple[str, float, float]]]:
        """A function from at most 30 s at 16 kHz to its words, with their starts and ends."""
        from transformers import WhisperForConditionalGeneration, WhisperProcessor, pipeline

        classes = WhisperForConditionalGeneration, WhisperProcessor
        model, processor = load_pretrained(self._name, self._device, *classes)
        parts = {name: getattr(processor, name) for name in ("tokenizer", "feature_extractor")}
        listen = pipeline("automatic-speech-recognition", model, device=model.device, **parts)
        task = {"task": "transcribe", "language": self._language} if self._languages else {}

        def timed(audio: Audio) -> list[tuple[str, float, float]]:
            seconds = len(audio) / RATE
            options = {"num_beams": 1, "max_new_tokens": 16 + int(10 * seconds)} | task
            chunks = listen(audio, return_timestamps="word", generate_kwargs=options)["chunks"]
            words = ((chunk["text"].strip(), *chunk["timestamp"]) for chunk in chunks)
            return [
                (text, start, max(start, seconds if end is None else end))
                for text, start, end in words
                if start < seconds and re.search(r"\w", text) and not re.search(r"[\[\]()]", text)
            ]

        return timed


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
    """Digits and letters recur in any number or spelling, so they must recur as a run."""
    words = re.findall(r"\w+", text.casefold())
    longer = [word for word in words if len(word) > 1]
    has_run = re.search(r"^(.+)( \1)+$|\b(\w(?: \w){2,}) \3\b", " ".join(words))
    return bool(has_run) or len(set(longer)) < 0.67 * len(longer)
