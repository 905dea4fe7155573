"""How complete the user's turn is, from its words and from what the agent last said."""

import re
from enum import IntEnum
from itertools import groupby, pairwise
from pathlib import Path

import regex
import torch
from torch import Tensor, nn

from duplexlm.addressee.files import STORED, read_part
from duplexlm.model.bert import MOST_TOKENS, SentenceEncoder

_WIDTH = 128
_USER_WORDS, _AGENT_WORDS = 14, 14
_UNITS = "zero oh one two three four five six seven eight nine".split()  # noqa: SIM905
_TEENS = "ten eleven twelve thirteen fourteen fifteen sixteen seventeen eighteen nineteen".split()  # noqa: SIM905
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety".split()  # noqa: SIM905
_DIGITS = dict.fromkeys([*_UNITS, "double"], 1) | dict.fromkeys(_TEENS + _TENS, 2)
# Whisper hears the phrase's tune, so its last mark counts: a stop, a question, a break or none.
_LAST_MARKS = (r"(?<!\.)[.!。！।]$", r"[?？؟]$", r"(\.\.|[…,，、;:—-])$", r"\w$")


class Completion(IntEnum):
    """The first three are the transformer's own `Ending`s."""

    FINISHED = 0
    UNFINISHED = 1
    HOLD = 2
    DICTATING = 3  # part of a number, an address or a spelling


class CompletionHead(nn.Module):
    """It reads the sentence encoder's states, and its own reading goes to the transformer."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.narrow, self.place = nn.Linear(dim, _WIDTH), nn.Embedding(MOST_TOKENS, _WIDTH)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(_WIDTH, 4, 2 * _WIDTH, 0, batch_first=True, norm_first=True)
            for _ in range(2)
        )
        self.out = nn.Sequential(nn.LayerNorm(_WIDTH), nn.Linear(_WIDTH, len(Completion)))

    def forward(self, states: Tensor, lengths: Tensor) -> Tensor:
        """[B, L, D], padded on the right -> logits [B, completions], at the last word."""
        from_end = lengths[:, None] - 1 - torch.arange(states.shape[1])
        x = self.narrow(states) + 0.3 * self.place(from_end.clamp(min=0))
        for layer in self.layers:
            x = layer(x, src_key_padding_mask=from_end < 0)
        return self.out(x[from_end == 1])

    @torch.inference_mode()
    def reading(self, encoder: SentenceEncoder, agent: str, user: str) -> tuple[float, ...]:
        """The chance of each `Completion`, the `_LAST_MARKS`, and how sure it is of an end."""
        chances = self(*encoder.halfway([turn_text(agent, user)]))[0].softmax(-1).tolist()
        marks = (float(bool(re.search(mark, user.rstrip(" \"'”’")))) for mark in _LAST_MARKS)
        finished, unfinished, hold, _ = chances
        # A sentence may always go on, and a room's three digits hardly ever: a linear layer cannot
        # tell those chances apart without this.
        return *chances, *marks, finished**4 * (1 - unfinished - hold) ** 200


def load_completion_head(folder: Path) -> CompletionHead | None:
    """Version 1 of the files has none. The transformer then reads the last words' hashes."""
    if not (weights := read_part(folder, "completion")):
        return None
    with STORED.checking(folder):
        head = CompletionHead(weights["narrow.weight"].shape[1])
        head.load_state_dict(weights)
    return head.eval()


def turn_text(agent: str, user: str) -> tuple[str, str]:
    """The user's punctuation goes, since a recogniser puts a full stop after anything.

    A run of digits or letters becomes its length, which an encoder could not count.
    """
    words: list[str] = []
    found = regex.findall(r"\d+|[\p{L}\p{M}]+(?:['’][\p{L}\p{M}]+)*|@", user.lower())
    for kind, group in groupby(found, _kind):
        run = list(group)
        if kind == "#" and run not in (["one"], ["oh"], ["double"]):
            words.append(f"# {_count_digits(run)}")
        else:
            words += [f"* {len(run)}"] if kind == "*" and run not in (["a"], ["i"]) else run
    return " ".join(agent.split()[-_AGENT_WORDS:]), " ".join(words[-_USER_WORDS:])


def _kind(word: str) -> str:
    return "#" if word.isdigit() or word in _DIGITS else "*" * (len(word) == 1 and word != "@")


def _count_digits(run: list[str]) -> int:
    shared = sum(a in _TENS and b in _UNITS[2:] for a, b in pairwise(run))
    return sum(_DIGITS.get(word, len(word)) for word in run) - shared
