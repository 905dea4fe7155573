"""`duplexlm bench`: play scenes to each system, and print and save the scores."""

import hashlib
from argparse import Namespace
from collections.abc import Callable, Iterable
from contextlib import closing
from pathlib import Path
from typing import Any

import rich.table
import soundfile
from rich import box
from rich.table import Column
from rich.text import Text

from duplexlm import _defaults
from duplexlm._errors import DuplexError, gist
from duplexlm.bench import addressing, baselines, long, orders
from duplexlm.bench.answers import suite as answers
from duplexlm.bench.archive import fingerprint
from duplexlm.bench.baselines import CONTROLS
from duplexlm.bench.catalog import BASELINES, CASCADES, SystemCatalog
from duplexlm.bench.manifest import SHIPPED, read_manifest, scenes_of_call
from duplexlm.bench.probe import Probe, ProbeOutcome, run_probe
from duplexlm.bench.remote import is_address
from duplexlm.bench.report import NOTE, BenchResults, summarise, write_report
from duplexlm.bench.results import Table, cell
from duplexlm.bench.scene import Scene, take_evenly
from duplexlm.bench.turns import run_scene
from duplexlm.bench.voices.suite import Said, VoiceSuite
from duplexlm.cli.loading import manner, parts
from duplexlm.cli.plan import audio_files
from duplexlm.cli.terminal import complain, console, errors, plain, progress_bar

_NARROWEST_COLUMN, _LABEL_WIDTH = 16, 32


def main(args: Namespace) -> int:
    if is_address(args.scenes):
        args.systems, args.scenes = [args.scenes, *(args.systems or ())], None
    out, servers = Path(args.output), any(map(is_address, args.systems or ()))
    results, report = out / "results.json", out / "report.html"
    if args.scenes and Path(args.scenes).resolve() in (results.resolve(), report.resolve()):
        raise DuplexError(f"{args.scenes}: the output would overwrite it. Give another -o.")
    suites = args.suites or (["turns"] if args.scenes or servers else list(_defaults.SUITES))
    scenes, faults = _read_scenes(args) if "turns" in suites else ([], [])
    for fault in faults:
        complain(fault)
    if "turns" in suites and not scenes:
        return 1
    if servers and (out / "recordings").exists():
        errors.print("Resuming. If the server has changed, give a new -o.", style="yellow")
    try:
        summary = _run(args, suites, scenes, out / "recordings")
        summary.save(results)
        write_report(summary, report)
    except (OSError, soundfile.SoundFileError) as error:
        raise DuplexError(
            f"{out}: not written ({gist(error)}). Give -o a folder that you can write to, on a "
            "disk with space."
        ) from error
    _show(summary)
    failures = dict.fromkeys(error for outcome in summary.answers for error in outcome.errors)
    for failure in failures:
        complain(failure)
    console.print(plain(f"Wrote {results} and {report}"))
    return int(bool(faults or failures))


def _run(args: Namespace, suites: list[str], scenes: list[Scene], folder: Path) -> BenchResults:
    lines = [line for line in _defaults.LINES if line in args.lines]
    names, probes = _names(args), choose_probes(suites, args.limit, args.split, args.seed)
    others = (*BASELINES, *CASCADES, *CONTROLS)
    checkpoints = [name for name in names if name not in others and not is_address(name)]
    if not scenes and not checkpoints:
        raise DuplexError(
            f"{suites[0]}: only a checkpoint can take this suite. Name one in --systems."
        )
    options = manner(args) | {"llm_delay": args.llm_delay}
    talking, answering = (
        SystemCatalog(parts(args) | {"llm": args.llm or llm}, options, args.model)
        for llm in ("story", "auto")
    )
    families = [
        (talking if scenes else answering).systems(name)[: 1 if args.no_curve else None]
        for name in (names if scenes else checkpoints)
    ]
    calls = [
        (scene, line, system)
        for family in families
        for system in family
        for line in (lines if system is family[0] else lines[:1])
        for scene in scenes
    ]
    folder.mkdir(parents=True, exist_ok=True)
    with progress_bar() as progress:

        def tracked(items: Any, description: str, total: int | None = None) -> Iterable[Any]:
            return progress.track(items, total, description=description) if items else ()

        def ask(catalog: SystemCatalog, wants_story: bool) -> list[ProbeOutcome]:
            its = [(p, n) for n in checkpoints for p in probes if p.wants_story == wants_story]
            return [run_probe(p, n, catalog, folder) for p, n in tracked(its, "Asking")]

        with closing(talking):
            outcomes = [
                run_scene(scene, line, system, folder)
                for scene, line, system in tracked(calls, "Playing")
            ]
            probed, voices = ask(talking, wants_story=True), list[Said]()
        with closing(answering):
            probed += ask(answering, wants_story=False)
        if "voice" in suites and checkpoints:
            readings = VoiceSuite(checkpoints, talking, args.limit)
            voices += tracked(readings.run(folder), "Reading", len(readings))
    settings = {
        "suites": suites,
        "scenes": args.scenes or "the shipped set",
        "scenes_sha256": hashlib.sha256("".join(map(fingerprint, scenes)).encode()).hexdigest(),
        "split": args.split,
        "conversations": len(scenes),
        "lines": lines,
        "answers_llm": answering.llm_of(checkpoints[0]) if probed else None,
    }
    return summarise(outcomes, probed, voices, families, settings)


