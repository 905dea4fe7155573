"""All that a checkpoint makes of the user's words, off the tick."""

from functools import cached_property
from pathlib import Path

from torch import Tensor

from duplexlm.addressee.classifier import Judge, load_classifier
from duplexlm.addressee.completion import load_completion_head
from duplexlm.addressee.files import encoder_name, has_classifier
from duplexlm.addressee.sentence import Name, Sentence, Situation
from duplexlm.codec.vectors import no_code_vectors
from duplexlm.model.bert import SentenceEncoder, load_bert, meanings_from
from duplexlm.model.checkpoint import load_checkpoint
from duplexlm.model.drafts import addressee_logits
from duplexlm.model.features import Meaning
from duplexlm.model.lm import DuplexLM


class TurnReader:
    def __init__(self, folder: Path, judge: Judge | None = None) -> None:
        """Without a `judge`, the folder's transformer tells whom a sentence is for."""
        self._folder, self._judge = folder, judge or self._by_transformer
        self.classifier = load_classifier(folder) if has_classifier(folder) else None
        self.head = load_completion_head(folder)
        if self.classifier:  # The head was trained on its adapted copy.
            self.encoder = SentenceEncoder(self.classifier.encoder, self.classifier.tokenizer)
        else:
            self.encoder = SentenceEncoder(*load_bert(encoder_name(folder)))

    def warm_up(self) -> None:
        self.sentences("Ready.")
        self.meaning("Ready.")

    def sentences(
        self, text: str, name: Name | None = None, is_role: bool = False
    ) -> tuple[Sentence, ...]:
        return self.classifier.classify(text, name, self._judge, is_role) if self.classifier else ()

    def meaning(self, text: str) -> Meaning:
        return tuple(self.encoder.meanings([text])[0].tolist())

    def completion(self, agent: str, user: str) -> tuple[float, ...]:
        return self.head.reading(self.encoder, agent, user) if self.head else ()

    def _by_transformer(self, states: Tensor, mask: Tensor) -> Tensor:
        if not self._lm.addressed:  # It has yet to learn that any speech is not for it.
            return states.new_full((len(states), len(Situation)), float("inf"))
        return addressee_logits(self._lm, meanings_from(states, mask))

    @cached_property
    def _lm(self) -> DuplexLM:
        return load_checkpoint(self._folder, no_code_vectors).lm
