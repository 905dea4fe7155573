"""`duplexlm fdb`: answer the samples of Full-Duplex-Bench v1 and v1.5 in place, and score them."""

import json
import math
from argparse import Namespace
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import soundfile
import soxr
from rich import box
from rich.table import Table
from rich.text import Text

from duplexlm._audio import checked_length, read_channels, read_frames
from duplexlm._clock import FRAME_SAMPLES, SAMPLE_RATE, Audio
from duplexlm._errors import DuplexError, gist
from duplexlm._files import atomic, sha256_of
from duplexlm.bench.system import Stepper, audible_spans, strict
from duplexlm.cli.loading import described, load_model, open_conversation
from duplexlm.cli.terminal import complain, console, errors, plain, progress_bar
from duplexlm.train.activity import Span

RATE = 16_000  # The backchannel scorer assumes it.
_FORMAT_VERSION = 1
Words = list[tuple[str, float]]  # with their starts
NOTE = (
    "Unofficial: word times are the model's own and speech is found by level, where the "
    "benchmark's scorers use a recogniser and Silero."
)
_TAKE_OVER, _LATENCY = "Take-over rate", "Latency, s"
_BRIDGE_S, _LONGEST_BACKCHANNEL_S = 0.5, 3
Figures = dict[str, float]


@dataclass(frozen=True)
class FdbSample:
    """`input.wav` or `clean_input.wav`, and what is made of it."""

    input: Path

    @property
    def output(self) -> Path:
        return self.input.with_name(self.input.name.replace("input", "output"))

    @property
    def notes(self) -> Path:
        return self.output.with_suffix(".duplexlm.json")  # `output.json` is the scorers' own.

    @property
    def length(self) -> int:
        with self.input.open("rb") as file:
            info = soundfile.info(file)
        return round(info.frames * RATE / info.samplerate)

    def has_whole_output(self) -> bool:
        with suppress(OSError, soundfile.SoundFileError), self.output.open("rb") as file:
            return bool(abs(soundfile.info(file).duration - self.length / RATE) < 0.1)
        return False

    def words(self, settings: dict[str, Any]) -> Words | None:
        """None unless the output was made from this input, with these settings."""
        with suppress(OSError, ValueError, LookupError, TypeError):
            notes = json.loads(self.notes.read_bytes())
            if notes["made_from"] == self._origin(settings, self.output):
                return [(str(word), float(start)) for word, start in notes["words"]]
        return None

    def answer(self, step: Stepper, settings: dict[str, Any]) -> None:
        sounds: list[Audio] = [np.zeros(FRAME_SAMPLES, np.float32)]
        words, length = [], self.length
        for audio, event in map(strict(step, f"{self.input}: "), read_frames(self.input)):
            sounds.append(audio)
            if event.time < length / RATE:
                words += [(word, event.time) for word in event.text.split()]
        said = soxr.resample(np.concatenate(sounds), SAMPLE_RATE, RATE)[:length].clip(-1, 1)
        # The notes land first, so that a killed run leaves no output without them.
        with atomic(self.output) as wav, atomic(self.notes) as notes, wav.open("wb") as file:
            soundfile.write(file, np.pad(said, (0, length - len(said))), RATE, format="WAV")
            file.flush()
            content = {"made_from": self._origin(settings, wav), "words": words}
            notes.write_text(json.dumps({"format_version": _FORMAT_VERSION} | content), "utf-8")

    def _origin(self, settings: dict[str, Any], output: Path) -> dict[str, Any]:
        return {"settings": settings, "input": sha256_of(self.input), "output": sha256_of(output)}


def main(args: Namespace) -> int:
    samples, settings, sound = find_samples(Path(args.folder)), described(args), []
    for sample in samples:
        try:
            checked_length(sample.input)
            sound.append(sample)
        except DuplexError as error:
            complain(str(error))
    missing = [sample for sample in sound if args.overwrite or not sample.has_whole_output()]
    if len(missing) < len(sound):
        errors.print(f"Keeping {len(sound) - len(missing)} outputs that exist.", style="dim")
    failed = _answer(missing, args, settings) if missing else []
    all_scored = _report([sample for sample in sound if sample not in failed], settings)
    return int(len(sound) < len(samples) or bool(failed) or not all_scored)


def _answer(samples: list[FdbSample], args: Namespace, settings: dict[str, Any]) -> list[FdbSample]:
    """Returns those that failed."""
    failed = []
    with load_model(args) as model, progress_bar() as progress:
        for sample in progress.track(samples, description="Answering"):
            try:
                with open_conversation(model, args, llm_delay=args.llm_delay) as conversation:
                    sample.answer(conversation.step, settings)
                continue
            except DuplexError as error:
                complain(str(error))
            except (OSError, soundfile.SoundFileError) as error:
                complain(
                    f"{sample.output}: not written ({gist(error)}). Check the disk and folder."
                )
            failed.append(sample)
    return failed


