"""Make word times with Whisper, for a channel that has no transcript."""

from collections.abc import Iterator
from itertools import accumulate

import numpy as np
import soxr
import torch
import transformers

from duplexlm._clock import SAMPLE_RATE, Audio, samples
from duplexlm.asr.whisper import Whisper
from duplexlm.train.activity import Span, join
from duplexlm.train.floor import LONGEST_BACKCHANNEL_S
from duplexlm.train.transcripts import Word

_WINDOW_S, _LONGEST_PART_S, _MARGIN_S = 28, 24, 0.15
_RATE = 16_000


class Recogniser:
    def __init__(self, name: str, language: str, device: torch.device) -> None:
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        self._timed = Whisper(name, language, device).word_timer()

    def words(self, audio: Audio, speech: list[Span], speaker: str) -> list[Word]:
        """Only the speech is played to it, so it cannot hear the other side or make words up."""
        words = []
        for parts in windows(speech, _WINDOW_S):
            clips = [
                audio[samples(max(0, a - _MARGIN_S)) : samples(b + _MARGIN_S)] for a, b in parts
            ]
            edges = [n / SAMPLE_RATE for n in accumulate(map(len, clips), initial=0)]
            for text, start, end in self._timed(
                soxr.resample(np.concatenate(clips), SAMPLE_RATE, _RATE)
            ):
                # A word's time takes in the silence before it, so its end places it best.
                at = max((start + end) / 2, end - 0.25)
                n = min(len(parts), max(1, int(np.searchsorted(edges, at)))) - 1
                shift = max(0, parts[n][0] - _MARGIN_S) - edges[n]
                start, end = np.clip([start + shift, end + shift], *parts[n]).tolist()
                start = max([start, *(a for a, _ in speech if start < a < (start + 3 * end) / 4)])
                words.append(Word(text, round(start, 3), round(end, 3), speaker))
        return words


def windows(speech: list[Span], longest_s: float) -> Iterator[list[Span]]:
    """Stretches of speech, in groups that a recogniser can take at once."""
    group: list[Span] = []
    for start, end in join(speech, 0.35):
        cuts = np.linspace(start, end, 2 + int((end - start) / _LONGEST_PART_S)).tolist()
        for part in zip(cuts, cuts[1:], strict=False):  # noqa: RUF007
            if sum(b - a + 2 * _MARGIN_S for a, b in [*group, part]) > longest_s:
                yield group
                group = []
            group.append(part)
    if group:
        yield group


def worded_speech(words: list[Word], speech: list[Span], others: list[Span]) -> list[Span]:
    """The sounds that have words, and the backchannels, which a recogniser mostly drops."""
    phrases = [
        (start, end)
        for start, end in join(speech, 0.35)
        if any(start <= word.end and word.start <= end for word in words)
        or (end - start < LONGEST_BACKCHANNEL_S and any(a - 1 < start < b + 1 for a, b in others))
    ]
    return [(a, b) for a, b in speech if any(start <= a and b <= end for start, end in phrases)]
