"""Measure what a user waits for and what it takes of memory, beside an earlier commit.

The models must be in the hub's cache already, so that the network is not timed. What only the
earlier commit depends on can be given in PYTHONPATH.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import soundfile

from duplexlm._audio import read_channels
from duplexlm._clock import SAMPLE_RATE, samples
from duplexlm.cli.plan import SAMPLE
from training.figures import table

_ROOT = Path(__file__).parents[1]
_SMALLEST_LLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
_FILES, _FILE_S, _STARTS = 8, 12, 3
# It uses only what every release has.
_CONVERSE = """
import json, sys, time
import duplexlm, numpy as np, psutil
llm, question, launched = sys.argv[1:]
silence, ticks = np.zeros(1920, "f"), []
with duplexlm.load(llm=llm) as model, model.conversation() as conversation:
    conversation.step(silence)
    start = time.time() - float(launched)
    for frame in [*np.load(question), *[silence] * 75]:
        begun = time.perf_counter()
        sound, _ = conversation.step(frame)
        ticks += [time.perf_counter() - begun] * bool(sound.any())
        time.sleep(max(0, begun + 0.08 - time.perf_counter()))
    family = [psutil.Process(), *psutil.Process().children()]
    print(json.dumps([start, np.median(ticks), sum(p.memory_info().rss for p in family)]))
"""


class Checkout:
    """Each has a cache of exports of its own, which starts empty."""

    def __init__(self, source: Path, scratch: Path) -> None:
        self._scratch, cache = scratch, tempfile.mkdtemp(dir=scratch)
        path = os.pathsep.join(filter(None, [str(source), os.environ.get("PYTHONPATH")]))
        self._env = os.environ | {"PYTHONPATH": path, "DUPLEXLM_CACHE": cache}
        subprocess.run([sys.executable, "-m", "compileall", "-q", source / "duplexlm"], check=True)

    def figures(self) -> dict[str, str]:
        wall, processor = self._timed(
            "run", "sample", "-o", tempfile.mktemp(".wav", dir=self._scratch)
        )
        helps = [self._timed("--help")[0] for _ in range(_STARTS)]
        start, tick, memory = np.median([self._converse("story") for _ in range(_STARTS)], axis=0)
        self._converse(_SMALLEST_LLM)  # The first call prepares it.
        out = Path(tempfile.mkdtemp(dir=self._scratch))
        folder, _ = self._timed("run", "calls", "-o", str(out), "--llm=story", "--llm-delay=0.2")
        heard = sum(soundfile.info(path).duration for path in out.glob("*.wav"))
        return {
            "First `run sample`, less the downloads, s": f"{wall:.0f}",
            "… in processor time, s": f"{processor:.0f}",
            "`--help`, s": f"{np.median(helps):.2f}",
            "From launch to the first tick, s": f"{start:.1f}",
            "Median speaking tick, ms": f"{1000 * tick:.1f}",
            "Memory without an LLM, MB": f"{memory / 1e6:,.0f}",
            "Memory with the smallest LLM, MB": f"{self._converse(_SMALLEST_LLM)[2] / 1e6:,.0f}",
            "A folder with `--llm-delay`, times real time": f"{heard / folder:.1f}",
        }

    def _timed(self, *arguments: str) -> tuple[float, float]:
        """On the wall, and on the processor in all its processes."""

        def spent() -> float:
            times = psutil.Process().cpu_times()
            return times.children_user + times.children_system

        start, before = time.perf_counter(), spent()
        self._run("-m", "duplexlm", *arguments)
        return time.perf_counter() - start, spent() - before

    def _converse(self, llm: str) -> list[float]:
        return json.loads(self._run("-c", _CONVERSE, llm, "question.npy", str(time.time())))

    def _run(self, *arguments: str) -> bytes:
        command = [sys.executable, *arguments]
        return subprocess.check_output(command, cwd=self._scratch, env=self._env)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--beside", metavar="COMMIT", nargs="*", default=[])
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        scratch, question = Path(name), read_channels(SAMPLE)[:, 0]
        padded = np.pad(question, (0, samples(_FILE_S) - len(question)))
        np.save(scratch / "question.npy", padded.reshape(-1, 1920)[: len(question) // 1920 + 1])
        (scratch / "calls").mkdir()
        for n in range(_FILES):  # Each asks at another time.
            soundfile.write(scratch / f"calls/{n}.wav", np.roll(padded, samples(n)), SAMPLE_RATE)
        sources = {"Now": _ROOT}
        for commit in args.beside:
            (folder := scratch / "commits" / commit).mkdir(parents=True)
            archive = subprocess.check_output(["git", "archive", commit], cwd=_ROOT)
            subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
            sources[f"`{commit}`"] = folder
        columns = [Checkout(source, scratch).figures() for source in sources.values()]
    print(table(["", *sources], ([row, *(each[row] for each in columns)] for row in columns[0])))


if __name__ == "__main__":
    main()
