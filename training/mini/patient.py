"""Give a frozen model the head that says when to start after "don't interrupt"."""

import argparse
import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from tqdm import tqdm, trange

from duplexlm import _defaults
from duplexlm._errors import DuplexError
from duplexlm.codec.vectors import code_vectors
from duplexlm.model.checkpoint import Checkpoint, load_checkpoint
from duplexlm.model.lm import patient_head
from duplexlm.model.source import EXCHANGES
from duplexlm.train.dataset import AgentStreams, Dataset, Encoded, TextDataset
from duplexlm.train.exchanges import read_exchanges
from duplexlm.train.preparation import PreparationConfig, Preparer
from duplexlm.train.trainer import Trainer
from duplexlm.train.transcripts import AGENT, USER

_BATCHES, _STEPS, _WINDOW, _AGENTS = 500, 6000, 220, 4


def encoded(corpus: Path) -> list[Encoded]:
    config = PreparationConfig(
        language="en",
        asr=_defaults.ASR,
        aligner=_defaults.ALIGNER,
        agent_channel=0,
        needs_users_words=False,
        mimi=None,
        bfloat16=False,
    )
    preparer, recordings = Preparer(config, torch.device("cpu")), list[Encoded]()
    for path in tqdm(sorted(corpus.glob("*.flac")), mininterval=20):
        if isinstance(each := preparer.label(path), DuplexError):
            raise each
        agent = preparer.encode(each, AGENT, False) if len(recordings) < _AGENTS else None
        recordings.append(Encoded(each, preparer.encode(each, USER, False), agent))
    return recordings


@torch.no_grad()
def moments(model: Checkpoint, data: Dataset, batches: int) -> tuple[Tensor, Tensor]:
    """Hidden states while it listens, and how much it should start in each."""
    states, targets = [], []
    for number in trange(batches, mininterval=20):
        rngs, noise = (
            np.random.default_rng(number).spawn(8),
            model.lm.audio.scale * (number % 4) / 4,
        )
        batch = data.simulated(rngs, _WINDOW, noise, masks=False)
        known = ~batch.if_patient.isnan()
        states.append(model.lm(batch.inputs).hidden[known])
        targets.append(batch.if_patient[known])
    return torch.cat(states), torch.cat(targets)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("checkpoint", type=Path)
    args = parser.parse_args()

    torch.manual_seed(0)
    model, recordings = load_checkpoint(args.checkpoint, code_vectors), encoded(args.corpus)
    texts = TextDataset(read_exchanges(args.checkpoint / EXCHANGES))
    data = Dataset(recordings, AgentStreams(recordings, model.tokenizer), texts)
    states, targets = moments(model, data, _BATCHES)
    head = patient_head(states.shape[1])
    optimizer = torch.optim.AdamW(head.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 4e-3, _STEPS, pct_start=0.05)
    # Long silences are rare, and a head that is unsure of them would never start.
    draws = torch.multinomial(1 + 3 * (targets > 0).float(), _STEPS * 256, replacement=True)

    def losses_at(step: int) -> dict[str, Tensor]:
        rows = draws.view(_STEPS, -1)[step]
        return {"loss": F.binary_cross_entropy_with_logits(head(states[rows])[:, 0], targets[rows])}

    for _ in Trainer(head, [optimizer], losses_at, largest_norm=math.inf).train(_STEPS):
        schedule.step()
    model.lm.patient, model.lm.config = head, replace(model.lm.config, patient_head=True)
    model.save(args.checkpoint)


if __name__ == "__main__":
    main()
