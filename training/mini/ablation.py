"""What the transformer does at each silence of some scenes, with less and less to go on.

Every silence is drawn out, so that a pause tests whether it would have been held for a second.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from duplexlm._clock import TICK_S, ticks
from duplexlm._device import has_bfloat16
from duplexlm.addressee.reader import TurnReader
from duplexlm.codec.codes import SILENCE
from duplexlm.codec.vectors import code_vectors
from duplexlm.jobs import Transcribe
from duplexlm.model.checkpoint import load_checkpoint
from duplexlm.model.lm import DuplexLM, Inputs
from duplexlm.model.monologue import PAD
from duplexlm.model.source import locate
from duplexlm.model.streams import Action
from duplexlm.train.completions import exchange_at
from duplexlm.train.dataset import Encoded
from duplexlm.train.preparation import PreparationConfig, Preparer
from duplexlm.train.prepared import Prepared
from duplexlm.train.rollout import SHORTEST_SILENCE, silences_of
from duplexlm.train.transcripts import USER
from training.figures import rate, table

_CPU, _HEARD, _WAIT, _HELD_S = torch.device("cpu"), 90, ticks(8), 1.0
_COMPARED_S = (0.24, 0.48)  # Just before the words are known, and soon after.


def silences(scenes: Path) -> Iterator[tuple[Tensor, tuple[str, str], bool]]:
    """The latents up to the end of each, the exchange so far, and whether it is a pause."""
    config = PreparationConfig(
        language="en", asr=None, aligner="", agent_channel=0, needs_users_words=False, mimi=None,
        bfloat16=has_bfloat16(_CPU),
    )  # fmt: skip
    preparer = Preparer(config, _CPU)
    for scene in map(preparer.label, sorted(scenes.glob("*.flac"))):
        if not isinstance(scene, Prepared):
            continue
        codes = preparer.encode(scene, USER, config.bfloat16)
        encoded = Encoded(scene, codes, None, prosody=preparer.prosody(scene))
        side, labels = scene.user_side(), scene.labels()
        for begin, end in silences_of(side.sounding):
            if begin and end - begin >= SHORTEST_SILENCE and side.in_turn[begin - 1]:
                start = max(begin - _HEARD, silences_of(~side.in_turn[:begin])[-1, 0] - 4, 0)
                last = min(end - 1, begin + 9)
                repeats = np.resize([last - 2, last - 3, last - 2, last - 1], _WAIT - last + begin)
                latents = encoded.heard(np.r_[start:last, repeats])[1]
                yield latents, exchange_at(labels, begin * TICK_S), bool(side.in_turn[begin])


@torch.inference_mode()
def chances(lm: DuplexLM, latents: Tensor, reading: tuple[float, ...]) -> Tensor:
    """Of speaking, after each frame of the silence."""
    frames, known = len(latents), torch.zeros(1, len(latents), len(reading))
    known[:, ticks(Transcribe.simulated_s or 0) - _WAIT :] = torch.tensor(reading)
    nothing = torch.zeros(1, frames, dtype=torch.long)
    tokens = torch.tensor([PAD, *SILENCE, *SILENCE]).expand(1, frames, -1)
    inputs = Inputs(
        tokens=tokens, user_latent=latents[None], last_action=nothing, status=nothing, reading=known
    )
    return lm(inputs).action[0, -_WAIT:].softmax(-1)[:, Action.SPEAK]


def summary(speaks: Tensor, is_pause: np.ndarray, threshold: float) -> list[str]:
    starts = (speaks > threshold).numpy()
    waits = np.where(starts.any(1), (starts.argmax(1) + 1) * TICK_S, np.inf)
    pauses, ends = waits[is_pause], waits[~is_pause]
    answered = [rate((ends <= seconds).sum(), len(ends)) for seconds in (0.5, 2, 8)]
    early = (speaks[:, ticks(seconds) - 1] for seconds in _COMPARED_S)
    areas = [f"{(p[~is_pause, None] > p[is_pause]).float().mean():.3f}" for p in early]
    held, wait = rate((pauses > _HELD_S).sum(), len(pauses)), f"{1000 * np.median(ends):.0f}"
    return [held, *answered, wait, *areas]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenes", type=Path)
    parser.add_argument("--model", default="mini")
    args = parser.parse_args()
    folder = locate(args.model)
    lm, reader = load_checkpoint(folder, code_vectors).lm, TurnReader(folder)
    heard, exchanges, is_pause = zip(*silences(args.scenes), strict=True)
    rows = []
    for name, words, context in ("Sound", 0, 0), ("… and words", 1, 0), ("… and context", 1, 1):
        readings = (
            reader.completion(agent * context, user) if words and user else (0.0,)
            for agent, user in exchanges
        )
        speaks = torch.stack([chances(lm, *each) for each in zip(heard, readings, strict=True)])
        rows.append([name, *summary(speaks, np.array(is_pause), lm.config.thresholds.start)])
    ends = ["Ends answered in 0.5 s", "In 2 s", "In 8 s", "Median wait, ms"]
    header = ["It reads", "Pauses held", *ends, *(f"AUC at {s} s" for s in _COMPARED_S)]
    print(table(header, rows))


if __name__ == "__main__":
    main()
