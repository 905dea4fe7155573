"""Adapt the sentence encoder, and train the heads that read orders and how complete a turn is.

Whom a sentence is for, and what kind of small talk it is, are the transformer's to decide. Here
they only shape the meaning that it will read, through heads that are not kept.
"""

import argparse
import random
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from tqdm import tqdm

from duplexlm._device import has_bfloat16
from duplexlm._files import atomic
from duplexlm.addressee.classifier import ENCODER, SentenceClassifier
from duplexlm.addressee.completion import CompletionHead
from duplexlm.addressee.files import write_part
from duplexlm.addressee.sentence import Order, Situation
from duplexlm.model.bert import SentenceEncoder, load_bert, meanings_from
from duplexlm.train.exchanges import read_exchanges
from duplexlm.train.initialization import SCALING, LoraLinear
from duplexlm.train.trainer import Trainer
from training.mini import completion, wording
from training.mini.sentences import Sentence, Sentences
from training.mini.turn_texts import Example, TurnTexts

_RANK, _SORTED_TOGETHER, _GAIN = 12, 20, 8
_SENTENCES, _TURNS, _SMALL_TALK = 48, 28, 12  # a step
_STAGES = (0.4, 0.7, 1)  # After each it saves, and looks for the sentences that it gets wrong.
_MAY_ALARM = ("aside", "at_home", "broadcast", "watch", "role")
_ADAPTED = ("query", "value", "intermediate.dense", "output.dense")
_TOPICS = {a: n for n, (_, replies) in enumerate(wording.SMALL_TALK.values(), 1) for a in replies}


class Topic(NamedTuple):
    text: str
    number: int  # 0 for what is delegated


