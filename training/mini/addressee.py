"""Train the addressee classifier, and write it into a checkpoint's folder."""

import argparse
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from tqdm import tqdm
from transformers import AutoModel, AutoTokenizer

from duplexlm.addressee.classifier import ENCODER, SentenceClassifier
from duplexlm.addressee.files import read_part, write_part
from duplexlm.addressee.sentence import Order, Situation
from duplexlm.model.pretrained import load_pretrained
from duplexlm.train.initialization import SCALING, LoraLinear
from duplexlm.train.trainer import Trainer
from training.mini.sentences import Sentence, Sentences

_RANK, _BATCH, _SORTED_TOGETHER = 12, 32, 8
_MAY_ALARM = ("aside", "broadcast", "watch", "role")
_ADAPTED = ("query", "value", "intermediate.dense", "output.dense")


def new_classifier() -> SentenceClassifier:
    encoder, tokenizer = load_pretrained(ENCODER, torch.device("cpu"), AutoModel, AutoTokenizer)
    encoder.requires_grad_(False)
    for name, module in list(encoder.named_modules()):
        if isinstance(module, nn.Linear) and name.endswith(_ADAPTED):
            encoder.set_submodule(name, LoraLinear(module, _RANK))
    model = SentenceClassifier(encoder, tokenizer)
    names = tokenizer.convert_tokens_to_ids(["ada", "sam", "alexa", "robin", "max", "maya"])
    model.me.data = encoder.get_input_embeddings().weight[names].mean(0)
    model.orders.bias.data.fill_(-3)
    return model


def batches(sentences: Sentences) -> Iterator[list[Sentence]]:
    """Of like length, to save padding."""
    rng = np.random.default_rng(0)
    while True:
        drawn = [sentences.draw() for _ in range(_BATCH * _SORTED_TOGETHER)]
        drawn.sort(key=lambda each: len(each.text))
        yield from (drawn[n * _BATCH :][:_BATCH] for n in rng.permutation(_SORTED_TOGETHER))


def loss_of(model: SentenceClassifier, batch: list[Sentence]) -> Tensor:
    tokens = model.tokenize([each.text for each in batch])
    addressed, orders, alarms, names = model(tokens)
    marks = np.array([list(each.addressed) for each in batch])
    known, is_for_it = torch.from_numpy(marks != "."), torch.from_numpy(marks == "1")
    ordered = torch.tensor([[order in each.orders for order in Order] for each in batch])
    starts = torch.tensor([each.text.find(each.name) for each in batch])[:, None]
    ends = starts + torch.tensor([len(each.name) for each in batch])[:, None]
    is_name = (tokens.offset_mapping[..., 1] > starts) & (tokens.offset_mapping[..., 0] < ends)
    # People warn each other of dangers too, so those kinds are left open.
    counts = torch.tensor([float(each.kind not in _MAY_ALARM) for each in batch])
    present, error = tokens.attention_mask.bool(), F.binary_cross_entropy_with_logits
    return (
        2 * error(addressed[known], 0.01 + 0.98 * is_for_it[known])
        + 12 * error(orders, ordered.float(), pos_weight=torch.tensor(3.0))
        + error(alarms, torch.tensor([float(each.kind == "alarming") for each in batch]), counts)
        + 4 * error(names[present], is_name[present].float())
    )


@torch.inference_mode()
def chances_of_orders(model: SentenceClassifier, texts: list[str]) -> list[float]:
    """Of those that last. People do ask each other for a moment."""
    lasting = [Order.PATIENT, Order.HUSH, Order.WATCH, Order.NAMING]
    parts = (model.tokenize(texts[n : n + _BATCH]) for n in range(0, len(texts), _BATCH))
    return torch.cat([model(part)[1][:, lasting].amax(1) for part in parts]).sigmoid().tolist()


def report(model: SentenceClassifier, sentences: Sentences, count: int = 1200) -> None:
    """By kind: how often the orders and any name are right, and the addressee in each situation."""
    marks: dict[str, dict[str, list[bool]]] = defaultdict(lambda: defaultdict(list))
    for sentence in (sentences.draw() for _ in range(count)):
        reading, its = model.eval().classify(sentence.text)[0], marks[sentence.kind]
        is_named = not sentence.name or reading.name == sentence.name
        its["orders"].append(reading.orders == sentence.orders and is_named)
        its["alarm"].append((reading.alarm > 0) == (sentence.kind == "alarming"))
        for situation, mark in zip(Situation, sentence.addressed, strict=True):
            if mark != ".":
                its[situation.name].append((situation in reading.addressed) == (mark == "1"))
    for kind, its in sorted(marks.items()):
        print(kind, len(its["orders"]), *(f"{k} {np.mean(v):.0%}" for k, v in its.items()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pack", type=Path)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("--steps", type=int, default=2400)
    parser.add_argument("--go-on", action="store_true", help="from the classifier that is there")
    parser.add_argument("--rate", type=float, default=1, help="of learning, relative to the usual")
    about = "with --go-on: a short run, which leaves the layers that the completion head reads"
    parser.add_argument("--upper", action="store_true", help=about)
    args = parser.parse_args()

    torch.manual_seed(0)
    model = new_classifier()  # Without dropout, which would cost a third of the time.
    trained = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
    for name, weight in read_part(args.checkpoint, "reader").items() if args.go_on else ():
        trained[name].data = weight / SCALING if name.endswith(".up") else weight
    lower = rf"me$|encoder.encoder.layer.[0-{model.encoder.config.num_hidden_layers // 2 - 1}]\."
    for name, weight in trained.items() if args.upper else ():
        weight.requires_grad_(not re.match(lower, name))
    groups = [
        [w for name, w in trained.items() if ("encoder" in name) == side] for side in (True, False)
    ]
    optimizer = torch.optim.AdamW([{"params": group} for group in groups], fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer,
        [1.6e-3 * args.rate, 5e-3 * args.rate],
        args.steps,
        pct_start=0.05,
        cycle_momentum=False,
    )
    sentences = Sentences(args.pack, "train")
    if args.go_on:
        sentences.keep_mistaken(partial(chances_of_orders, model), step=3 if args.upper else 1)
    drawn = batches(sentences)
    trainer = Trainer(model, [optimizer], lambda _: {"loss": loss_of(model, next(drawn))})
    for losses in (bar := tqdm(trainer.train(args.steps), total=args.steps, mininterval=20)):
        schedule.step()
        bar.set_postfix(losses, refresh=False)
    scaled = {k: v * SCALING if k.endswith(".up") else v for k, v in trained.items()}
    write_part(args.checkpoint, "reader", scaled, ENCODER)
    report(model, Sentences(args.pack, "dev"))


if __name__ == "__main__":
    main()
