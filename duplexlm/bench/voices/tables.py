"""Word error and DNSMOS for each voice."""

import jiwer
import numpy as np

from duplexlm.bench.answers.marking import normalised
from duplexlm.bench.results import Figure, resampled
from duplexlm.bench.tables import Table
from duplexlm.bench.voices.suite import Said


def tabulate_voices(everything: list[Said]) -> list[Table]:
    rows: dict[str, dict[str, Figure]] = {}
    for kind, voice in dict.fromkeys((said.kind, said.voice) for said in everything):
        some = [said for said in everything if (said.kind, said.voice) == (kind, voice)]
        rows.setdefault(f"{kind}: word error", {})[voice] = _word_error(some)
        if kind == "Sentences":
            rows.setdefault(f"{kind}: DNSMOS P.808", {})[voice] = _opinion(some)
    return [Table("Voices", rows)] if rows else []


def _words(text: str, kind: str) -> str:
    """Digits count one by one, however they are grouped."""
    plain = normalised(text)
    return " ".join(filter(str.isdigit, plain.replace("one", "1"))) if kind == "Digits" else plain


def _word_error(some: list[Said]) -> Figure:
    pairs = [(_words(said.text, said.kind), _words(said.heard, said.kind)) for said in some]
    edits = [jiwer.process_words(*pair) for pair in pairs]
    errors = np.array([edit.substitutions + edit.deletions + edit.insertions for edit in edits])
    words = np.array([len(text.split()) for text, _ in pairs])
    figure = Figure(value=None, unit="rate", count=int(errors.sum()), of=int(words.sum()))
    return resampled((lambda draws: (draws @ errors) / (draws @ words), figure), len(some))


def _opinion(some: list[Said]) -> Figure:
    scores, count = np.array([said.dnsmos for said in some]), len(some)
    figure = Figure(value=None, unit="opinion", of=count)
    return resampled((lambda draws: draws @ scores / count, figure), count)