def choose_probes(suites: list[str], limit: int | None, split: str, seed: int) -> list[Probe]:
    """`limit` counts the conversations of each kind."""
    makers: dict[str, Callable[[int | None], list[Probe]]] = {
        "delegation": answers.delegation,
        "corrections": answers.corrections,
        "waits": lambda limit: answers.waits(limit, seed),
        "groups": lambda limit: addressing.groups(limit, split),
        "asides": addressing.asides,
        "orders": orders.orders,
        "speaking-up": orders.speaking_up,
        "long": long.long,
    }
    return [probe for name, make in makers.items() if name in suites for probe in make(limit)]


def _names(args: Namespace) -> list[str]:
    if args.systems:
        return list(dict.fromkeys(args.systems))
    if not baselines.installed():
        errors.print(f"Leaving out {' and '.join(BASELINES)}. {baselines.INSTALL}", style="yellow")
    return [args.model, *(BASELINES if baselines.installed() else ()), *CONTROLS]


def _read_scenes(args: Namespace) -> tuple[list[Scene], list[str]]:
    """The scenes to play, and what is wrong with the others."""
    source, scenes, faults = Path(args.scenes or SHIPPED), [], []
    if source.suffix.lower() == ".json":
        scenes = [scene for scene in read_manifest(source) if scene.split == args.split]
        if not scenes:
            raise DuplexError(f"{source}: has no scenes in the {args.split} split. See --split.")
    else:
        for path in audio_files(source) if source.is_dir() else [source]:
            try:
                scenes += scenes_of_call(path, path.name, int(args.agent_channel == "right"))
            except DuplexError as error:
                faults.append(str(error))
        # The first scene of every call comes before the second of any.
        scenes.sort(key=lambda scene: int(scene.id.rpartition("-")[2]))
    playable = []
    for scene in take_evenly(scenes, args.limit):
        try:
            scene.read()
            playable.append(scene)
        except DuplexError as error:
            faults.append(str(error))
    if args.limit and len(scenes) > args.limit:
        errors.print(f"Playing {args.limit} of {len(scenes)} scenes; see --limit.", style="dim")
    return playable, list(dict.fromkeys(faults))


def _show(summary: BenchResults) -> None:
    across = max(1, (console.width - _LABEL_WIDTH) // _NARROWEST_COLUMN)
    for first in range(0, max((len(table.systems) for table in summary.tables), default=0), across):
        for table in summary.tables:
            if shown := table.systems[first : first + across]:
                console.print(_grid(table, shown), soft_wrap=False, crop=False)
    console.print(NOTE)
    for name, reasons in summary.voids.items():
        listed = ", ".join(f"{reason} ({count})" for reason, count in reasons.items())
        console.print(plain(f"Void for {name}: {listed or 'none'}"))


def _grid(table: Table, names: list[str]) -> rich.table.Table:
    columns = [Column(Text(plain(name)), justify="right", overflow="fold") for name in names]
    grid = rich.table.Table(
        Column(Text(table.title)), *columns, box=box.SIMPLE_HEAD, pad_edge=False
    )
    for label, row in table.rows.items():
        cells = [cell(row[name]) for name in names]
        grid.add_row(
            Text(plain(label)),
            *(Text.assemble(value, (f"\n{span}".rstrip(), "dim")) for value, span in cells),
        )
    return grid
