"""All that a checkpoint's sentence encoder makes of the user's words."""

from pathlib import Path

from duplexlm.addressee.classifier import load_classifier
from duplexlm.addressee.completion import load_completion_head
from duplexlm.addressee.files import encoder_name, has_classifier
from duplexlm.addressee.sentence import Name, Sentence
from duplexlm.model.bert import SentenceEncoder, load_bert
from duplexlm.model.features import Meaning


class TurnReader:
    def __init__(self, folder: Path) -> None:
        self._classifier = load_classifier(folder) if has_classifier(folder) else None
        self.head = load_completion_head(folder)
        if self._classifier:  # The head was trained on its adapted copy.
            self.encoder = SentenceEncoder(self._classifier.encoder, self._classifier.tokenizer)
        else:
            self.encoder = SentenceEncoder(*load_bert(encoder_name(folder)))
            self.meaning("Ready.")  # The first call is slow.

    def sentences(self, text: str, name: Name | None = None) -> tuple[Sentence, ...]:
        return self._classifier.classify(text, name) if self._classifier else ()

    def meaning(self, text: str) -> Meaning:
        """Empty beside a classifier, since no English model reads it."""
        return () if self._classifier else tuple(self.encoder.meanings([text])[0].tolist())

    def completion(self, agent: str, user: str) -> tuple[float, ...]:
        return self.head.reading(self.encoder, agent, user) if self.head else ()
