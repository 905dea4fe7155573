"""The states of many streams as rows of the same tensors. Streams join and leave at any step."""

from collections.abc import Sequence
from itertools import count
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

Tensor = Any  # PyTorch's or NumPy's


class Stream:
    """Owns a row in each pool that it has stepped through, until it is released or forgotten."""


class Pool:
    """`fresh` is the state of one new stream. `from_front` puts every batch in the first rows."""

    def __init__(self, fresh: list[Tensor], capacity: int, from_front: bool = False) -> None:
        self._fresh, self._from_front = fresh, from_front
        self._rows: WeakKeyDictionary[Stream, int] = WeakKeyDictionary()
        self._tensors = self._allocate(capacity)
        self._span, self._views = slice(0), self._tensors

    def take(self, streams: Sequence[Stream]) -> tuple[list[int], list[Tensor]]:
        """The state of these streams, to be changed in place, and the row of each in it.

        The rows are made neighbours, so nothing is copied until the batch's members change.
        """
        for stream in streams:
            if stream not in self._rows:
                self._join(stream)
        rows = [self._rows[stream] for stream in streams]
        first = 0 if self._from_front else min(rows)
        if max(rows) - first >= len(rows):
            first, vacant = 0, (row for row in range(len(rows)) if row not in rows)
            for stream in streams:
                if self._rows[stream] >= len(rows):
                    self._move(stream, next(vacant))
        if self._span != (span := slice(first, first + len(rows))):
            self._span, self._views = span, [tensor[span] for tensor in self._tensors]
        return [self._rows[stream] - first for stream in streams], self._views

    def row_of(self, stream: Stream) -> list[Tensor]:
        """One stream's state, to be changed in place. No other is moved for it."""
        if stream not in self._rows:
            self._join(stream)
        return [tensor[self._rows[stream]][None] for tensor in self._tensors]

    def release(self, stream: Stream) -> None:
        """If it steps again, it starts afresh."""
        self._rows.pop(stream, None)

    def _allocate(self, capacity: int) -> list[Tensor]:
        # Left unwritten, so that on a CPU a row takes no memory until it is used.
        shaped = ((tensor, (capacity, *tensor.shape[1:])) for tensor in self._fresh)
        return [
            np.empty(shape, like.dtype) if isinstance(like, np.ndarray) else like.new_empty(shape)
            for like, shape in shaped
        ]

    def _join(self, stream: Stream) -> None:
        taken = set(self._rows.values())
        row = next(row for row in count() if row not in taken)
        if row == len(self._tensors[0]):
            full, self._tensors, self._span = self._tensors, self._allocate(2 * row), slice(0)
            for tensor, old in zip(self._tensors, full, strict=True):
                tensor[:row] = old
        for tensor, fresh in zip(self._tensors, self._fresh, strict=True):
            tensor[row] = fresh[0]
        self._rows[stream] = row

    def _move(self, stream: Stream, row: int) -> None:
        old = self._rows[stream]
        displaced = next((other for other, its in self._rows.items() if its == row), None)
        for tensor in self._tensors:
            held = 1 * tensor[row] if displaced else tensor[old]  # a copy, in either library
            tensor[row] = tensor[old]
            tensor[old] = held
        self._rows[stream] = row
        if displaced:
            self._rows[displaced] = old