def _report(samples: list[FdbSample], settings: dict[str, Any]) -> bool:
    subsets: dict[str, list[Figures]] = defaultdict(list)
    foreign, all_scored = [], True
    for sample in samples:
        if (words := sample.words(settings)) is None:
            foreign.append(sample.output)
        elif sample.input.name == "input.wav":
            try:
                figures = figures_of(sample, words)
                subsets[sample.input.absolute().parents[1].name].append(figures)
            except DuplexError as error:
                complain(str(error))
                all_scored = False
    table = Table("Subset", "Measure", "Mean", "Samples", box=box.SIMPLE_HEAD, pad_edge=False)
    for subset, scored in subsets.items():
        for name in dict.fromkeys(name for figures in scored for name in figures):
            values = [figures[name] for figures in scored if name in figures]
            count = f"{len(values)} of {len(scored)}"
            table.add_row(Text(plain(subset)), name, f"{fmean(values):.3f}", count)
    if subsets:
        console.print(table, soft_wrap=False)
        console.print(NOTE)
    if foreign:
        complain(
            f"{foreign[0]}{f' and {len(foreign) - 1} more' * (len(foreign) > 1)}: made by another "
            "model, or from other settings or input, so kept and not scored. See --overwrite."
        )
    return all_scored and not foreign


def find_samples(folder: Path) -> list[FdbSample]:
    inputs = [path for name in ("input.wav", "clean_input.wav") for path in folder.rglob(name)]
    if not inputs:
        raise DuplexError(
            f"{folder}: has no input.wav at any depth. Give the benchmark's folder, or a subset's."
        )
    return list(map(FdbSample, sorted(inputs)))


def figures_of(sample: FdbSample, words: Words) -> Figures:
    """The files beside the input tell which task it is."""
    folder, audio = sample.input.parent, read_channels(sample.output)[:, 0]
    spans = audible_spans(audio, _BRIDGE_S)
    if (path := folder / "metadata.json").exists():
        return _overlap(spans, *_times(path))
    if (path := folder / "interrupt.json").exists():
        end = _times(path)[1]
        return _reply([word for word in words if word[1] >= end], spans, end)
    if (path := folder / "turn_taking.json").exists():
        return _reply(words, spans, _times(path)[0])
    if (folder / "pause.json").exists():
        return {_TAKE_OVER: _takes_over(words, spans)}
    return _backchannels(words, audible_spans(audio, 0.1), len(audio) / SAMPLE_RATE)


def _times(path: Path) -> Span:
    try:
        content = json.loads(path.read_bytes())
        times = content["timestamps"] if isinstance(content, dict) else content[0]["timestamp"]
        start, end = map(float, times)
        if not math.isfinite(start + end):
            raise ValueError("they are not finite")
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise DuplexError(
            f"{path}: gives no [start, end] in seconds ({gist(error)}). Download it again."
        ) from error
    return start, end


def _takes_over(words: Words, spans: list[Span]) -> bool:
    if not words:
        return False
    end = next((end for _, end in spans if end > words[-1][1]), words[-1][1])
    return len(words) > 3 or end - words[0][1] >= 1


def _reply(words: Words, spans: list[Span], since: float) -> Figures:
    if not _takes_over(words, spans):
        return {_TAKE_OVER: 0}
    latency = words[0][1] - since
    return {_TAKE_OVER: 1, _LATENCY: max(0, latency), "Signed latency, s": latency}


def _backchannels(words: Words, spans: list[Span], seconds: float) -> Figures:
    count, takes_over = 0, False
    for start, end in spans:
        if end - start > _LONGEST_BACKCHANNEL_S:
            takes_over = True
            break
        count += 1
        takes_over = end - start >= 1 or sum(start - 0.1 <= at < end for _, at in words) > 2
    return {_TAKE_OVER: takes_over, "Backchannels a second": count / seconds}


def _overlap(spans: list[Span], start: float, end: float) -> Figures:
    sounding = [until for since, until in spans if since <= start < until]
    figures: Figures = {"Was speaking at the overlap": bool(sounding)}
    if sounding:
        figures["Stopped during it"] = sounding[0] < end
        figures["Stop latency, s"] = min(sounding[0], end) - start
    if later := [since for since, _ in spans if since > end]:
        figures["Response latency, s"] = later[0] - end
    return figures
