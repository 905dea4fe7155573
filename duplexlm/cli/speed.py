"""`duplexlm speed`: time the tick, and say how many conversations this machine can hold."""

import gc
import platform
from argparse import Namespace
from importlib.metadata import version
from pathlib import Path

import torch
from rich import box
from rich.table import Column, Table

import duplexlm
from duplexlm._audio import read_channels
from duplexlm._clock import ticks
from duplexlm._device import choose_device, memory_bandwidth
from duplexlm._errors import DuplexError, gist
from duplexlm._files import shipped
from duplexlm.bench.speed import peers, shapes
from duplexlm.bench.speed.conversations import Workloads
from duplexlm.bench.speed.report import Load, SpeedReport, Timing
from duplexlm.bench.speed.start import fresh_start
from duplexlm.cli.loading import parts
from duplexlm.cli.plan import SAMPLE
from duplexlm.cli.terminal import console, errors, plain
from duplexlm.runtime.large import fitting, needed_bytes
from duplexlm.train.settings import read_shape


def main(args: Namespace) -> int:
    device = choose_device(args.device)
    settings = {name: value for name, value in vars(args).items() if name != "command"}
    versions = {name: version(name) for name in ("duplexlm", "torch", "onnxruntime")}
    report = SpeedReport(settings=settings | versions | {"platform": platform.platform()})
    if args.output and Path(args.output).is_dir():
        raise DuplexError(f"{args.output}: is a folder. Give -o the name of a .json file.")
    (_time_shape if _is_config(args.model) else _time_checkpoint)(args, device, report)
    _show(report)
    try:
        if args.output:
            report.save(Path(args.output))
    except OSError as error:
        raise DuplexError(
            f"{args.output}: not written ({gist(error)}). Give another -o."
        ) from error
    return 0


def _is_config(name: str) -> bool:
    is_shipped = (shipped("configs") / f"{name}.toml").is_file()
    return name.endswith(".toml") or (is_shipped and not (shipped("checkpoints") / name).is_dir())


def _time_checkpoint(args: Namespace, device: torch.device, report: SpeedReport) -> None:
    if args.int8:
        raise DuplexError(
            "--int8 is for a config such as moshi-7b. For a checkpoint, see --precision."
        )
    count = max(1, ticks(args.seconds))
    loading = parts(args) | {"model": args.model}
    with duplexlm.load(**loading) as model:
        gc.freeze()  # A full collection over PyTorch's objects takes longer than a tick.
        report.bandwidth_gb_s = round(memory_bandwidth(device) / 1e9, 1)
        room = getattr(model._backend, "room", max(args.conversations))
        workloads = Workloads(model, device, read_channels(SAMPLE)[:, 0])
        for size in sorted({min(n, room) for n in args.conversations}):
            if not all(load.tick.keeps_up for load in report.loads):
                break
            for doing in args.doing:
                errors.print(f"Timing {size} {doing} ...", style="dim")
                if load := workloads.load(size, doing, count, report.bandwidth_gb_s * 1e9):
                    report.loads.append(load)
        if args.minutes:
            errors.print(f"Playing {args.minutes} minutes ...", style="dim")
            report.by_minute = workloads.by_minute(args.minutes)
    report.start_s, report.fresh_mb = fresh_start(loading, SAMPLE)
    report.compared = "Mimi alone: encode and decode one frame"
    for name in () if args.no_peers else peers.CODECS:
        errors.print(f"Timing the codec of {name} ...", style="dim")
        report.peers[name] = peers.time_peer(name, str(device), count, args.precision)


def _time_shape(args: Namespace, device: torch.device, report: SpeedReport) -> None:
    config, count = read_shape(args.model), max(1, ticks(args.seconds))
    shapes.check_shape(args.model, config)
    report.bandwidth_gb_s = round(memory_bandwidth(device) / 1e9, 1)
    sizes = sorted(set(args.conversations))
    if config.is_moshi:
        dtype = torch.float32 if args.precision == "exact" else torch.bfloat16
        args.int8 |= args.precision == "int8"
        fix = "Try --int8, --precision fast or --model mini."
        room = fitting(args.model, *needed_bytes(config, dtype, args.int8), device, fix)
        if room < sizes[-1]:
            errors.print(f"There is memory for {room} conversations.", style="yellow")
        sizes = sorted({min(size, room) for size in sizes})
        report.compared = "The whole tick of one conversation"
        if not args.no_peers:  # First, while the device's memory is free.
            errors.print("Timing moshi ...", style="dim")
            report.peers["moshi"] = peers.time_peer("moshi-lm", str(device), count, args.model)
        tick = shapes.moshi_tick(shapes.random_lm(config, device, dtype, args.int8), sizes[-1])
    else:
        tick = shapes.mini_tick(config, device, args.precision != "exact", sizes[-1])
    errors.print("Timing random weights ...", style="dim")
    for size in sizes:
        report.loads.append(shapes.load(tick, device, size, count, report.bandwidth_gb_s * 1e9))
        if not report.loads[-1].tick.keeps_up:
            break
    if report.peers and sizes[0] == 1:
        report.peers = {"duplexlm": report.loads[0].tick} | report.peers


def _both(timing: Timing | None) -> str:
    return f"{timing.p50_ms:.1f}\n{timing.p99_ms:.1f}" if timing else "-"


def _ticks_table(loads: list[Load]) -> Table:
    stages = dict.fromkeys(name for load in loads for name in load.stages)
    headings = ["Tick", *map(str.capitalize, stages), "Floor", "Late", "MB"]
    columns = (Column(heading, justify="right") for heading in headings)
    table = Table("ms: p50\nover p99", *columns, box=box.SIMPLE_HEAD, padding=0, pad_edge=False)
    for load in loads:
        table.add_row(
            f"{load.conversations} {load.doing}",
            *map(_both, [load.tick, *map(load.stages.get, stages)]),
            f"{load.floor_ms:.1f}",
            f"{load.tick.late}/{load.tick.ticks}",
            "\n".join(map(str, load.memory_mb.values())),
        )
    return table


def _show(report: SpeedReport) -> None:
    if report.loads:
        console.print(_ticks_table(report.loads), soft_wrap=False, crop=False)
        console.print(f"MB: the memory of the {', over the '.join(report.loads[0].memory_mb)}.")
    console.print(f"Floor: reading its weights and state once, at {report.bandwidth_gb_s} GB/s.")
    if report.start_s:
        console.print(f"From launch to the first tick: {report.start_s} s.")
        console.print(f"A program with one conversation, and no timing code: {report.fresh_mb} MB.")
    for minute, timing in report.by_minute.items():
        console.print(
            f"Speaking in minute {minute}: {timing.p50_ms:.1f} ms, p99 {timing.p99_ms:.1f}."
        )
    if report.peers:
        console.print(f"\n{report.compared}", style="bold")
    ours = report.peers.get("duplexlm")
    for name, peer in report.peers.items():
        line = peer if isinstance(peer, str) else f"{peer.p50_ms:6.1f} ms, p99 {peer.p99_ms:.1f}"
        if isinstance(ours, Timing) and isinstance(peer, Timing) and peer is not ours:
            line += f": {peer.p50_ms / ours.p50_ms:.1f} times ours"
        console.print(plain(f"  {name:<13}{line}"))
    tried = max((load.conversations for load in report.loads), default=0)
    verdict = f"holds {'at least ' * (report.capacity == tried)}{report.capacity} conversation(s)"
    console.print(f"\nThis machine {verdict} in real time, at p99 under 80 ms.", style="bold")
