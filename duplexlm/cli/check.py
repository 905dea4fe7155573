"""`duplexlm check`: name every bad file of a corpus, and describe the rest."""

from argparse import Namespace
from collections import Counter
from pathlib import Path

import numpy as np

from duplexlm._errors import DuplexError
from duplexlm.cli.terminal import complain, console, progress_bar
from duplexlm.train.corpus import Inspected, inspect, list_corpus
from duplexlm.train.floor import find_floor
from duplexlm.train.transcripts import AGENT, USER

_NOTES = {
    "untranscribed": "with no transcript; `finetune` will make one with Whisper",
    "untimed": 'with no word times, which takes `pip install "duplexlm[align]"`',
    "unanswered": "with no turn of the user's that the agent answered",
}


def main(args: Namespace) -> int:
    listing, tally = list_corpus(Path(args.corpus)), _Tally()
    bad = len(listing.faults)
    for fault in listing.faults:
        complain(fault)
    with progress_bar() as progress:
        for path in progress.track(listing.recordings, description="Checking"):
            try:
                tally.add(inspect(path, int(args.agent_channel == "right")))
            except DuplexError as error:
                complain(str(error))
                bad += 1
    if tally.counts["recordings"]:
        console.print("\n".join(tally.lines()))
    if bad:
        total = bad + tally.counts["recordings"]
        complain(f"{bad} of {total} had faults, named above. `finetune` skips them.")
    return int(bool(bad))


class _Tally:
    def __init__(self) -> None:
        self.counts, self._seconds, self._gaps = Counter[str](), 0.0, list[float]()

    def add(self, recording: Inspected) -> None:
        transcript = recording.transcript
        floor = find_floor(recording.speech(AGENT), recording.speech(USER), transcript.actions)
        self._seconds += recording.seconds
        self._gaps += floor.gaps
        self.counts += Counter(
            recordings=1,
            agent=len(floor.agent_backchannels),
            user=len(floor.user_backchannels),
            untranscribed=AGENT in recording.unworded
            and not transcript.untimed
            and not transcript.words,
            untimed=bool(transcript.untimed),
            unanswered=not floor.answered,
        )

    def lines(self) -> list[str]:
        counts, minutes, gaps = self.counts, self._seconds / 60, np.array(self._gaps)
        lines = [
            f"Recordings    {counts['recordings']}, {minutes / 60:.2f} hours ({minutes:.1f} min)"
        ]
        if len(gaps):
            low, median, high = np.percentile(gaps, [10, 50, 90])
            lines += [
                f"Gaps          median {median:.2f} s; 80% from {low:.2f} to {high:.2f} s",
                f"Overlaps      {(gaps < 0).mean():.0%} of {len(gaps)} changes of speaker",
            ]
        rates = (
            f"{counts[side] / minutes:.1f} a minute by the {side}" for side in ("agent", "user")
        )
        lines.append(f"Backchannels  {', '.join(rates)}")
        return lines + [f"{counts[name]} {note}." for name, note in _NOTES.items() if counts[name]]
