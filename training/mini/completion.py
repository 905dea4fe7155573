"""Train the completion head that every language but English starts from."""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from tqdm import tqdm

from duplexlm._defaults import MULTILINGUAL_ENCODER
from duplexlm._device import has_bfloat16
from duplexlm.addressee.completion import Completion, CompletionHead
from duplexlm.addressee.files import write_part
from duplexlm.model.bert import SentenceEncoder, load_bert
from duplexlm.model.source import EXCHANGES
from duplexlm.train.exchanges import Exchange, write_exchanges
from duplexlm.train.trainer import Trainer
from training.mini.turn_texts import Example, TurnTexts

_BATCH, _SORTED_TOGETHER, _REPLAYED = 64, 12, 2000
Batch = tuple[list[Example], Tensor, Tensor]


def batches(encoder: SentenceEncoder, texts: TurnTexts, count: int) -> list[Batch]:
    """The encoder is frozen, so each text goes through it once."""
    made = []
    for _ in tqdm(range(count // (_BATCH * _SORTED_TOGETHER)), mininterval=20):
        drawn = [texts.draw() for _ in range(_BATCH * _SORTED_TOGETHER)]
        drawn.sort(key=lambda each: len(" ".join(each.text)))
        for start in range(0, len(drawn), _BATCH):
            examples = drawn[start : start + _BATCH]
            states, lengths = encoder.halfway([each.text for each in examples])
            made.append((examples, states.half(), lengths))
    return made


@torch.inference_mode()
def report(head: CompletionHead, held_out: list[Batch]) -> None:
    """By source and label: the mean probability of each completion."""
    rows = defaultdict(list)
    for examples, states, lengths in held_out:
        chances = head(states.float(), lengths).softmax(-1).tolist()
        for each, row in zip(examples, chances, strict=True):
            rows[each.kind, Completion(each.completion).name].append(row)
    for key, its in sorted(rows.items()):
        print(*key, len(its), np.mean(its, axis=0).round(2))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pack", type=Path)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("--texts", type=int, default=60_000)
    parser.add_argument("--epochs", type=int, default=3)
    args = parser.parse_args()

    torch.manual_seed(0)
    encoder = SentenceEncoder(*load_bert(MULTILINGUAL_ENCODER))
    texts, rounds = TurnTexts(args.pack, "train"), has_bfloat16(torch.device("cpu"))
    with torch.autocast("cpu", enabled=rounds):
        train = batches(encoder, texts, args.texts)
    head, rng = CompletionHead(train[0][1].shape[-1]), np.random.default_rng(0)
    order = np.concatenate([rng.permutation(len(train)) for _ in range(args.epochs)])

    def losses_at(step: int) -> dict[str, Tensor]:
        examples, states, lengths = train[order[step]]
        labels = torch.tensor([each.completion for each in examples])
        return {"loss": F.cross_entropy(head(states.float(), lengths), labels)}

    def rate_at(step: int) -> float:
        return 1.5e-3 * min((step + 1) / 100, 1 - step / len(order))

    optimizer = torch.optim.AdamW(head.parameters(), weight_decay=0.1, fused=True)
    trainer = Trainer(head, [optimizer], losses_at, learning_rate_at=rate_at)
    for losses in (bar := tqdm(trainer.train(len(order)), total=len(order), mininterval=20)):
        bar.set_postfix(losses, refresh=False)
    write_part(args.checkpoint, "completion", head.state_dict(), MULTILINGUAL_ENCODER)
    # `finetune` reads these again, so that the head keeps what it knows.
    drawn = (texts.draw() for _ in range(_REPLAYED))
    replayed = [Exchange(agent=each.agent.strip(), user=each.user.strip()) for each in drawn]
    write_exchanges(replayed, args.checkpoint / EXCHANGES)
    report(head.eval(), batches(encoder, TurnTexts(args.pack, "dev"), 3100))


if __name__ == "__main__":
    main()
