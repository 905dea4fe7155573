"""Time a channel's words: with Whisper, or by forced alignment where the text is known."""

from collections.abc import Iterator
from itertools import accumulate, pairwise

import numpy as np
import soxr
import torch
import transformers
from anyascii import anyascii
from transformers import AutoModelForCTC, Wav2Vec2Processor

from duplexlm._clock import SAMPLE_RATE, Audio, samples
from duplexlm._errors import DuplexError, gist
from duplexlm.asr.whisper import Whisper
from duplexlm.model.pretrained import load_pretrained
from duplexlm.train.activity import Span, join
from duplexlm.train.floor import LONGEST_BACKCHANNEL_S
from duplexlm.train.transcripts import Word

_WINDOW_S, _LONGEST_PART_S, _MARGIN_S = 28, 24, 0.15
_RATE = 16_000
_ALIGNER_MARGIN_S = 0.2


class Recogniser:
    def __init__(self, name: str, language: str, device: torch.device) -> None:
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        self.whisper = Whisper(name, language, device)
        self._timed = self.whisper.word_timer()

    def words(self, audio: Audio, speech: list[Span], speaker: str) -> list[Word]:
        """Only the speech is played to it, so it cannot hear the other side or make words up."""
        words = []
        for parts in _windows(speech):
            padded = ((max(0, a - _MARGIN_S), b + _MARGIN_S) for a, b in parts)
            clips = [audio[samples(a) : samples(b)] for a, b in padded]
            edges = [n / SAMPLE_RATE for n in accumulate(map(len, clips), initial=0)]
            heard = soxr.resample(np.concatenate(clips), SAMPLE_RATE, _RATE)
            for text, start, end in self._timed(heard):
                # A word's time takes in the silence before it, so its end places it best.
                at = max((start + end) / 2, end - 0.25)
                n = min(len(parts), max(1, int(np.searchsorted(edges, at)))) - 1
                shift = max(0, parts[n][0] - _MARGIN_S) - edges[n]
                start, end = np.clip([start + shift, end + shift], *parts[n]).tolist()
                start = max([start, *(a for a, _ in speech if start < a < (start + 3 * end) / 4)])
                words.append(Word(text, round(start, 3), round(end, 3), speaker))
        return words


def _windows(speech: list[Span]) -> Iterator[list[Span]]:
    """Stretches of speech, in groups that a recogniser can take at once."""
    group: list[Span] = []
    for start, end in join(speech, 0.35):
        cuts = np.linspace(start, end, 2 + int((end - start) / _LONGEST_PART_S)).tolist()
        for part in pairwise(cuts):
            if sum(b - a + 2 * _MARGIN_S for a, b in [*group, part]) > _WINDOW_S:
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


def require_torchaudio(path: object) -> None:
    try:
        from torchaudio.functional import forced_align  # noqa: F401
    except (ImportError, OSError, RuntimeError) as error:
        raise DuplexError(
            f"{path}: has no word times, and aligning it needs torchaudio ({gist(error)}). Run "
            '`pip install "duplexlm[align]"`, or remove the transcript to have Whisper make one.'
        ) from error


class ForcedAligner:
    """`name` is a wav2vec 2.0 model that writes letters. Those that it lacks are romanised."""

    def __init__(self, name: str, device: torch.device) -> None:
        transformers.logging.set_verbosity_error()
        self._model, self._processor = load_pretrained(
            name, device, AutoModelForCTC, Wav2Vec2Processor
        )
        vocabulary = self._processor.tokenizer.get_vocab()
        self._letters = {c.lower(): n for c, n in vocabulary.items() if len(c) == 1 and c.isalpha()}

    @torch.inference_mode()
    def words(self, audio: Audio, speech: list[Span], text: str, speaker: str) -> list[Word]:
        """Raises ValueError if the speech is too short for the text."""
        from torchaudio.functional import forced_align, merge_tokens

        spelled = [(word, self._spell(word)) for word in text.split()]
        letters = [letter for _, its in spelled for letter in its]
        parts = [part for window in _windows(speech) for part in window]
        if not letters or not parts:
            raise ValueError("there is nothing to align")
        targets = torch.tensor([letters])
        scores, times = zip(*(self._scores(audio, part) for part in parts), strict=True)
        blank, at = self._processor.tokenizer.pad_token_id, np.concatenate(times).tolist()
        try:
            path, chances = forced_align(torch.cat(scores)[None], targets, blank=blank)
        except RuntimeError as error:
            raise ValueError("it has more words than that channel has speech") from error
        spans, words, end = iter(merge_tokens(path[0], chances[0], blank)), [], parts[0][0]
        for word, its in spelled:
            own = [next(spans) for _ in its]  # A number has no letters, and so no length.
            start, end = (at[own[0].start], at[own[-1].end - 1] + 0.04) if own else (end, end)
            words.append(Word(word, round(start, 3), round(end, 3), speaker))
        return words

    def _spell(self, word: str) -> list[int]:
        plain = "".join(c if c in self._letters else anyascii(c).lower() for c in word.lower())
        return [self._letters[c] for c in plain if c in self._letters]

    def _scores(self, audio: Audio, part: Span) -> tuple[torch.Tensor, Audio]:
        """Each step's log chance of each letter, and its time."""
        start, end = max(0, part[0] - _ALIGNER_MARGIN_S), part[1] + _ALIGNER_MARGIN_S
        clip = soxr.resample(audio[samples(start) : samples(end)], SAMPLE_RATE, _RATE)
        values = self._processor(clip, sampling_rate=_RATE, return_tensors="pt").input_values
        logits = self._model(values.to(self._model.device, self._model.dtype)).logits[0]
        times = start + np.arange(len(logits)) * len(clip) / _RATE / len(logits)
        return logits.float().log_softmax(-1).cpu(), times.astype(np.float32)
