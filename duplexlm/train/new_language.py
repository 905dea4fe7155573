"""Carry what the model knows of words over to a new language, by a multilingual encoder."""

import random
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from duplexlm._files import shipped
from duplexlm._language import OwnWords, has_spaces, joined
from duplexlm.addressee.completion import Completion, turn_text
from duplexlm.addressee.files import encoder_name, write_part
from duplexlm.addressee.reader import TurnReader
from duplexlm.model.features import split_words
from duplexlm.model.source import EXCHANGES
from duplexlm.train.exchanges import Exchange, read_exchanges, replayable
from duplexlm.train.prepared import Labels
from duplexlm.train.trainer import Trainer
from duplexlm.train.transcripts import AGENT, USER

MULTILINGUAL = shipped("checkpoints") / "mini" / "multilingual"  # a completion head
MEANING_WIDTH = 384
Pair = tuple[str, str]  # the agent's last words, and the user's since
_BATCH, _EPOCHS, _LEARNING_RATE = 32, 3, 7e-4
_MOST_TURNS, _STOPS = 20_000, tuple(".?!。？！")
_SHARES = {
    "whole": 28,
    "cut": 30,
    "answer": 11,
    "last word": 7,
    "hold": 8,
    "trailing": 8,
    "given": 8,
}


def translated(exchanges: list[Exchange], old: OwnWords, new: OwnWords) -> list[Exchange]:
    """Those that suit the new language: small talk gets the replies of the same kind in it."""
    kinds = {said: kind for kind, talk in old.small_talk.items() for said in talk["agent"]}
    rng, kept = random.Random(0), replayable(exchanges)
    for each in exchanges:
        if not replayable([each]) and (talk := new.small_talk.get(kinds.get(each.agent, ""))):
            kept.append(replace(each, agent=rng.choice(talk["agent"])))
    return kept


def turns_of(corpus: Iterable[Labels]) -> list[Pair]:
    """Either side's turns are examples of how the language's sentences end."""
    turns: list[Pair] = []
    for labels in corpus:
        spans = [(span, USER) for span in labels.floor.user_turns]
        before = ""
        for span, speaker in sorted(spans + [(span, AGENT) for span in labels.floor.agent_turns]):
            words = [word.text for word in labels.said(speaker, span)]
            is_whole = speaker == USER or "".join(words).endswith(_STOPS)
            turns += [(before, joined(words))] * bool(words and all(words) and is_whole)
            before = joined(list(filter(None, words)))
        if len(turns) > _MOST_TURNS:
            break
    return turns


def teach_completion(
    out: Path, language: str, turns: list[Pair], given: list[Exchange], own: OwnWords, count: int
) -> None:
    """Write the multilingual head, after it has read about `count` texts of the language.

    It reads half as many of those that it knows, with its own answers as their targets.
    """
    reader, rng = TurnReader(MULTILINGUAL), random.Random(0)
    head, known = reader.head, read_exchanges(MULTILINGUAL / EXCHANGES)
    assert head
    examples = _Examples(language, turns, given, own, rng)
    rows: list[tuple[Pair, int]] = [examples.draw() for _ in range(count * bool(examples.turns))]
    rows += [((each.agent, each.user), -1) for each in known[: max(1, count // 2)]]
    rows.sort(key=lambda row: len(" ".join(turn_text(*row[0]))))
    batches = []
    for some in (rows[start : start + _BATCH] for start in range(0, len(rows), _BATCH)):
        states, lengths = reader.encoder.halfway([turn_text(*said) for said, _ in some])
        labels = torch.tensor([label for _, label in some])
        with torch.no_grad():
            its = head(states, lengths).softmax(-1)
        sure = F.one_hot(labels.clamp(min=0), len(Completion)).float()
        batches.append((states, lengths, torch.where(labels[:, None] < 0, its, sure)))
    order = [batch for _ in range(_EPOCHS) for batch in rng.sample(batches, len(batches))]

    def losses_at(step: int) -> dict[str, Tensor]:
        states, lengths, targets = order[step]
        return {"completion": F.cross_entropy(head(states, lengths), targets)}

    optimizers = [torch.optim.AdamW(head.train().parameters(), weight_decay=0)]
    trainer = Trainer(
        head, optimizers, losses_at, {}, lambda n: _LEARNING_RATE * (1 - n / len(order))
    )
    for _ in trainer.train(len(order)):
        pass
    write_part(out, "completion", head.state_dict(), encoder_name(MULTILINGUAL))


class _Examples:
    """Whole turns are finished, and their beginnings are not."""

    def __init__(
        self,
        language: str,
        turns: list[Pair],
        given: list[Exchange],
        own: OwnWords,
        rng: random.Random,
    ) -> None:
        self._own, self._rng = own, rng
        self._words = str.split if has_spaces(language) else split_words
        self._endings = [each for each in given if each.ending is not None]
        talk = [text for each in own.small_talk.values() for text in each["user"]]
        self._short = [text for text in own.answers * 3 + talk if text not in own.holds]
        self._asked = [("", e.user) for e in given if e.kind == "reply" and " " in e.user]
        self.turns = turns or self._asked

    def draw(self) -> tuple[Pair, int]:
        rng, own = self._rng, self._own
        agent, user = rng.choice(rng.choice([self.turns, self._asked or self.turns]))
        agent = (agent or rng.choice(self.turns)[0]) * (rng.random() < 0.8)
        kind, words = rng.choices(list(_SHARES), list(_SHARES.values()))[0], self._words(user)
        # A first word alone is more often an answer than a beginning.
        begun = words[: rng.randint(2, max(2, len(words) - 1))]
        if kind == "answer" and self._short:
            return (agent, rng.choice(self._short)), Completion.FINISHED
        if kind == "last word":
            return (agent, joined(words[-1:])), Completion.FINISHED
        if kind == "hold" and own.holds:
            asking = [*begun * rng.randrange(2), rng.choice(own.holds)]
            return (agent, joined(asking)), Completion.HOLD
        if kind == "trailing" and own.trailing_words:
            trailing = [*begun[: rng.randint(0, 9)], rng.choice(own.trailing_words)]
            return (agent, joined(trailing)), Completion.UNFINISHED
        if kind == "given" and self._endings:
            each = rng.choice(self._endings)
            return (agent, each.user), int(each.ending or 0)
        if kind == "cut" and begun != words and not joined(begun).endswith(_STOPS):
            return (agent, joined(begun)), Completion.UNFINISHED
        return (agent, user), Completion.FINISHED
