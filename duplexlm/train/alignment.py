"""Give times to a transcript that lacks them, with torchaudio's forced alignment."""

import numpy as np
import soxr
import torch
import transformers
from anyascii import anyascii
from transformers import AutoModelForCTC, Wav2Vec2Processor

from duplexlm._clock import SAMPLE_RATE, Audio, samples
from duplexlm._errors import DuplexError, gist
from duplexlm.model.pretrained import load_pretrained
from duplexlm.train.activity import Span
from duplexlm.train.recognition import windows
from duplexlm.train.transcripts import Word

_RATE, _WINDOW_S, _MARGIN_S = 16_000, 28, 0.2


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
        parts = [part for window in windows(speech, _WINDOW_S) for part in window]
        if not letters or not parts:
            raise ValueError("there is nothing to align")
        scores, times = zip(*(self._scores(audio, part) for part in parts), strict=True)
        blank, at = self._processor.tokenizer.pad_token_id, np.concatenate(times).tolist()
        try:
            path, chances = forced_align(
                torch.cat(scores)[None], torch.tensor([letters]), blank=blank
            )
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
        start = max(0, part[0] - _MARGIN_S)
        clip = soxr.resample(
            audio[samples(start) : samples(part[1] + _MARGIN_S)], SAMPLE_RATE, _RATE
        )
        values = self._processor(clip, sampling_rate=_RATE, return_tensors="pt").input_values
        logits = self._model(values.to(self._model.device, self._model.dtype)).logits[0]
        times = start + np.arange(len(logits)) * len(clip) / _RATE / len(logits)
        return logits.float().log_softmax(-1).cpu(), times.astype(np.float32)