class Reader(nn.Module):
    def __init__(self, bfloat16: bool) -> None:
        super().__init__()
        bert, tokenizer = load_bert(ENCODER)
        for name, module in list(bert.named_modules()):
            if isinstance(module, nn.Linear) and bfloat16:
                module.bfloat16()
            if isinstance(module, nn.Linear) and name.endswith(_ADAPTED):
                bert.set_submodule(name, LoraLinear(module, _RANK))
        self.classifier, dim = SentenceClassifier(bert, tokenizer), bert.config.hidden_size
        self.encoder, self.completion = SentenceEncoder(bert, tokenizer), CompletionHead(dim)
        self.addressed = nn.Linear(dim, len(Situation))
        self.topic = nn.Linear(dim, 1 + len(wording.SMALL_TALK))
        names = tokenizer(["ada sam alexa robin max maya"]).input_ids[0, 1:-1]
        self.classifier.me.data = bert.get_input_embeddings().weight[names].mean(0)
        self.classifier.orders.bias.data.fill_(-3)

    def sentence_loss(self, batch: Sequence[Sentence]) -> Tensor:
        tokens = self.classifier.tokenize([each.text for each in batch])
        states, orders, alarms, names = (x.float() for x in self.classifier(tokens))
        addressed = self.addressed(_GAIN * meanings_from(states, tokens.attention_mask)).float()
        marks = np.array([list(each.addressed) for each in batch])
        known, is_for_it = torch.from_numpy(marks != "."), torch.from_numpy(marks == "1")
        ordered = torch.tensor([[order in each.orders for order in Order] for each in batch])
        starts = torch.tensor([each.text.find(each.name) for each in batch])[:, None]
        ends = starts + torch.tensor([len(each.name) for each in batch])[:, None]
        is_name = (tokens.offset_mapping[..., 1] > starts) & (tokens.offset_mapping[..., 0] < ends)
        # People warn each other of dangers too, so those kinds are left open.
        counts = torch.tensor([float(each.kind not in _MAY_ALARM) for each in batch])
        dangers = torch.tensor([float(each.kind == "alarming") for each in batch])
        present, error = tokens.attention_mask.bool(), F.binary_cross_entropy_with_logits
        return (
            2 * error(addressed[known], 0.01 + 0.98 * is_for_it[known])
            + 12 * error(orders, ordered.float(), pos_weight=torch.tensor(3.0))
            + error(alarms, dangers, counts)
            + 4 * error(names[present], is_name[present].float())
        )

    def turn_loss(self, batch: Sequence[Example]) -> Tensor:
        logits = self.completion(*self.encoder.halfway([each.text for each in batch]))
        return F.cross_entropy(logits.float(), torch.tensor([each.completion for each in batch]))

    def topic_loss(self, batch: Sequence[Topic]) -> Tensor:
        texts, topics = zip(*batch, strict=True)
        logits = self.topic(_GAIN * self.encoder.meanings(texts))
        return 0.3 * F.cross_entropy(logits.float(), torch.tensor(topics), label_smoothing=0.02)

    @torch.no_grad()
    def chances_of_a_slip(self, texts: list[str]) -> list[float]:
        """Of an aside, or of an order that lasts. People do ask each other for a moment."""
        lasting, logits = [Order.PATIENT, Order.HUSH, Order.WATCH, Order.NAMING], []
        for start in range(0, len(texts), 128):
            tokens = self.classifier.tokenize(texts[start : start + 128])
            states, orders, *_ = self.classifier(tokens)
            addressed = self.addressed(_GAIN * meanings_from(states, tokens.attention_mask))
            logits += orders[:, lasting].amax(1).maximum(-addressed[:, Situation.ALONE]).tolist()
        return logits

    def batches(
        self, seed: Callable[[int], None], draw: Callable[[], Any], size: int
    ) -> Callable[[int], list[Any]]:
        """A step's batch depends on its number alone, and is of like length, to save padding."""

        @lru_cache(1)
        def drawn(number: int) -> list[list[Any]]:
            seed(number)
            rows, rng = [draw() for _ in range(size * _SORTED_TOGETHER)], random.Random(number)
            texts = [" ".join(r.text) if isinstance(r, Example) else r.text for r in rows]
            order = self.classifier.tokenize(texts).attention_mask.sum(1).argsort(stable=True)
            parts = [[rows[n] for n in part] for part in order.split(size)]
            return rng.sample(parts, len(parts))

        return lambda step: drawn(step // _SORTED_TOGETHER)[step % _SORTED_TOGETHER]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pack", type=Path)
    parser.add_argument("exchanges", type=Path)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("--steps", type=int, default=4000, help="a multiple of 100")
    args = parser.parse_args()

    torch.manual_seed(0)
    rounds = has_bfloat16(torch.device("cpu"))
    reader, rng, rounding = Reader(rounds), random.Random(), torch.autocast("cpu", enabled=rounds)
    sentences, turns = Sentences(args.pack, "train"), TurnTexts(args.pack, "train")
    talk = (e for e in read_exchanges(args.exchanges) if e.kind == "reply" and e.context == "turn")
    known = (e for e in talk if e.delegate or e.agent in _TOPICS)
    topics = [Topic(e.user, _TOPICS.get(e.agent, 0)) for e in known if len(e.user.split()) < 15]
    sentences_at = reader.batches(sentences.seed, sentences.draw, _SENTENCES)
    turns_at = reader.batches(turns.seed, turns.draw, _TURNS)
    topics_at = reader.batches(rng.seed, partial(rng.choice, topics), _SMALL_TALK)

    @rounding
    @sdpa_kernel(SDPBackend.MATH)  # The fused kernel's backward pass is slow on short texts.
    def losses_at(step: int) -> dict[str, Tensor]:
        return {
            "sentences": reader.sentence_loss(sentences_at(step)),
            "turns": reader.turn_loss(turns_at(step)),
            "topics": reader.topic_loss(topics_at(step)),
        }

    def rate_at(step: int) -> float:
        return 1.8e-3 * min((step + 1) / 150, 1 - step / args.steps)

    trained = [weight for weight in reader.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(trained, weight_decay=0.03, fused=True)
    trainer = Trainer(reader, [optimizer], losses_at, learning_rate_at=rate_at, largest_norm=2)
    for until in (round(share * args.steps) for share in _STAGES):
        if (state := args.checkpoint / f"encoder-{until}.safetensors").exists():
            trainer.load_state(until, load_file(state))
            continue
        if trainer.step:
            sentences.keep_mistaken(rounding(reader.chances_of_a_slip))
        steps = tqdm(trainer.train(until), total=args.steps, initial=trainer.step, mininterval=20)
        for losses in steps:
            steps.set_postfix(losses, refresh=False)
        with atomic(state) as partial_file:
            save_file(trainer.state(), partial_file)

    kept = {k: w for k, w in reader.classifier.named_parameters() if w.requires_grad}
    scaled = {name: w * SCALING if name.endswith(".up") else w for name, w in kept.items()}
    write_part(args.checkpoint, "reader", scaled, ENCODER)
    write_part(args.checkpoint, "completion", reader.completion.state_dict(), ENCODER)
    with torch.no_grad(), rounding:
        held_out = completion.batches(reader.encoder, TurnTexts(args.pack, "dev"), 3100)
    completion.report(reader.completion.eval(), held_out)


if __name__ == "__main__":
    main()
