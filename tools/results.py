"""Measure the shipped weights, and rewrite the tables of docs/results.md.

`results.toml` gives each table's command and targets. The bench's runs resume from WORK.
"""

import argparse
import json
import operator
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path
from typing import Any

from duplexlm._files import atomic
from duplexlm.bench.results import Figure, cell
from training.figures import table

PAGE = Path(__file__).parents[1] / "docs" / "results.md"
SECTIONS = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))
_MEETS = {">=": operator.ge, "<=": operator.le}
_UNITS = {"%": 0.01, "ms": 0.001, "": 1}


def is_missed(value: float, target: str) -> bool:
    """A target is such as `>= 92%` or `<= 350 ms`."""
    if not (found := re.fullmatch(r"([<>]=) ([\d.]+) ?(%|ms|)", target)):
        return False
    return not _MEETS[found[1]](round(value / _UNITS[found[3]], 6), float(found[2]))


def shown(saved: dict[str, Any], target: str) -> str:
    figure = Figure(**saved)
    if figure.value is None:
        return ""
    text, interval = cell(figure)
    value, basis = text.lstrip("+").replace("*", "\\*").rsplit(" ", 1)
    value = f"**{value}**" if is_missed(figure.value, target) else value
    return f"{value} ({basis}; {interval})" if interval else f"{value} ({basis})"


def bench_table(results: dict[str, Any], targets: dict[str, dict[str, str]]) -> str:
    """`targets` picks the rows, by their table's title and their label in the bench's results."""
    tables, lines = {each["title"]: each["rows"] for each in results["tables"]}, []
    systems = list(next(iter(tables[next(iter(targets))].values())))
    for title, rows in targets.items():
        lines.append([f"*{title}*", "", *[""] * len(systems)])
        for label, target in rows.items():
            own, *others = (tables[title][label][system] for system in systems)
            goal = target.replace(">= ", "").replace("<= ", "")
            lines.append([label, goal, shown(own, target), *(shown(each, "") for each in others)])
    return table(["", "Target", *(f"`{system}`" for system in systems)], lines)


def curve_table(results: dict[str, Any]) -> str:
    rows = (
        [f"`{p['system']}`", shown(p["gap"], ""), shown(p["cut_in"], "")] for p in results["curve"]
    )
    return table(["", "Median gap", "Turns cut into"], rows)


def speed_table(report: dict[str, Any]) -> str:
    def row(load: dict[str, Any]) -> list[str]:
        tick = load["tick"]
        return [
            f"{load['conversations']}, {load['doing']}",
            f"{tick['p50_ms']:.1f}",
            f"{tick['p99_ms']:.1f}",
            f"{tick['late']}/{tick['ticks']}",
        ]

    header = ["Conversations", "Median tick, ms", "p99, ms", "Late"]
    peers = {name: t["p50_ms"] for name, t in report["peers"].items() if isinstance(t, dict)}
    codecs = ", ".join(f"`{name}` {ms:.1f}" for name, ms in peers.items())
    timed = f"Mimi alone, to encode and decode a frame, in ms: {codecs}." * bool(peers)
    return f"{table(header, map(row, report['loads']))}\n\n{timed}".strip()


def measure(section: dict[str, Any], pack: Path, out: Path) -> str:
    program, *rest = (str(pack) if w == "PACK" else w for w in shlex.split(section["command"]))
    rest = [re.sub("^WORK", lambda _: str(out.parent), word) for word in rest]
    if program == "python":  # It prints its own table.
        ran = subprocess.run([sys.executable, *rest], check=True, stdout=subprocess.PIPE, text=True)
        return ran.stdout.strip()
    report = out / "results.json"
    out.mkdir(parents=True, exist_ok=True)
    output = report if rest[0] == "speed" else out
    subprocess.run([sys.executable, "-m", program, *rest, "-o", output], check=True)
    saved = json.loads(report.read_bytes())
    if rest[0] == "speed":
        return speed_table(saved)
    return bench_table(saved, section["targets"]) if "targets" in section else curve_table(saved)


def with_table(page: str, name: str, content: str) -> str:
    before, opening, rest = page.partition(f"<!-- {name} -->\n")
    _, closing, after = rest.partition("\n<!-- end -->")
    if not closing:
        raise SystemExit(f"{PAGE}: has no place for {name}. Add <!-- {name} --> and <!-- end -->.")
    return f"{before}{opening}{content}\n{closing}{after}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pack", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=list(SECTIONS))
    args = parser.parse_args()
    for name in args.only:
        section = SECTIONS[name]
        content = f"`{section['command']}`\n\n{measure(section, args.pack, args.work / name)}"
        page = with_table(PAGE.read_text(encoding="utf-8"), name, content)
        with atomic(PAGE) as partial:
            partial.write_text(page, encoding="utf-8")


if __name__ == "__main__":
    main()
