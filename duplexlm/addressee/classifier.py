"""Read each sentence: its meaning, any order about turn-taking or new name, and any danger.

A pretrained encoder is adapted for this, since hashed words know no grammar and no synonyms.
Whom the sentence is for is up to the transformer, which reads that meaning.
"""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from duplexlm import _defaults
from duplexlm.addressee.files import STORED, encoder_name, read_part
from duplexlm.addressee.names import marked
from duplexlm.addressee.sentence import Name, Order, Sentence, Situation
from duplexlm.model.bert import MOST_TOKENS, load_bert, meanings_from
from duplexlm.model.config import Thresholds
from duplexlm.model.policy_config import PolicyConfig, read_policy

ENCODER = _defaults.SENTENCE_ENCODER
ME = "[MASK]"  # stands for the model's name, so that any name reads alike
_MOST_SENTENCES, _BATCH = 200, 16
_SENTENCE_END = re.compile(r"(?<=[.?!])(?<!\b[A-Z]\.)(?<!\bM[rs]\.)(?<!\bMrs\.)(?<!\bDr\.)\s+|\n")

# From the states of some sentences and their mask, logits [B, situations] that each is for it.
Judge = Callable[[Tensor, Tensor], Tensor]


class SentenceClassifier(nn.Module):
    def __init__(self, encoder: Any, tokenizer: Any) -> None:
        super().__init__()
        self.encoder, self.tokenizer, dim = encoder, tokenizer, encoder.config.hidden_size
        self.config = PolicyConfig()
        self.me = nn.Parameter(torch.zeros(dim))
        self.orders = nn.Linear(2 * dim, len(Order))
        self.alarm = nn.Linear(2 * dim, 1)
        self.name = nn.Linear(dim, 1)

    def adapt(self, weights: dict[str, Tensor]) -> None:
        """`weights` are the heads, and a low-rank update for some of the encoder's matrices."""
        state = self.state_dict()
        for key in weights:
            if key.endswith(".down"):
                owner = key.removesuffix(".down")
                state[f"{owner}.weight"] += weights[f"{owner}.up"] @ weights[key]
        self.load_state_dict(
            {k: v if k.startswith("encoder.") else weights[k] for k, v in state.items()}
        )

    def tokenize(self, texts: list[str]) -> Any:
        options = {"padding": True, "truncation": True, "max_length": MOST_TOKENS}
        return self.tokenizer(texts, return_tensors="pt", return_offsets_mapping=True, **options)

    def forward(self, tokens: Any) -> tuple[Tensor, ...]:
        """States [B, L, D]; logits [B, orders], [B] for a danger, and [B, L] for a new name."""
        ids = tokens.input_ids
        is_me = (ids == self.tokenizer.mask_token_id)[..., None]
        x = self.encoder.get_input_embeddings()(ids) + is_me * self.me
        x = self.encoder(inputs_embeds=x, attention_mask=tokens.attention_mask).last_hidden_state
        whole = pooled(x, tokens.attention_mask)
        return x, self.orders(whole), self.alarm(whole)[:, 0], self.name(x)[..., 0]

    @torch.no_grad()
    def meanings(self, texts: Sequence[str]) -> Tensor:
        """As a `Judge` gets them, of texts in which any name is marked already."""
        tokens = self.tokenize(list(texts))
        return meanings_from(self(tokens)[0], tokens.attention_mask)

    @torch.inference_mode()
    def classify(
        self, text: str, name: Name | None, judge: Judge, is_role: bool = False
    ) -> tuple[Sentence, ...]:
        sentences = [s.strip() for s in _SENTENCE_END.split(text) if s.strip()][:_MOST_SENTENCES]
        return tuple(
            sentence
            for start in range(0, len(sentences), _BATCH)
            for sentence in self._labelled(sentences[start : start + _BATCH], name, judge, is_role)
        )

    def _labelled(
        self, sentences: list[str], name: Name | None, judge: Judge, is_role: bool
    ) -> list[Sentence]:
        texts = [marked(each, name, ME) if name else each for each in sentences]
        tokens = self.tokenize(texts)
        states, *logits = self(tokens)
        addressed = judge(states, tokens.attention_mask).sigmoid()
        orders, alarms, names = (each.sigmoid() for each in logits)
        config = self.config
        least = dict.fromkeys(Situation, config.addressed_p) | {
            Situation.ALONE: config.addressed_alone_p,
            Situation.HOLDING: config.addressed_on_hold_p,
            Situation.DISTANT: config.addressed_from_afar_p,
            Situation.CUT: config.addressed_over_reply_p,
            Situation.THINKING: config.addressed_thinking_p,
        }
        patient_p = config.patient_role_p if is_role else config.patient_order_p
        sure = dict.fromkeys(Order, config.order_p) | {Order.PATIENT: patient_p}
        sure |= {Order.NAMING: config.renaming_p} if name else {}
        hints = names * (orders[:, Order.NAMING, None] > config.naming_hint_p)
        # Told that it has a name, it takes the likeliest word, however badly that was heard.
        needs_name = (orders[:, Order.NAMING] > config.order_p) & (name is None)
        return [
            Sentence(
                sentence,
                frozenset(each for each in Situation if addressed[n, each] > least[each]),
                frozenset(each for each in Order if orders[n, each] > sure[each]),
                _name_in(
                    texts[n], tokens.offset_mapping[n], names[n], 0.01 if needs_name[n] else 0.5
                ),
                alarms[n].logit(1e-3).item(),
                _name_in(texts[n], tokens.offset_mapping[n], hints[n], 0.01),
            )
            for n, sentence in enumerate(sentences)
        ]


def pooled(states: Tensor, mask: Tensor) -> Tensor:
    mean = (states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
    return torch.cat([states[:, 0], mean], dim=-1)


def load_classifier(folder: Path) -> SentenceClassifier:
    weights = read_part(folder, "reader")
    classifier = SentenceClassifier(*load_bert(encoder_name(folder)))
    classifier.config = read_policy(folder, Thresholds())
    with STORED.checking(folder):
        classifier.adapt(weights)
    return classifier


def _name_in(text: str, offsets: Tensor, chances: Tensor, least: float) -> str:
    """The word of the likeliest token, and any marked words next to it."""
    spans, chances = offsets.tolist(), chances * (offsets[:, 1] > 0)
    first = last = int(chances.argmax())
    if chances[first] < least:
        return ""
    while chances[first - 1] > 0.5:
        first -= 1
    while chances[last + 1] > 0.5:
        last += 1
    start, end = spans[first][0], spans[last][1]
    words = [
        m[0] for m in re.finditer(r"\w+(?:-\w+)*", text) if m.end() > start and m.start() < end
    ]
    return "" if ME in text[start:end] else " ".join(words[:3])
