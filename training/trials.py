"""Recordings of real speakers that `mini` never trained on, played just as they were recorded."""

from dataclasses import dataclass
from pathlib import Path

from duplexlm._clock import SAMPLE_RATE, Audio
from duplexlm.train.activity import active_spans, join
from training.pack import read_audio, read_rows, speech_rows
from training.sounds import samples

_LONGEST_PAUSE_IN_CALL_S = 2.5


@dataclass(frozen=True)
class Turn:
    name: str
    source: str
    audio: Audio
    start: float  # of the speech
    end: float

    @classmethod
    def of(cls, name: str, source: str, audio: Audio) -> "Turn":
        spans = active_spans(audio)
        return cls(name, source, audio, spans[0][0], spans[-1][1])


def read_turns(pack: Path, split: str, most_per_source: int) -> list[Turn]:
    """Evenly spread over each source's speakers."""
    rows, turns = speech_rows(pack, split), []
    for source in sorted({row["source"] for row in rows}):
        paths = sorted(row["path"] for row in rows if row["source"] == source)
        count = min(most_per_source, len(paths))
        for path in (paths[i * len(paths) // count] for i in range(count)):
            turns.append(Turn.of(Path(path).stem, source, read_audio(pack / path)))
    return turns


def telephone_turns(pack: Path) -> list[Turn]:
    """Every turn on either side of the Harper Valley calls, pauses and all."""
    turns = []
    for row in read_rows(pack / "calls/manifest.jsonl"):
        for channel, speaker in enumerate(
            row["channels"] if row["source"] == "harper_valley" else []
        ):
            audio = read_audio(pack / row["path"], channel)
            segments = [
                s for s in row["segments"] if s["speaker"] == speaker and s["text"][0] != "["
            ]
            for start, end in join(
                [(s["start"], s["end"]) for s in segments], _LONGEST_PAUSE_IN_CALL_S
            ):
                last = min(end + 1, len(audio) / SAMPLE_RATE)
                name = f"{Path(row['path']).stem}-{speaker}-{start:.0f}"
                turns.append(
                    Turn.of(name, "telephone", audio[samples(start - 0.5) : samples(last)])
                )
    return turns
