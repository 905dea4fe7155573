"""What Whisper has made of a turn at each of its pauses, as it would in a conversation."""

import hashlib
from pathlib import Path

import torch

from duplexlm import _defaults
from duplexlm._clock import Audio, samples
from duplexlm._files import atomic
from duplexlm.asr.whisper import Whisper
from duplexlm.train.activity import active_spans
from training.mini.users import Turn

_LONGEST_S = 5.5  # Only a turn's last words are read.


class Transcriber:
    """Each recording is cut at the same few places again and again, so `folder` keeps the words."""

    def __init__(self, folder: Path) -> None:
        self._whisper = Whisper(_defaults.ENGLISH_ASR, "en", torch.device("cpu"), fast=True)
        self._folder, self._drafts = folder, dict[str, str]()

    def partials(self, turn: Turn) -> list[tuple[str, float]]:
        """All its words so far, and the time that they reach."""
        texts, partials = dict[int, str](), []
        for time, whole, reached in turn.so_far:
            texts[id(whole)] = self._text(whole, round(reached * 25) / 25)
            partials.append((" ".join(texts.values()).strip(), time))
        return partials

    def _text(self, whole: Audio, end: float) -> str:
        name = hashlib.sha256(whole[::16].tobytes()).hexdigest()[:20]
        if not (path := self._folder / f"{name}-{end:.2f}.txt").exists():
            starts = [a for a, _ in active_spans(whole, bridge_s=0.12) if a < end] or [0]
            start = next((a for a in starts if a > end - _LONGEST_S), starts[-1])
            audio = whole[samples(max(0, start - 0.25)) : samples(end)]
            heard = self._whisper.recognise(audio, draft=self._drafts.get(name, ""))
            with atomic(path) as partial:
                partial.write_text("" if heard.is_no_speech else heard.text, encoding="utf-8")
        text = path.read_text(encoding="utf-8")
        self._drafts[name] = max(text, self._drafts.get(name, ""), key=len)
        return text
