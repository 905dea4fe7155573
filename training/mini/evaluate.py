"""Score what `duplexlm bench` does not: silence in noise, the voice, and DELEGATE on text."""

import argparse
from collections.abc import Iterable, Iterator
from pathlib import Path

import jiwer
import numpy as np
import torch
from transformers import logging as transformers_logging
from transformers.models.whisper.english_normalizer import EnglishTextNormalizer

import duplexlm
from duplexlm import _defaults
from duplexlm._clock import FRAME_SAMPLES, Audio, samples
from duplexlm.addressee.reader import TurnReader
from duplexlm.asr.whisper import Whisper
from duplexlm.cli.run import Playback
from duplexlm.codec.vectors import no_code_vectors
from duplexlm.model.bert import by_text
from duplexlm.model.checkpoint import load_checkpoint
from duplexlm.model.drafts import PhraseWriter, listener_of
from duplexlm.model.features import word_features
from duplexlm.model.moves import CONTROL_MOVES, Move, fitted_prompt
from duplexlm.model.source import locate
from training.figures import rate, table
from training.mini.exchanges import collect
from training.mini.lead_ins import turns_by_kind
from training.mini.sounds import at_level
from training.mini.wording import FITTED_LEAD_INS, SMALL_TALK
from training.pack import TEST_AMBIENCE, read_audio, sample_turns, split_of


def play(
    model: duplexlm.Model, audio: Audio, seed: int = 0
) -> Iterator[tuple[Audio, Audio, duplexlm.Event]]:
    frames = np.pad(audio, (0, -len(audio) % FRAME_SAMPLES)).reshape(-1, FRAME_SAMPLES)
    with model.conversation(seed=seed, llm_delay=1.0) as conversation:
        playback = Playback(conversation, iter(frames), len(audio), None)
        while not playback.is_over:
            yield playback.now
            playback.advance(*conversation.step(playback.frame))


def score_noise(model: duplexlm.Model, pack: Path) -> None:
    rows = []
    for level_db in (-50, -30):
        paths = (pack / f"noise/ambience/{name}.opus" for name in TEST_AMBIENCE)
        minutes = (at_level(np.resize(read_audio(path), samples(60)), level_db) for path in paths)
        silent = [all(e.action == "silence" for _, _, e in play(model, each)) for each in minutes]
        rows.append([f"{level_db} dBFS", rate(sum(silent), len(silent))])
    print(table(["Ambience", "Minutes in which it kept silent"], rows))


def score_speech(model: duplexlm.Model, turns: list[Audio]) -> None:
    whisper = Whisper(_defaults.ASR, "en", torch.device("cpu"))
    normalised = EnglishTextNormalizer({})
    monologues, transcripts = [], []
    for seed, turn in enumerate(turns):
        _, sounds, events = zip(*play(model, turn, seed), strict=True)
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


def moves_of(name: str, texts: Iterable[str]) -> dict[str, Move | None]:
    """What the model does with each of these turns. None is DELEGATE."""
    checkpoint, chosen = load_checkpoint(folder := locate(name), no_code_vectors), {}
    listener, texts = listener_of(checkpoint.lm, checkpoint.tokenizer), set(texts)
    reads_meaning = listener.config.meaning_width
    meanings = by_text(TurnReader(folder).encoder.meanings, texts) if reads_meaning else {}
    for text in texts:
        words = word_features(text, meaning=tuple(meanings[text].tolist()) if meanings else ())
        chosen[text] = None if listener.would_delegate(words) else listener.choose_move(words)
    return chosen


def unseen_turns(pack: Path, split: str) -> dict[str, tuple[set[str], Move | None]]:
    """By kind, with the right move."""
    requests, statements, small_talk = collect(pack)
    moves = dict.fromkeys(small_talk, Move.REPLY)
    moves |= {k: Move(said[0]) for k, (_, said) in SMALL_TALK.items() if said[0] in CONTROL_MOVES}
    every = {"requests": requests, "statements": statements} | small_talk
    unseen = {
        k: {t for t in texts if split_of(t.casefold()) == split} for k, texts in every.items()
    }
    return {kind: (texts, moves.get(kind)) for kind, texts in unseen.items() if texts}


def score_delegation(name: str, pack: Path, split: str) -> None:
    turns, rows = unseen_turns(pack, split), []
    chosen = moves_of(name, (text for texts, _ in turns.values() for text in texts))
    for kind, (texts, move) in turns.items():
        label = f"`{kind}` dealt with rightly" if move else f"{kind.title()} delegated"
        rows.append([label, rate(sum(chosen[text] == move for text in texts), len(texts))])
    rows.append(["Lead-ins of the kind that suits the turn", _fitting(locate(name), pack, split)])
    print(table(["Unseen text", ""], rows))


def _fitting(folder: Path, pack: Path, split: str) -> str:
    write, meaning = PhraseWriter(folder).write, TurnReader(folder).meaning
    turns = turns_by_kind(pack, collect(pack)[1], split)
    fits = [
        write(*fitted_prompt(text, meaning(text)), n, ()) in FITTED_LEAD_INS[kind]
        for kind, texts in turns.items()
        for n, text in enumerate(texts[:: max(1, len(texts) // 40)][:40])
    ]
    return rate(sum(fits), len(fits))


def main() -> None:
    checks = ["noise", "speech", "delegation"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pack", type=Path)
    parser.add_argument("--model", default="mini")
    parser.add_argument("--split", choices=["dev", "test"], default="test")
    parser.add_argument("--checks", nargs="+", choices=checks, default=checks)
    args = parser.parse_args()
    transformers_logging.set_verbosity_error()

    with duplexlm.load(
        args.model, llm=_defaults.LLM if "speech" in args.checks else "none"
    ) as model:
        if "noise" in args.checks:
            score_noise(model, args.pack)
        if "speech" in args.checks:
            score_speech(model, sample_turns(args.pack, args.split, 12))
    if "delegation" in args.checks:
        score_delegation(args.model, args.pack, args.split)


if __name__ == "__main__":
    main()
