"""Write German exchanges, for what a composed corpus cannot show. They are model-labelled."""

import argparse
import random
from pathlib import Path

from duplexlm.train.exchanges import write_exchanges
from training.german import texts, wording
from training.german.patterns import PATTERNS
from training.mini.endings import compose_endings
from training.mini.exchanges import compose


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pack", type=Path)
    parser.add_argument("out", type=Path)
    args = parser.parse_args()
    rng, (requests, chat) = random.Random(0), texts.written(args.pack, "train")
    # Copies keep the few real sentences from being drowned by the made-up ones.
    sentences = [*requests * 8, *(texts.made_up(rng) for _ in range(5000))]
    chat = [*chat, *texts.prose(args.pack)]
    collected = sentences, chat, {kind: list[str]() for kind in wording.SMALL_TALK}
    exchanges = compose(wording, PATTERNS, collected, 24_000)
    exchanges += compose_endings(wording, exchanges, [*sentences, *chat * 4], 24_000)
    write_exchanges(exchanges, args.out)


if __name__ == "__main__":
    main()
