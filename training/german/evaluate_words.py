"""Score what models do with German and English turns, from their text alone."""

import argparse
import random
from pathlib import Path

from duplexlm.model.moves import Move
from training.figures import rate, table
from training.german import texts
from training.german.patterns import PATTERNS
from training.german.readings import sentences
from training.mini.evaluate import moves_of, unseen_turns
from training.mini.patterns import vary

_REWORDINGS = 40


def turns(pack: Path) -> dict[str, dict[str, Move | None]]:
    """Each row's texts, with the right move. None is DELEGATE."""
    rng, english = random.Random(0), unseen_turns(pack, "test")
    orders = {"repeat": Move.REPEAT, "resume": Move.RESUME, "stop": Move.STOP}
    reworded = {
        vary(PATTERNS[kind], rng): move for kind, move in orders.items() for _ in range(_REWORDINGS)
    }
    said = [*texts.written(pack, "test")[0], *(text for text, _ in sentences(pack, is_test=True))]
    return {
        "German requests and statements delegated": dict.fromkeys(said),
        "German orders obeyed": dict(reworded),
        "English requests delegated": dict.fromkeys(sorted(english["requests"][0])[::4]),
        "English statements delegated": dict.fromkeys(sorted(english["statements"][0])[::4]),
        "English small talk and orders kept": {
            text: move for its, move in english.values() for text in its if move
        },
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pack", type=Path)
    parser.add_argument("models", nargs="+")
    args = parser.parse_args()
    cases = turns(args.pack)
    chosen = [
        moves_of(name, (text for each in cases.values() for text in each)) for name in args.models
    ]
    rows = (
        [
            label,
            *(rate(sum(its[t] == move for t, move in each.items()), len(each)) for its in chosen),
        ]
        for label, each in cases.items()
    )
    print(table(["", *(f"`{name}`" for name in args.models)], rows))


if __name__ == "__main__":
    main()
