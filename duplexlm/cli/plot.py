"""A picture of a conversation: both waveforms, actions, words and delegations."""

import textwrap
import warnings
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from duplexlm._clock import FRAME_SAMPLES, TICK_S, Audio
from duplexlm._files import atomic
from duplexlm.dialogue.event import Event

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_POINTS_PER_TICK = 8
_ROW_S = 30
_MOST_ROWS = 12  # A longer conversation is squeezed into these, without its words.
_USER, _MODEL, _DELEGATE = "#2e7d52", "#1f6fb2", "#c2410c"
_ACTIONS = {"speak": "#d5e6f6", "backchannel": "#fde9b0"}


class Timeline:
    def __init__(self) -> None:
        self._peaks: list[Audio] = []
        self._events: list[Event] = []

    def add(self, user: Audio, agent: Audio, event: Event) -> None:
        both = np.pad(np.abs([user, agent]), ((0, 0), (0, FRAME_SAMPLES - len(user))))
        self._peaks.append(both.reshape(2, _POINTS_PER_TICK, -1).max(axis=-1))
        self._events.append(event)

    def save(self, path: Path, title: str) -> None:
        from matplotlib.figure import Figure
        from matplotlib.lines import Line2D
        from matplotlib.patches import Patch

        seconds = len(self._events) * TICK_S
        rows = min(_MOST_ROWS, int(np.ceil(seconds / _ROW_S)))
        peaks = np.concatenate(self._peaks, axis=1)
        peaks /= peaks.max(axis=1, keepdims=True).clip(min=0.02)
        figure = Figure(figsize=(13, 0.6 + 3.4 * rows), layout="constrained")
        for row, axes in enumerate(figure.subplots(rows, squeeze=False)[:, 0]):
            self._draw(axes, peaks, seconds * row / rows, seconds * (row + 1) / rows)
        axes.set_xlabel("seconds")
        figure.suptitle(title, parse_math=False)
        handles = [
            *(Patch(color=colour, label=action) for action, colour in _ACTIONS.items()),
            Line2D([], [], color=_USER, linestyle=":", label="words recognised"),
            Line2D([], [], color=_DELEGATE, label="DELEGATE"),
        ]
        figure.legend(handles=handles, loc="outside lower center", ncols=4, frameon=False)
        # Letters that the font lacks are drawn as boxes, which needs no warning.
        with atomic(path) as partial, warnings.catch_warnings(action="ignore"):
            figure.savefig(partial, format="png", dpi=100)

    def _draw(self, axes: "Axes", peaks: Audio, start: float, end: float) -> None:
        events = [event for event in self._events if start <= event.time < end]
        times = np.arange(peaks.shape[1]) * TICK_S / _POINTS_PER_TICK
        shown = (times >= start) & (times < end)
        for lane, middle, colour in zip(peaks[:, shown], (2.2, 0), (_USER, _MODEL), strict=True):
            axes.fill_between(
                times[shown], middle - lane, middle + lane, color=colour, linewidth=0.3
            )
        for action, group in groupby(events, lambda event: event.action):
            run = list(group)
            if action in _ACTIONS:
                span = (run[0].time, len(run) * TICK_S)
                axes.broken_barh([span], (-1.05, 2.1), color=_ACTIONS[action], zorder=0)
        for event in events:
            if event.delegate:
                axes.axvline(event.time, 0.25, 0.55, color=_DELEGATE, linewidth=2)
            if event.user_text:
                axes.axvline(event.time, 0.55, 0.85, color=_USER, linestyle=":")
        if end - start <= _ROW_S + TICK_S:
            _write_words(axes, events, start, end)
        axes.set(
            xlim=(start, end), ylim=(-2.9, 4.4), yticks=[2.2, 0], yticklabels=["user", "model"]
        )
        axes.spines[["top", "right"]].set_visible(False)


def _write_words(axes: "Axes", events: list[Event], start: float, end: float) -> None:
    letters_per_s, free_from = 170 / (end - start), start
    for event in events:
        if event.text:
            axes.text(event.time, -1.15, event.text.strip(), size=8, color=_MODEL, rotation=-55,
                      va="top", parse_math=False, clip_on=True)  # fmt: skip
        if event.user_text:
            room = max(12, int((event.time - free_from) * letters_per_s))
            lines = textwrap.fill(event.user_text.strip(), room, max_lines=3, placeholder=" ...")
            axes.text(event.time, 3.3, lines, size=8, color=_USER, ha="right", parse_math=False)
            free_from = event.time
