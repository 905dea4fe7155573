"""Score a checkpoint through the whole product, on speakers and noise it never trained on."""

import argparse
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

import jiwer
import numpy as np
import torch
from transformers import logging as transformers_logging
from transformers.models.whisper.english_normalizer import EnglishTextNormalizer

import duplexlm
from duplexlm import _defaults
from duplexlm._clock import FRAME_SAMPLES, TICK_S, Audio
from duplexlm.background.whisper import Whisper
from duplexlm.cli.run import converse
from duplexlm.codec.vectors import code_vectors
from duplexlm.model.checkpoint import load_checkpoint, locate
from duplexlm.model.monologue import BOS, draft_inputs
from duplexlm.train.dataset import features_of
from duplexlm.train.exchanges import Exchange
from training.exchanges import collect
from training.pack import TEST_AMBIENCE, read_audio, split_of
from training.sounds import at_level, samples
from training.trials import Turn, read_turns, telephone_turns

STORY = (
    "Long ago a baker lived by the sea, and every morning she walked down to the harbour with a "
    "basket of warm bread for the fishermen, who paid her in stories about the islands."
)
ANSWER_WITHIN_S = 3.0
BARGE_IN_AT_S = 2.0


def play(
    model: duplexlm.Model, audio: Audio, tail_s: float | None, say: str | None = None, seed: int = 0
) -> Iterator[tuple[Audio, Audio, duplexlm.Event]]:
    frames = np.pad(audio, (0, -len(audio) % FRAME_SAMPLES)).reshape(-1, FRAME_SAMPLES)
    with model.conversation(say=say, seed=seed, llm_delay=1.0) as conversation:
        yield from converse(conversation, iter(frames), len(audio), tail_s)


def by_source(turns: list[Turn]) -> Iterator[tuple[str, Iterator[Turn]]]:
    return groupby(turns, lambda turn: turn.source)


def score_turns(model: duplexlm.Model, turns: list[Turn]) -> None:
    for source, group in by_source(turns):
        gaps, backchannels = [], 0
        for turn in group:
            gap = np.inf
            for _, _, event in play(model, turn.audio, ANSWER_WITHIN_S):
                backchannels += event.action == "backchannel" and bool(event.text)
                if event.action == "speak":
                    gap = event.time - turn.end
                    break
            gaps.append(gap)
            if not 0 <= gap <= ANSWER_WITHIN_S:
                print(f"  {turn.name}: gap {gap:+.2f} s")
        answered = [gap for gap in gaps if 0 <= gap <= ANSWER_WITHIN_S]
        print(
            f"turns, {source}: {len(answered)} of {len(gaps)} answered after the end, "
            f"{sum(gap < 0 for gap in gaps)} cut into; median gap {np.median(answered):.2f} s; "
            f"{backchannels} backchannel words"
        )


def score_stops(model: duplexlm.Model, turns: list[Turn]) -> None:
    def stop_time(audio: Audio) -> float:
        steps = play(model, audio, 0, say=STORY)
        events = (event for _, _, event in steps if event.time > 0)
        return next((event.time + TICK_S for event in events if event.action != "speak"), np.inf)

    print(f"stops, no stimulus: first silent at {stop_time(np.zeros(samples(9), np.float32))} s")
    for source, group in by_source([turn for turn in turns if turn.end - turn.start > 1]):
        delays = []
        for turn in group:
            speech = turn.audio[samples(max(0, turn.start - 0.1)) :][: samples(2.6)]
            lead = samples(BARGE_IN_AT_S - min(turn.start, 0.1))
            delays.append(stop_time(np.pad(speech, (lead, samples(0.5)))) - BARGE_IN_AT_S)
        within = [sum(0 <= delay <= limit for delay in delays) for limit in (1, 2)]
        print(
            f"stops, {source}: of {len(delays)}, {within[0]} within 1 s, {within[1]} within 2 s; "
            f"median {np.median(delays):.2f} s"
        )


def score_noise(model: duplexlm.Model, pack: Path) -> None:
    for name in TEST_AMBIENCE:
        noise = np.resize(read_audio(pack / f"noise/ambience/{name}.opus"), samples(60))
        for level_db in (-50, -30):
            steps = play(model, at_level(noise, level_db), None)
            ticks = sum(event.action != "silence" for _, _, event in steps)
            print(f"noise, {name} at {level_db} dB: {ticks} ticks not silent")


def score_speech(model: duplexlm.Model, turns: list[Turn]) -> None:
    whisper = Whisper(_defaults.ASR, "en", torch.device("cpu"))
    normalised = EnglishTextNormalizer({})
    monologues, transcripts = [], []
    for seed, turn in enumerate(turns):
        _, sounds, events = zip(*play(model, turn.audio, None, seed=seed), strict=True)
        # Whisper hears 30 s at most.
        first = next((n for n, event in enumerate(events) if event.text), 0)
        heard = slice(max(0, first - 3), first + 360)
        if monologue := "".join(event.text for event in events[heard]):
            transcript = whisper.transcribe(np.concatenate(sounds[heard]), shorten=False)
            monologues.append(normalised(monologue))
            transcripts.append(normalised(transcript))
            print("  user: ", "".join(event.user_text for event in events))
            print(f"  model: {monologue}\n  heard: {transcript}")
    words = sum(len(text.split()) for text in monologues)
    error = jiwer.wer(monologues, transcripts)
    print(f"speech: word error {error:.1%} over {words} words in {len(monologues)} replies")


@torch.no_grad()
def score_delegation(name: str, pack: Path, split: str) -> None:
    lm = load_checkpoint(locate(name), code_vectors).lm
    requests, statements, small_talk = collect(pack)
    talk = [text for texts in small_talk.values() for text in texts]
    for kind, texts in {"requests": requests, "statements": statements, "small talk": talk}.items():
        unseen = [Exchange(user=t, agent="") for t in set(texts) if split_of(t.casefold()) == split]
        status = torch.tensor([exchange.status for exchange in unseen])
        inputs = draft_inputs(lm, torch.full((len(unseen), 1), BOS), status, features_of(unseen))
        fired = lm(inputs).delegate.sigmoid() > lm.config.thresholds.delegate
        print(f"delegation, {kind}: {int(fired.sum())} of {len(unseen)} delegated")


def main() -> None:
    checks = ["turns", "stops", "noise", "speech", "delegation"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pack", type=Path)
    parser.add_argument("--model", default="mini")
    parser.add_argument("--split", choices=["dev", "test"], default="test")
    parser.add_argument("--checks", nargs="+", choices=checks, default=checks)
    args = parser.parse_args()
    transformers_logging.set_verbosity_error()

    turns = read_turns(args.pack, args.split, most_per_source=48)
    if args.split == "test":
        turns += telephone_turns(args.pack)
    with duplexlm.load(
        args.model, llm=_defaults.LLM if "speech" in args.checks else "none"
    ) as model:
        if "turns" in args.checks:
            score_turns(model, turns)
        if "stops" in args.checks:
            score_stops(model, turns)
        if "noise" in args.checks:
            score_noise(model, args.pack)
        if "speech" in args.checks:
            score_speech(model, turns[::6])
    if "delegation" in args.checks:
        score_delegation(args.model, args.pack, args.split)


if __name__ == "__main__":
    main()
